"""Reads and writes the results of every plugin but JAX's, through the agent."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

from . import connection
from .keys import Key

_CLAIM_POLL_SECONDS = 0.02


class Stored(NamedTuple):
    """A key's winning result."""

    text: str
    digest: str  # This identifies the entry.
    id: str  # This identifies the result.


@cache
def begin() -> None:
    """Make sure that there is an agent before a search begins, so that its epoch is from before that."""
    connection.call("status")


def is_available() -> bool:
    """Return whether the cache can be read."""
    with suppress(connection.PluginError):
        return bool((reply := connection.call("status")) and reply["available"])
    return False


def epoch() -> str | None:
    """Return the last epoch that the agent has seen."""
    reply = connection.call("status")
    return reply["epoch"] if reply else None


def look_up(key: Key, claims: ExitStack | None = None) -> Stored | None:
    """Look a key up without counting a hit, since the framework may be unable to use the result.

    With `claims`, a key that is missing is waited for, or else claimed until that stack closes.
    """
    if claims is not None:
        claims.enter_context(claim(key))
    reply = connection.call("look_up", key=key)
    return Stored(**reply) if reply else None


def count_hit(key: Key) -> None:
    connection.notify("count_hit", key=key)


def put(key: Key, result: str, seconds: float | None = None) -> str | None:
    """Upload a result that took `seconds` to find. If another config was stored first, return that result."""
    reply = connection.call("put", key=key, result=result, seconds=seconds)
    return reply.get("winner") if reply else None


def put_pending(key: Key, result: str, seconds: float | None = None) -> None:
    """Queue a result that may not be final. Its upload is delayed, since the first write would win."""
    connection.call("put_pending", key=key, result=result, seconds=seconds)


def withdraw_pending(key: Key) -> None:
    connection.notify("withdraw_pending", key=key)


@contextmanager
def claim(key: Key) -> Iterator[bool]:
    """Wait while another process, of this job or of another machine, tunes this key.

    This yields true if that process is stuck. It may be waiting for this one, which must then tune too.
    """
    # Another thread may be importing this module, and some builds have none of its functions.
    distributed: Any = sys.modules.get("torch.distributed")
    is_loaded = hasattr(distributed, "is_initialized") and hasattr(distributed, "get_world_size")
    is_rank = is_loaded and distributed.is_initialized() and distributed.get_world_size() > 1
    state = None
    try:
        while (reply := connection.call("claim", key=key, is_rank=is_rank)) and reply["state"] == "wait":
            time.sleep(_CLAIM_POLL_SECONDS)
        state = reply and reply["state"]
        yield state == "join"
    finally:
        if state != "hit":
            connection.notify("release", key=key)


def report_progress() -> None:
    """Tell the processes that wait for this one's claims that it is not stuck."""
    connection.notify("progress")
