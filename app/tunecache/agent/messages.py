"""Decides which of the agent's messages the user sees, and whether a failure fails the run."""

import threading
from collections.abc import Callable

from tunecache.core.errors import TunecacheError

_MAX_WARNINGS = 4


class Messages:
    """Prints each message once, however many processes and kernels cause it."""

    def __init__(self, log: Callable[[str], None], *, strict: bool) -> None:
        self._log = log
        self._strict = strict
        self.has_command_started = False
        self._lock = threading.Lock()
        self._printed: set[str] = set()
        self._warnings: set[str] = set()
        self.failure: str | None = None  # This is the cause of the first one.

    @property
    def has_failure(self) -> bool:
        return self.failure is not None

    def note(self, message: str) -> None:
        with self._lock:
            if message not in self._printed:
                self._printed.add(message)
                self._log(message)

    def warn(self, message: str) -> None:
        """Warn about one kernel or framework. A job may have thousands, so only the first few are printed."""
        self._warnings.add(message)
        if len(self._warnings) <= _MAX_WARNINGS:
            self.note(f"warning: {message}")

    def fail(self, cause: str, consequence: str = "") -> None:
        """Report a failure of the cache. Only the first is printed, since the rest usually follow from it."""
        if self._strict and not self.has_command_started:
            raise TunecacheError(cause)
        with self._lock:
            is_first = not self.has_failure
            self.failure = self.failure or cause
        if is_first:
            self.note(f"error: {cause}" if self._strict else f"warning: {cause} {consequence}".rstrip())

    def finish(self) -> None:
        if (unprinted := len(self._warnings) - _MAX_WARNINGS) > 0:
            self.note(f"warning: the plugins gave {unprinted:,} more warnings.")


def describe(error: BaseException) -> str:
    """Return a sentence that gives an error's cause."""
    if isinstance(error, OSError):
        return f"{error.filename or 'TUNECACHE_DIR'}: {error.strerror}."
    return str(error) if isinstance(error, TunecacheError) else f"{error!r}."
