"""The agent's connection to the server, with a circuit breaker."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tunecache.agent.disk_space import NoRoomError
from tunecache.agent.messages import Messages
from tunecache.client.api import ApiClient
from tunecache.core.errors import TunecacheError
from tunecache.plugins.job_config import JobConfig

_FIRST_RETRY_SECONDS = 2.0  # A server restarts in a few seconds, and the job tunes alone until it is back.
_LONGEST_RETRY_SECONDS = 60.0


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
        self.is_up = not config.offline
        self.epoch: str | None = None  # This is the last epoch that was seen.

    @property
    def api(self) -> ApiClient:
        if self._api is None:
            config = self._config
            self._api = ApiClient(
                config.url, namespace=config.namespace, token=self._token, timeout=config.timeout
            )
        return self._api

    def ping(self) -> None:
        """Learn the current epoch, with the cheapest request that checks the token too."""
        self.epoch = self.api.lookup({"keys": []})["epoch"]

    @contextmanager
    def reading(self, consequence: str) -> Iterator[None]:
        """Turn a failure into a message that ends with `consequence`, and stop using the server."""
        try:
            yield
        except TunecacheError as error:
            if not isinstance(error, NoRoomError):
                self.mark_down()
            self._messages.fail(str(error), consequence)

    def mark_down(self) -> None:
        self.is_up = False
        self._backoff.record_failure()

    def reconnect_if_due(self) -> None:
        if not (self.is_up or self._config.offline) and self._backoff.is_due:
            self._backoff.record_failure()
            with suppress(TunecacheError):
                self.ping()
                self._backoff.record_success()
                self.is_up = True
