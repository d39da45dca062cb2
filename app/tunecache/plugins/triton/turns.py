"""Lets the threads that share a kernel take turns to time it.

Otherwise they would slow each other's timings, and the tuner's hooks would restore one thread's arguments
from the copies of another's.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

_PATIENCE_SECONDS = 30


class Turns:
    """The turns at one kernel."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.configs_timed = 0

    @contextmanager
    def take(self) -> Iterator[None]:
        """Wait for a turn while its holder makes progress. A stuck one may be waiting for this thread."""
        is_held, progress = False, None
        while not is_held and progress != self.configs_timed:
            progress = self.configs_timed
            is_held = self._lock.acquire(timeout=_PATIENCE_SECONDS)
        try:
            yield
        finally:
            if is_held:
                self._lock.release()


_turns = WeakKeyDictionary[Any, Turns]()
os.register_at_fork(after_in_child=_turns.clear)


def turns_at(tuner: Any) -> Turns:
    return _turns.setdefault(tuner, Turns())
