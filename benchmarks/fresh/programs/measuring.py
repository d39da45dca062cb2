"""The clock and the report that all the programs in this folder share. They run where the framework is."""

import importlib._bootstrap as import_system
import json
import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def timed(work: Callable[[], T]) -> tuple[T, float]:
    """Return the result of `work`, and the seconds that it took outside of imports.

    The frameworks import much of their compilers on first use, so importing them in advance is not enough.
    """
    find_and_load = import_system._find_and_load
    import_seconds, is_importing = 0.0, False

    def timed_import(*arguments: object) -> object:
        nonlocal import_seconds, is_importing
        if is_importing or threading.current_thread() is not threading.main_thread():
            return find_and_load(*arguments)
        is_importing, import_started = True, time.perf_counter()
        try:
            return find_and_load(*arguments)
        finally:
            is_importing = False
            import_seconds += time.perf_counter() - import_started

    import_system._find_and_load = timed_import
    started = time.perf_counter()
    result = work()
    elapsed = time.perf_counter() - started
    import_system._find_and_load = find_and_load
    return result, elapsed - import_seconds


def report(*, release: str, compile_seconds: float, misses: int, outputs: list[list[float]]) -> None:
    """Print one line of JSON. `misses` is the framework's own count of what it found in no cache."""
    fields = {"release": release, "compile_seconds": compile_seconds, "misses": misses, "outputs": outputs}
    print(json.dumps(fields), flush=True)


def sample(array: object) -> list[float]:
    """Return the mean magnitude of a PyTorch or NumPy array, and about 100 of its values."""
    values = array.flatten()
    return [float(abs(values).mean()), *values[:: len(values) // 100 | 1].tolist()]
