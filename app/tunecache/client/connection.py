"""HTTP to the server, with timeouts, retries, and its errors turned back into ours."""

import random
import ssl
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import httpx

from tunecache import __version__
from tunecache.core.errors import (
    AccessDeniedError,
    InvalidInputError,
    NotFoundError,
    PreconditionError,
    TooLargeError,
    TunecacheError,
    UnavailableError,
)
from tunecache.core.names import check_name

CALL_SECONDS = 30.0
# For bulk work, and for calls that wait out the lease (60 s at most) of a replica that has died.
LONG_CALL_SECONDS = 180.0

_CONNECT_SECONDS = 5.0
_PAUSES = (0.25, 0.5, 1.0, 2.0)  # before each retry
_ERRORS: dict[int, type[TunecacheError]] = {
    401: AccessDeniedError,
    403: AccessDeniedError,
    404: NotFoundError,
    409: PreconditionError,
    413: TooLargeError,
    422: InvalidInputError,
    **dict.fromkeys((429, 502, 503, 504), UnavailableError),
}

T = TypeVar("T")


class Connection:
    def __init__(self, url: str, *, namespace: str, token: str | None) -> None:
        base = _parse_url(url)
        self.url = str(base.copy_with(userinfo=b""))
        self.namespace = check_name("namespace", namespace)
        self.retries = 0
        headers = {"User-Agent": f"tunecache/{__version__}"}
        if token := (token or "").strip():
            if not (token.isascii() and token.isprintable()):
                raise InvalidInputError("TUNECACHE_TOKEN must be printable ASCII.")
            headers["Authorization"] = f"Bearer {token}"
        # Loading the certificate store is most of a client's start-up time, and plain HTTP has no use for it.
        verify = base.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._http = httpx.Client(base_url=base, headers=headers, verify=verify)

    def close(self) -> None:
        self._http.close()

    def call(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, Any] | None = None,
        body: bytes | None = None,
        seconds: float = CALL_SECONDS,
    ) -> Any:
        """The JSON that a route answers with."""
        return self.stream(method, path, self._json, params=params, body=body, seconds=seconds)

    def stream(
        self,
        method: str,
        path: str,
        consume: Callable[[httpx.Response], T],
        *,
        params: Mapping[str, Any] | None = None,
        body: bytes | None = None,
        seconds: float = CALL_SECONDS,
    ) -> T:
        """What `consume` makes of the answer. It is called afresh on each try.

        `path` is under the namespace, unless it starts with a slash. Callers make only requests that are
        safe to repeat.
        """
        url = path if path.startswith("/") else f"/v1/namespaces/{self.namespace}/{path}".rstrip("/")
        given = {name: value for name, value in (params or {}).items() if value is not None}
        timeout = httpx.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS))
        headers = {"Content-Type": "application/json"} if body else None
        pauses = iter(_PAUSES)
        while True:
            try:
                with self._http.stream(
                    method, url, params=given, content=body, headers=headers, timeout=timeout
                ) as response:
                    if response.status_code == 200:
                        return consume(response)
                    error = self._error(response)
            except httpx.RequestError as cause:
                error = UnavailableError(
                    f"no answer from {self.url} ({str(cause) or type(cause).__name__}). "
                    "Is the server running, and is TUNECACHE_URL right?"
                )
                if isinstance(cause, httpx.ReadTimeout | httpx.WriteTimeout):
                    raise error from cause  # The caller's time is spent.
            if not isinstance(error, UnavailableError) or (pause := next(pauses, None)) is None:
                raise error
            self.retries += 1
            time.sleep(pause * random.uniform(1, 1.5))

    def _json(self, response: httpx.Response) -> Any:
        response.read()
        try:
            return response.json()
        except ValueError:
            raise self.not_tunecache(response) from None

    def not_tunecache(self, response: httpx.Response) -> TunecacheError:
        return TunecacheError(
            f"{self.url} answered {response.status_code}, but not as tunecache does. Check TUNECACHE_URL."
        )

    def _error(self, response: httpx.Response) -> TunecacheError:
        response.read()
        error_type = _ERRORS.get(response.status_code, TunecacheError)
        try:
            detail = str(response.json()["detail"])
        except (ValueError, KeyError, TypeError):
            detail = None
        if response.status_code == 404 and detail in (None, "Not Found"):
            return self.not_tunecache(response)
        if response.status_code == 401:
            return error_type("the server needs a valid token. Set TUNECACHE_TOKEN.")
        return error_type(detail or f"{self.url} answered {response.status_code} {response.reason_phrase}.")


def _parse_url(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url.strip())
        if parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 65536:
            return parsed
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise InvalidInputError(
        "the server's URL (TUNECACHE_URL) must have the form http://HOST:PORT or https://HOST."
    )
