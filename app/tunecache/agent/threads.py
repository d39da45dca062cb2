"""Starts the agent's threads, and tells one that is slow from one that is stuck."""

import signal
import threading
import time
from collections.abc import Callable

_POLL_SECONDS = 0.5


def start(work: Callable[[], object]) -> threading.Thread:
    """Start a thread that never keeps the process alive, and leaves all signals to the main thread."""
    thread = threading.Thread(target=work, daemon=True)
    usual_mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        thread.start()  # The thread inherits the mask.
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual_mask)
    return thread


class Progress:
    """The time at which the agent last moved entries. The job waits only while that is recent."""

    def __init__(self, timeout: float) -> None:
        # Between two steps, a call may wait for another job, for two requests and for the database.
        self._patience = 3 * timeout + 10
        self._last_step_at = 0.0

    def record(self) -> None:
        self._last_step_at = time.monotonic()

    def is_stuck(self, waiting_since: float) -> bool:
        return time.monotonic() > max(waiting_since, self._last_step_at) + self._patience

    def wait_for(self, thread: threading.Thread) -> bool:
        """Wait until a thread has ended or is stuck, and return whether it has ended."""
        waiting_since = time.monotonic()
        while thread.is_alive() and not self.is_stuck(waiting_since):
            thread.join(_POLL_SECONDS)
        return not thread.is_alive()
