"""Parses responses, and tells tunecache's own from those of a gateway or another service."""

from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from tunecache.core.errors import (
    AccessDeniedError,
    BlobStoreError,
    ForbiddenError,
    GatewayError,
    InvalidInputError,
    NotFoundError,
    PreconditionError,
    QuotaError,
    SnapshotGoneError,
    TooLargeError,
    TunecacheError,
    UnavailableError,
)

_UNAVAILABLE_STATUSES = (429, 502, 503, 504)
_REFUSALS = (
    BlobStoreError,
    ForbiddenError,
    InvalidInputError,
    NotFoundError,
    PreconditionError,
    QuotaError,
    SnapshotGoneError,
    TooLargeError,
)
_ERRORS: dict[int, type[TunecacheError]] = {
    **{error.status: error for error in _REFUSALS},
    **dict.fromkeys(_UNAVAILABLE_STATUSES, UnavailableError),
}


class RetryableError(Exception):
    """A failed attempt at a request that may be retried. Callers of the client see only `error`."""

    def __init__(self, error: UnavailableError, retry_after: float | None = None) -> None:
        super().__init__(str(error))
        self.error = error
        self.retry_after = retry_after


def parse_json(response: httpx.Response, url: str, expected_field: str) -> dict[str, Any]:
    """Return the JSON object in a response with status 200, if it has `expected_field`."""
    response.read()
    try:
        document = response.json()
    except (ValueError, RecursionError):
        raise not_tunecache(response, url) from None
    if not isinstance(document, dict) or expected_field not in document:
        raise not_tunecache(response, url)
    return document


def retry_after(response: httpx.Response) -> float | None:
    """Return the seconds to wait that a Retry-After header asks for, if there is a valid one."""
    value = response.headers.get("retry-after", "").strip()
    if value.isascii() and value.isdigit():
        return float(value)
    if (retry_at := _http_date(value)) is None:
        return None
    # This machine's clock may be wrong, so the sender's is preferred.
    now = _http_date(response.headers.get("date", "")) or datetime.now(UTC)
    return max((retry_at - now).total_seconds(), 0)


def _http_date(text: str) -> datetime | None:
    try:
        time = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def error_for(response: httpx.Response, url: str) -> TunecacheError:
    """Return the error for a response whose status is not 200. `url` is the server's, for the message."""
    detail = _problem_detail(response)
    if detail is None:
        return _gateway_error(response, url)
    if response.status_code == 404 and detail == "Not Found":  # The server has no such route.
        return not_tunecache(response, url)
    if response.status_code == 401:
        if "Authorization" in response.request.headers:
            return AccessDeniedError(f"{detail} Check TUNECACHE_TOKEN.")
        return AccessDeniedError("the server needs a token. Set TUNECACHE_TOKEN.")
    return _ERRORS.get(response.status_code, TunecacheError)(detail)


def not_tunecache(response: httpx.Response, url: str) -> GatewayError:
    return GatewayError(
        f"{url} answered {response.status_code}, but not as tunecache does. Check TUNECACHE_URL, and whether "
        "something between this client and the server, such as a proxy, answers in its place.",
        response.status_code,
    )


def _problem_detail(response: httpx.Response) -> str | None:
    """Return the detail of a problem document that tunecache wrote, or None for any other response.

    Gateways write problem documents too. Those of tunecache come with a request id, and have
    exactly four fields.
    """
    media_type = response.headers.get("content-type", "").partition(";")[0]
    if media_type != "application/problem+json" or "x-request-id" not in response.headers:
        return None
    response.read()
    try:
        document = response.json()
    except ValueError:
        return None
    match document:
        case {"type": "about:blank", "title": str(), "status": status, "detail": str(detail), **others}:
            if status == response.status_code and not others:
                return detail
    return None


def _gateway_error(response: httpx.Response, url: str) -> TunecacheError:
    status = response.status_code
    status_line = f"{status} {httpx.codes.get_reason_phrase(status)}".rstrip()
    cause = (
        f"{url} answered {status_line}, but not as tunecache does: the answer came from something between "
        "this client and the server, such as a proxy or a load balancer."
    )
    if status in _UNAVAILABLE_STATUSES:
        return UnavailableError(f"{cause} Check that the server is running, or try again later.")
    if status == 401:
        return AccessDeniedError(f"{cause} Check TUNECACHE_TOKEN, and the credentials that the proxy needs.")
    if status == 413:
        size = int(response.request.headers.get("content-length", 0))
        advice = f"Raise its limit on a request (client_max_body_size in nginx) above {size:,} bytes."
    elif response.has_redirect_location:
        # A sign-in page's query is long, and may hold a secret.
        target = response.url.join(response.headers["location"]).copy_with(
            userinfo=b"", query=None, fragment=None
        )
        advice = (
            f"It is a redirect to {target}, which tunecache does not follow. "
            "Set TUNECACHE_URL to the address at which the server itself answers."
        )
    else:
        advice = "Check TUNECACHE_URL, and the proxy's rules and log."
    return GatewayError(f"{cause} {advice}", status)
