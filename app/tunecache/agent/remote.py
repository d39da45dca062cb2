"""The agent's connection to the server, with a circuit breaker."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from tunecache.agent.local.outbox import UNKNOWN
from tunecache.agent.messages import Messages
from tunecache.client import trust
from tunecache.client.api import ApiClient
from tunecache.client.connection import setting
from tunecache.core.defaults import DEFAULT_URL
from tunecache.core.errors import AccessDeniedError, TunecacheError
from tunecache.plugins.protocol.job_config import JobConfig

_FIRST_RETRY_SECONDS = 2.0  # A server restarts in a few seconds, and the job tunes alone until it is back.
_LONGEST_RETRY_SECONDS = 60.0
_DEFAULT_PORTS = {"http": 80, "https": 443}


class Backoff:
    """Spaces out the attempts at something that keeps failing."""

    def __init__(self, first_pause: float) -> None:
        self._first_pause = first_pause
        self._pause = 0.0
        self._due_at = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def record_failure(self) -> None:
        self._pause = min(2 * self._pause or self._first_pause, _LONGEST_RETRY_SECONDS)
        self._due_at = time.monotonic() + self._pause

    def record_success(self) -> None:
        self._pause = self._due_at = 0.0


class Remote:
    """One namespace of the server.

    After a failure, nothing that the job waits for uses the server, so an outage costs it one timeout. The
    agent's own thread finds out when the server is back.
    """

    def __init__(self, config: JobConfig, token: str | None, messages: Messages) -> None:
        self._config = config
        self._token = token
        self._messages = messages
        self._api: ApiClient | None = None
        self._backoff = Backoff(_FIRST_RETRY_SECONDS)
        self.token = token_id(token)
        # With a token, a missing URL is a mistake. The results then wait for a run that has both.
        self.server = server_id(config.url) if config.url or self.token == token_id("") else UNKNOWN
        self.is_up = config.reachable and not config.offline
        self.is_refused = False  # A refused token is no outage, so it gets nothing from the machine either.
        self.epoch: str | None = None  # This is the last epoch that this machine has seen.

    @property
    def api(self) -> ApiClient:
        if self._api is None:
            config = self._config
            self._api = ApiClient(
                config.url, namespace=config.namespace, token=self._token, timeout=config.timeout
            )
        return self._api

    @property
    def why_code_is_not_loaded(self) -> str | None:
        try:
            url = self._config.url and self.api.url
            return trust.why_code_is_not_loaded(url, setting("TOKEN", self._token, ""))
        except TunecacheError:
            return "the settings for the server are not valid"

    def ping(self) -> None:
        """Learn the current epoch, with the cheapest request that checks the token too."""
        self.epoch = self.api.lookup({"keys": []})["epoch"]

    def switch_token(self, token: str) -> None:
        self._token, self.token, self._api = token, token_id(token), None
        self._backoff.record_success()
        self.is_up, self.is_refused = True, False
        with self.reading("Kernels are tuned without the cache."):
            self.ping()

    @contextmanager
    def reading(self, consequence: str) -> Iterator[None]:
        """Turn a failure into a message that ends with `consequence`, and stop using the server."""
        try:
            yield
        except TunecacheError as error:
            self.mark_down(error)
            self._messages.fail(str(error), consequence)

    def mark_down(self, error: TunecacheError) -> None:
        self.is_up = False
        self.is_refused |= isinstance(error, AccessDeniedError)
        self._backoff.record_failure()

    def reconnect_if_due(self) -> None:
        if not (self.is_up or self._config.offline) and self._backoff.is_due:
            try:
                self.ping()
            except TunecacheError as error:
                self.mark_down(error)
            else:
                self._backoff.record_success()
                self.is_up, self.is_refused = True, False


def server_id(url: str | None) -> str:
    """Return an id that ignores the URL's letter case, default port, password and trailing slash."""
    url = url or DEFAULT_URL
    with suppress(ValueError):  # The connection reports what is wrong with the URL.
        parts = urlsplit(url.strip())
        port = parts.port or _DEFAULT_PORTS.get(parts.scheme)
        url = f"{parts.scheme}://{parts.hostname}:{port}{parts.path.rstrip('/')}"
    return _id_of(url)


def token_id(token: str | None = None) -> str:
    """Return the id of a token, by default the environment's. Having no token gives an id too."""
    return _id_of(setting("TOKEN", token, "").strip())


def _id_of(text: str) -> str:
    """Return an id that can be written to disk, since it reveals no secret."""
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:12]
