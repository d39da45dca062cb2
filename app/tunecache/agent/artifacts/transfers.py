"""Handles the failures of downloads and uploads of artifacts."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tunecache.agent.messages import describe
from tunecache.agent.parts import Parts
from tunecache.agent.remote import Backoff
from tunecache.core.errors import AccessDeniedError, BlobStoreError, UnavailableError

_PAUSE_AFTER_FAILURE_SECONDS = 10.0


class Transfers:
    """A circuit breaker. The server's bucket may be down while its tuning results are not."""

    def __init__(self, parts: Parts, consequence: str) -> None:
        self._remote = parts.remote
        self._messages = parts.messages
        self._consequence = consequence
        self._backoff = Backoff(_PAUSE_AFTER_FAILURE_SECONDS)
        self._has_warned = threading.Event()

    @property
    def are_possible(self) -> bool:
        return self._remote.is_up and self._backoff.is_due

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Turn a failure into a warning, since it costs only a compile."""
        try:
            yield
        except Exception as error:  # The job's end waits for the thread that this runs in.
            if type(error) is AccessDeniedError:
                self._remote.mark_down(error)
            elif isinstance(error, UnavailableError | BlobStoreError):
                self._backoff.record_failure()
            if not self._has_warned.is_set():
                self._has_warned.set()
                self._messages.warn(f"{describe(error)} {self._consequence}")
