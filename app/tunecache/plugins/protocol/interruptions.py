"""Tells a plugin's own errors from those that the program raises while a plugin happens to be running."""

import signal
import traceback


def reraise_if_from_signal_handler(error: Exception) -> None:
    """A program ends a step that takes too long by raising an error in a handler, which must reach it."""
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    # A handler may be a `functools.partial`.
    codes = [getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers]
    if any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__)):
        raise error
