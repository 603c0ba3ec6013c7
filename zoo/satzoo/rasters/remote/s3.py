"""S3 and compatible object stores. botocore finds the credentials and the endpoint, and signs requests."""

import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import requests
from requests.adapters import BaseAdapter

from satzoo.rasters.remote.retries import TIMEOUT_SECONDS, retry_request
from satzoo.rasters.remote.url import Url
from satzoo.utils.errors import InputError

try:
    import botocore.session
    from botocore import UNSIGNED, exceptions
    from botocore.config import Config
except ImportError:
    raise InputError("An s3:// URL needs botocore. Run `pip install 'satzoo[s3]'`.") from None

_TRANSIENT_ERRORS = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)


class S3Adapter(BaseAdapter):
    """Answers the range requests of a `requests.Session` for one S3 object, so that HTTP's retries apply."""

    def __init__(self, url: Url) -> None:
        super().__init__()
        self._url = url

    def send(self, request: requests.PreparedRequest, *_: Any, **__: Any) -> requests.Response:
        (bucket, key), byte_range = self._url.split_s3(), str(request.headers["Range"])
        with _translate_errors(self._url):
            reply = _call_s3("get_object", Bucket=bucket, Key=key, Range=byte_range)
            response = _create_response(reply["ResponseMetadata"])
            with reply["Body"]:  # The size limit matters if the server ignores the range.
                response.raw = io.BytesIO(reply["Body"].read(int(byte_range.rpartition("-")[2]) + 1))
        return response

    def close(self) -> None:
        """Do nothing, because all objects share one client."""


def list_objects(prefix: Url) -> Iterator[Url]:
    """Yield the objects whose keys start with `prefix`, in lexicographic order."""
    bucket, key_prefix = prefix.split_s3()

    def request_page(**position: str) -> dict[str, Any]:
        with _translate_errors(prefix):
            return _call_s3("list_objects_v2", Bucket=bucket, Prefix=key_prefix, **position)

    position: dict[str, str] = {}
    while True:
        page = retry_request(partial(request_page, **position), prefix.href)
        yield from (Url(f"s3://{bucket}/{entry['Key']}") for entry in page.get("Contents", ()))
        if not page["IsTruncated"]:
            return
        position = {"ContinuationToken": page["NextContinuationToken"]}


def _call_s3(operation: str, **parameters: str) -> dict[str, Any]:
    # botocore lacks AWS_REQUEST_PAYER and AWS_NO_SIGN_REQUEST, which GDAL's users know.
    if payer := os.environ.get("AWS_REQUEST_PAYER"):
        parameters["RequestPayer"] = payer
    variables = frozenset((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
    return getattr(_create_client(variables), operation)(**parameters)


@lru_cache(maxsize=1)
def _create_client(variables: frozenset[tuple[str, str]]) -> Any:
    """Return a thread-safe client, which is reused while the AWS environment `variables` are unchanged."""
    is_anonymous = dict(variables).get("AWS_NO_SIGN_REQUEST", "").upper() in ("YES", "TRUE", "ON", "1")
    config = Config(
        signature_version=UNSIGNED if is_anonymous else None,
        connect_timeout=TIMEOUT_SECONDS,
        read_timeout=TIMEOUT_SECONDS,
        retries={"total_max_attempts": 1},
        response_checksum_validation="when_required",  # A stored checksum covers the object, not a range.
    )
    return botocore.session.get_session().create_client("s3", config=config)


def _create_response(metadata: Mapping[str, Any]) -> requests.Response:
    response = requests.Response()
    response.status_code = metadata["HTTPStatusCode"]
    response.headers.update(metadata["HTTPHeaders"])
    return response


@contextmanager
def _translate_errors(url: Url) -> Iterator[None]:
    """Raise the equivalent error of `requests`. No text of botocore is kept, because it can quote a key."""
    try:
        yield
    except exceptions.ClientError as error:
        raise requests.HTTPError(response=_create_response(error.response["ResponseMetadata"])) from None
    except _TRANSIENT_ERRORS as error:
        raise requests.ConnectionError from error
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
        raise InputError(
            f"{url}: no AWS credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
            "AWS_PROFILE. For a public bucket, set AWS_NO_SIGN_REQUEST=YES."
        ) from None
    except exceptions.ParamValidationError:
        raise InputError(f"{url} is not a valid S3 URL. Expected s3://BUCKET/KEY.") from None
    except (exceptions.BotoCoreError, ValueError) as error:
        raise InputError(
            f"{url} could not be read ({type(error).__name__}). Check the AWS profile and AWS_ENDPOINT_URL."
        ) from None
