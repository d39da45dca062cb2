"""Measures a graph's compile as the CPU time of its thread, without tuning and without building kernels."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class _Thread(threading.local):
    left_out = 0.0


_this_thread = _Thread()


def now() -> float:
    return time.thread_time() - _this_thread.left_out


@contextmanager
def left_out() -> Iterator[None]:
    """Turn the clock back after the block, whose time is counted elsewhere."""
    before = now()
    try:
        yield
    finally:
        _this_thread.left_out = time.thread_time() - before
