"""Times the runs of the C++ compiler. Timing Inductor's callers would include their waits for locks."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

from torch._inductor import cpp_builder

_seconds = ContextVar[dict[str, float] | None]("seconds", default=None)


def install() -> None:
    build = cpp_builder.CppBuilder.build

    @wraps(build)
    def timed_build(builder: Any) -> Any:
        started = time.monotonic()
        result = build(builder)
        if (seconds := _seconds.get()) is not None:
            seconds[builder.get_target_file_path()] = time.monotonic() - started
        return result

    cpp_builder.CppBuilder.build = timed_build


@contextmanager
def record(seconds: dict[str, float]) -> Iterator[None]:
    """Add each file that this thread builds in the block to `seconds`, with its time."""
    token = _seconds.set(seconds)
    try:
        yield
    finally:
        _seconds.reset(token)
