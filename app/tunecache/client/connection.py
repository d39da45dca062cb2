"""Sends HTTP requests with timeouts and retries, and turns failures into tunecache's errors."""

import os
import signal
import socket
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import httpx

from tunecache.client import network, responses
from tunecache.client.responses import RetryableError
from tunecache.client.retries import send_with_retries
from tunecache.core.defaults import DEFAULT_URL
from tunecache.core.errors import ConnectionClosedError, InvalidInputError, UnavailableError
from tunecache.core.release import VERSION

CALL_SECONDS = 30.0
# The timeout for bulk work, and for calls that may wait for the lease of a dead replica to expire, which
# takes up to 60 seconds.
_SLOW_CALL_SECONDS = 180.0

_CONNECT_SECONDS = 5.0
_CONNECTION_CLOSED = (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError)

T = TypeVar("T")


class Stream(NamedTuple):
    """A binary request body that may be too large for memory."""

    size: int
    chunks: Callable[[], Iterator[bytes]]  # This is called again on each retry.


class Connection:
    """The HTTP connection to one server. It may be shared by threads, and used after a fork."""

    def __init__(self, url: str | None, *, token: str | None, timeout: float) -> None:
        """A `url` or `token` that is None is read from the environment. With a token, the URL has no default.

        `timeout` is how long a request may go without progress. Retries may take a quarter of that time, or
        all of it if the responses have a Retry-After header.
        """
        if not (isinstance(timeout, int | float) and 0 < timeout <= 86400):
            raise InvalidInputError("the timeout must be a number of seconds, above 0 and up to a day.")
        self._timeout = timeout
        token = setting("TOKEN", token, "").strip()
        # A token is meant for one server, and whoever listens on the default port may be another.
        if token and not setting("URL", url, ""):
            raise InvalidInputError(
                "a token is set, but no URL. Set TUNECACHE_URL to the server that the token is for."
            )
        base = _parse_url(setting("URL", url, DEFAULT_URL))
        self.url = str(base.copy_with(userinfo=b""))
        self.retries = 0
        self._proxy_address: str | None = None
        headers = {"User-Agent": f"tunecache/{VERSION}"}
        if token:
            if not (token.isascii() and token.isprintable()):
                raise InvalidInputError("TUNECACHE_TOKEN must be printable ASCII.")
            headers["Authorization"] = f"Bearer {token}"
        self._options: dict[str, Any] = {"base_url": base, "headers": headers}
        self._clients: dict[int, httpx.Client] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_clients": {}}

    def close(self) -> None:
        if client := self._clients.pop(os.getpid(), None):
            client.close()

    def _client(self) -> httpx.Client:
        """Return this process's client.

        After a fork, a shared one would mix up the two processes' responses.
        """
        if (client := self._clients.get(os.getpid())) is None:
            client = self._clients.setdefault(os.getpid(), self._new_client())
        return client

    def _new_client(self) -> httpx.Client:
        base: httpx.URL = self._options["base_url"]
        proxy_url = network.proxy_for(base)
        proxy_has_tls = proxy_url is not None and proxy_url.scheme == "https"
        # Loading the certificate store is most of a client's start-up, and plain HTTP has no use for it.
        if base.scheme == "https" or proxy_has_tls:
            tls = network.tls_context()
        else:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._resolve((proxy_url or base).host)
        if proxy_url is None:
            return httpx.Client(**self._options, verify=tls, trust_env=False)
        self._proxy_address = f"{proxy_url.scheme}://{proxy_url.netloc.decode()}"
        try:
            proxy = httpx.Proxy(proxy_url, ssl_context=tls if proxy_has_tls else None)
            return httpx.Client(**self._options, verify=tls, trust_env=False, proxy=proxy)
        except (ImportError, ValueError):  # httpx before 0.28 raises ValueError for socks5h.
            raise UnavailableError(
                f"the environment names the SOCKS proxy {self._proxy_address}, which needs one more package. "
                f"Run `pip install 'httpx[socks]>=0.28'`, or add {base.host} to NO_PROXY."
            ) from None

    def _resolve(self, host: str) -> None:
        """Fail if the host name does not resolve in time. No timeout of httpx covers a DNS lookup."""

        def look_up() -> None:
            # This thread may outlive the wait, and must not take the signals that `run` forwards.
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            with suppress(OSError):  # The request will meet the same error, and report it.
                socket.getaddrinfo(host, None)

        lookup = threading.Thread(target=look_up, daemon=True)
        lookup.start()
        lookup.join(self._timeout)
        if lookup.is_alive():
            raise UnavailableError(
                f"the name {host} does not resolve in time, so {self.url} cannot be reached."
            )

    def request(
        self,
        method: str,
        path: str,
        consume: Callable[[httpx.Response], T],
        *,
        query: Mapping[str, Any] | None = None,
        body: bytes | Stream | None = None,
        slow: bool = False,
        splittable: bool = False,
    ) -> T:
        """Send a request, and return what `consume` reads from the response.

        The request must be safe to repeat, and `consume` is called again on each retry. A `slow` request gets
        a longer timeout. A `splittable` one is given up once the connection has closed on it twice, so that
        the caller can send smaller ones.
        """
        params = {name: value for name, value in (query or {}).items() if value is not None}
        headers = {"Content-Type": "application/json"} if body else None
        if isinstance(body, Stream):
            headers = {"Content-Type": "application/octet-stream", "Content-Length": str(body.size)}

        def send(seconds: float) -> T:
            timeout = httpx.Timeout(seconds, connect=min(self._timeout, _CONNECT_SECONDS))
            content = body.chunks() if isinstance(body, Stream) else body
            try:
                with self._client().stream(
                    method, path, params=params, content=content, headers=headers, timeout=timeout
                ) as response:
                    if response.status_code == 200:
                        return consume(response)
                    error = responses.error_for(response, self._destination())
                    if isinstance(error, UnavailableError):
                        raise RetryableError(error, responses.retry_after(response))
                    raise error
            except httpx.RequestError as cause:
                if "CERTIFICATE_VERIFY_FAILED" in str(cause):
                    raise self._certificate_error(cause) from None
                raise RetryableError(self._transport_error(cause)) from None

        return send_with_retries(
            send,
            timeout=self._timeout,
            request_timeout=max(self._timeout, _SLOW_CALL_SECONDS) if slow else self._timeout,
            splittable=splittable,
            on_retry=self._count_retry,
        )

    def _count_retry(self) -> None:
        self.retries += 1

    def _destination(self) -> str:
        return f"{self.url} (through the proxy {self._proxy_address})" if self._proxy_address else self.url

    def _certificate_error(self, cause: httpx.RequestError) -> UnavailableError:
        return UnavailableError(
            f"the certificate of {self._destination()} is not trusted ({cause}). If a private "
            "certificate authority signed it, set SSL_CERT_FILE to that authority's PEM file."
        )

    def _transport_error(self, cause: httpx.RequestError) -> UnavailableError:
        advice = "Is the server running, and is TUNECACHE_URL right?"
        if self._proxy_address:
            advice += " To bypass the proxy, add the server's host to NO_PROXY."
        error_type = ConnectionClosedError if isinstance(cause, _CONNECTION_CLOSED) else UnavailableError
        return error_type(
            f"no answer from {self._destination()} ({str(cause) or type(cause).__name__}). {advice}"
        )


def setting(name: str, argument: str | None, default: str) -> str:
    """Return `argument` unless it is None, and otherwise the variable TUNECACHE_`name` or the default."""
    if argument is not None:
        return argument
    return os.environ.get(f"TUNECACHE_{name}") or default


def _parse_url(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url.strip())
        if parsed.scheme in ("http", "https") and network.is_usable_address(parsed):
            return parsed
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise InvalidInputError(
        "the server's URL (TUNECACHE_URL) must have the form http://HOST:PORT or https://HOST. "
        "Percent-encode a password in it."
    )
