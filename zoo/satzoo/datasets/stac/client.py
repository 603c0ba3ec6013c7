"""A client for the item search of a STAC API."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from functools import cached_property
from typing import Any

import pystac
from pystac_client import Client
from pystac_client.stac_api_io import StacApiIO
from pystac_client.warnings import PystacClientWarning

from satzoo.datasets.tiling.config import BoundingBox, Catalogue
from satzoo.rasters.remote.retries import TIMEOUT_SECONDS, retry_request
from satzoo.utils.errors import InputError
from satzoo.utils.text import redact_url

PAGE_SIZE = 100
MAX_ITEMS_PER_AREA = 50_000

_MALFORMED_RESPONSE_ERRORS = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    pystac.STACError,
    pystac.STACTypeError,
    PystacClientWarning,
)


class StacClient:
    """Searches one collection and signs its asset URLs. It connects at the first search."""

    def __init__(self, catalog: Catalogue) -> None:
        self._catalog = catalog
        self._token: str | None = None

    def search_items(
        self, area: BoundingBox, dates: tuple[date, date], max_cloud: float | None
    ) -> Iterator[dict[str, Any]]:
        """Yield the matching items. A catalog without the query extension ignores `max_cloud`."""
        client = self._client
        has_cloud_filter = max_cloud is not None and client.conforms_to("QUERY")
        with _translate_response_errors(self._catalog.url, "a STAC API with item search"):
            search = client.search(
                collections=[self._catalog.collection],
                bbox=area,
                datetime="/".join(map(str, dates)),
                query={"eo:cloud_cover": {"lte": max_cloud}} if has_cloud_filter else None,
                limit=PAGE_SIZE,
            )
            for index, item in enumerate(search.items_as_dicts()):
                if index == MAX_ITEMS_PER_AREA:
                    raise InputError(
                        f"{redact_url(self._catalog.url)} has more than {index:,} scenes in {list(area)}. "
                        "Reduce `areas`, `dates` or `max_cloud`."
                    )
                yield dict(item)

    def sign_url(self, url: str, renew_token: bool) -> str:
        """Return `url` with the catalog's access token, if it needs one. A token expires within an hour."""
        token_url = self._catalog.token_url
        if token_url is None:
            return url
        if renew_token or self._token is None:
            stac_io = _RetryingStacIO(max_retries=0)  # Threads call this concurrently, so it is not shared.
            with stac_io.session, _translate_response_errors(token_url, "a token service"):
                self._token = str(stac_io.read_json(token_url)["token"])
        return f"{url}{'&' if '?' in url else '?'}{self._token}"

    @cached_property
    def _client(self) -> Client:
        with _translate_response_errors(self._catalog.url, "a STAC API"):
            return Client.open(self._catalog.url, stac_io=_RetryingStacIO(max_retries=0))


class _RetryingStacIO(StacApiIO):
    """Sends requests with `retry_request`. The base class discards the headers of an error response."""

    def request(
        self,
        href: str,
        method: str | None = None,
        headers: dict[str, str] | None = None,
        parameters: dict[str, Any] | None = None,
    ) -> str:
        method = (method or "GET").upper()
        query, body = (parameters, None) if method == "GET" else (None, parameters)

        def send_request() -> bytes:
            response = self.session.request(
                method, href, params=query, json=body, headers=headers, timeout=TIMEOUT_SECONDS
            )
            response.raise_for_status()
            return response.content

        return retry_request(send_request, href).decode()


@contextmanager
def _translate_response_errors(url: str, expected_service: str) -> Iterator[None]:
    """Report a malformed response, such as an HTML page, as an incorrect `url`."""
    try:
        with warnings.catch_warnings(action="ignore", category=PystacClientWarning):
            yield
    except InputError:
        raise
    except _MALFORMED_RESPONSE_ERRORS:
        raise InputError(
            f"{redact_url(url)} does not respond like {expected_service}. Check the URL."
        ) from None
