"""Tells the agent about warnings, and about tuning that is not shared."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from ..protocol.interruptions import reraise_if_from_signal_handler
from . import connection
from .connection import PluginError
from .keys import Key

_is_reported = ContextVar("is_reported", default=False)


@cache
def warn(message: str) -> None:
    """Warn once for each distinct message."""
    if not connection.notify("warn", message=message):
        connection.log(message)


@cache
def warn_or_fail_check(message: str) -> None:
    """Report a kernel that has no result in the cache. This fails a run that must check every kernel."""
    if not connection.notify("fail" if connection.config().check_option else "warn", message=message):
        connection.log(message)


def warn_unusable_result(digest: str, kernel: str) -> None:
    warn(f"the stored result for {kernel} cannot be used, so it is tuned. Invalidate entry {digest}.")


def discard(key: Key, kernel: str, reason: str) -> None:
    """Report that a kernel was tuned, and why its result must not be shared."""
    connection.notify("discard", key=key)
    warn_or_fail_check(f"{kernel} was tuned, but its result is not shared, since {reason}.")


def fail_if_frozen(key: Key, kernel: str) -> None:
    """Raise an error in place of tuning, which could wait for ever for a rank that has hit."""
    config = connection.config()
    if config.frozen:
        connection.notify("frozen_miss", key=key)
        raise RuntimeError(
            f"tunecache has no result for {kernel}, and {config.frozen_option} forbids tuning it."
        )


@contextmanager
def catch_errors() -> Iterator[None]:
    """Turn any error in the block into a warning. No failure of a plugin may reach the user's code."""
    try:
        yield
    except Exception as error:
        reraise_if_from_signal_handler(error)
        cause = f"{type(error).__name__}."
        with suppress(Exception):  # A framework's error may fail to print.
            cause = str(error) if isinstance(error, PluginError) else f"{error!r}."
        warn_or_fail_check(f"a kernel is tuned without the cache: {cause}")


@contextmanager
def reported_by_plugin(is_reported: bool) -> Iterator[None]:
    """Declare whether the plugin reports the tuning in this block by itself."""
    token = _is_reported.set(is_reported)
    try:
        yield
    finally:
        _is_reported.reset(token)


def is_tuning() -> bool:
    """Return whether this thread's time is being counted as that of a search."""
    return _is_reported.get()


@contextmanager
def unshared_tuning(kernel: str) -> Iterator[None]:
    """Report the time of a search whose result cannot be shared."""
    started = time.monotonic()
    with reported_by_plugin(True):
        yield
    report_unshared(kernel, time.monotonic() - started)


def report_unshared(kernel: str, seconds: float) -> None:
    if connection.config().frozen:
        warn(f"{kernel} cannot be shared, so it is tuned in spite of {connection.config().frozen_option}.")
    connection.notify("unshared", kernel=kernel, seconds=seconds)


def watch_for_unshared_tuning(owner: type, method: str, kernel_name: Callable[[Any], str]) -> None:
    """Wrap a method that times configs. This sees the tuning whichever setting has bypassed the plugin."""
    original = getattr(owner, method)

    @wraps(original)
    def watched(self: Any, /, *arguments: Any, **options: Any) -> Any:
        if _is_reported.get():
            return original(self, *arguments, **options)
        name = "a kernel"
        with catch_errors():
            name = kernel_name(self)
        with unshared_tuning(name):
            return original(self, *arguments, **options)

    setattr(owner, method, watched)
