"""Starts the agent's threads, and names them so that their log records can be told from the job's."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

NAME = "tunecache agent"


def start(work: Callable[[], None]) -> threading.Thread:
    """Start a thread that never keeps the process alive, and leaves all signals to the main thread."""
    thread = threading.Thread(target=work, name=NAME, daemon=True)
    usual_mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        thread.start()  # The thread inherits the mask.
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual_mask)
    return thread


@contextmanager
def named_as_agent() -> Iterator[None]:
    """Rename the current thread while it does the agent's work."""
    thread = threading.current_thread()
    usual_name = thread.name
    thread.name = NAME
    try:
        yield
    finally:
        thread.name = usual_name
