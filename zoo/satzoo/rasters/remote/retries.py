"""Retries of HTTP requests, with exponential backoff and support for `Retry-After`."""

import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import TypeVar

import requests
import tenacity

from satzoo.utils.errors import InputError, RateLimitError
from satzoo.utils.text import redact_url

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 60
INITIAL_BACKOFF_SECONDS = 1.0
MAX_BACKOFF_SECONDS = 16
MAX_RETRY_COUNT = 5
MAX_RATE_LIMIT_RETRY_COUNT = 10  # For status 429, and for a transient error with `Retry-After`.
MAX_RETRY_AFTER_SECONDS = 600  # A longer delay ends the command, which can be resumed later.

_HINT_BY_STATUS: dict[int | None, str] = {
    **dict.fromkeys((401, 403), "Check the URL and the credentials."),
    404: "Check the URL.",
    416: "The file is empty. Upload it again.",
}
_TRANSIENT_CLIENT_STATUSES = (408, 429)
_TRANSIENT_ERRORS = (
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,  # A truncated response body.
    requests.exceptions.ContentDecodingError,
)

T = TypeVar("T")


def retry_request(send_request: Callable[[], T], url: str, sleep: Callable[[float], None] = time.sleep) -> T:
    """Return the result of `send_request`, and call it again after each transient `requests` error.

    Raises:
        RateLimitError: If the server still limits the request rate.
        InputError: For any other error. The message names `url` without its secrets.
    """

    def log_retry_after(state: tenacity.RetryCallState) -> None:
        if _parse_retry_after(_get_error(state)):
            logger.warning(f"{redact_url(url)} sent Retry-After. Waiting {state.upcoming_sleep:.0f} s.")

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_transient_error),
        wait=_compute_delay,
        stop=_should_stop,
        before_sleep=log_retry_after,
        sleep=sleep,
        reraise=True,
    )
    try:
        return retrying(send_request)
    except requests.RequestException as error:
        raise _create_request_error(error, url) from None


def is_transient_error(error: BaseException) -> bool:
    """Return whether repeating the request that raised `error` can succeed."""
    if (status := _get_status(error)) is not None:
        # Some gateways report a rate limit with status 403.
        is_rate_limited = status == 403 and _is_rate_limited(error)
        return status >= 500 or status in _TRANSIENT_CLIENT_STATUSES or is_rate_limited
    return isinstance(error, _TRANSIENT_ERRORS)


def _compute_delay(state: tenacity.RetryCallState) -> float:
    backoff = tenacity.wait_exponential(multiplier=INITIAL_BACKOFF_SECONDS, max=MAX_BACKOFF_SECONDS)
    return max(backoff(state), _parse_retry_after(_get_error(state)) or 0)


def _should_stop(state: tenacity.RetryCallState) -> bool:
    error = _get_error(state)
    max_retry_count = MAX_RATE_LIMIT_RETRY_COUNT if _is_rate_limited(error) else MAX_RETRY_COUNT
    retry_after = _parse_retry_after(error) or 0
    return state.attempt_number > max_retry_count or retry_after > MAX_RETRY_AFTER_SECONDS


def _get_error(state: tenacity.RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


def _get_response(error: BaseException | None) -> requests.Response | None:
    return error.response if isinstance(error, requests.HTTPError) else None


def _get_status(error: BaseException | None) -> int | None:
    response = _get_response(error)
    return None if response is None else response.status_code


def _is_rate_limited(error: BaseException | None) -> bool:
    return _get_status(error) == 429 or _parse_retry_after(error) is not None


def _parse_retry_after(error: BaseException | None) -> float | None:
    """Return the delay in seconds that `Retry-After` requests, or None if it is absent or invalid."""
    if (response := _get_response(error)) is None:
        return None
    value = response.headers.get("Retry-After", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", value):
        return float(value)
    if (retry_time := _parse_http_date(value)) is None:
        return None
    # The server's own time is the reference, so that an offset of the local clock has no effect.
    server_time = _parse_http_date(response.headers.get("Date", "")) or datetime.now(UTC)
    return max(0.0, (retry_time - server_time).total_seconds())


def _parse_http_date(value: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        timestamp = parsedate_to_datetime(value)
        return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
    return None


def _create_request_error(error: requests.RequestException, url: str) -> InputError:
    prefix = f"{redact_url(url)} could not be read ({_describe_cause(error)})."
    if not (is_transient_error(error) and _is_rate_limited(error)):
        hint = _HINT_BY_STATUS.get(_get_status(error), "Check the URL and the network connection.")
        return InputError(f"{prefix} {hint}")
    retry_after = _parse_retry_after(error)
    delay = f"in {retry_after:,.0f} s (Retry-After)" if retry_after else "later"
    return RateLimitError(f"{prefix} The server limits the request rate. Repeat the command {delay}.")


def _describe_cause(error: BaseException) -> str:
    """Return the HTTP status or the system error. The messages of HTTP libraries can contain secrets."""
    if status := _get_status(error):
        return f"HTTP {status}"
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, OSError) and cause.errno and isinstance(cause.strerror, str):
            return cause.strerror
        cause = cause.__cause__ or cause.__context__
    return type(error).__name__
