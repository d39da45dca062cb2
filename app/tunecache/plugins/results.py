"""Reads and writes the results of every plugin but JAX's, through the agent."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple, TypeVar

from . import connection
from .keys import Key

_CLAIM_POLL_SECONDS = 0.02
_Found = TypeVar("_Found")


class Stored(NamedTuple):
    """A key's winning result."""

    text: str
    digest: str  # This identifies the entry.
    id: str  # This identifies the result.
    is_valid: bool  # The first release stored some results that the server now refuses.


@cache
def begin() -> None:
    """Make sure that there is an agent before a search begins, so that its epoch is from before that."""
    connection.call("status")


def is_available(kind: str | None = None) -> bool:
    """Return whether the cache can be read. Name a kind that an older server may not know."""
    reply = connection.call("status", kind=kind)
    return bool(reply and reply["available"])


def epoch() -> str | None:
    """Return the last epoch that the agent has seen."""
    reply = connection.call("status")
    return reply["epoch"] if reply else None


def look_up(key: Key) -> Stored | None:
    """Look a key up without counting a hit, since the framework may be unable to use the result."""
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
    distributed: Any = sys.modules.get("torch.distributed")
    is_rank = bool(
        distributed
        and distributed.is_available()
        and distributed.is_initialized()
        and distributed.get_world_size() > 1
    )
    try:
        while (reply := connection.call("claim", key=key, is_rank=is_rank)) and reply["state"] == "wait":
            time.sleep(_CLAIM_POLL_SECONDS)
        yield bool(reply and reply["state"] == "join")
    finally:
        connection.notify("release", key=key)


def find_or_claim(key: Key, find: Callable[[], _Found | None], claims: ExitStack) -> _Found | None:
    """Return what `find` does. After a miss, claim the key until `claims` closes, and look again."""
    if found := find():
        return found
    claims.enter_context(claim(key))
    return find()


def report_progress() -> None:
    """Tell the processes that wait for this one's claims that it is not stuck."""
    connection.notify("progress")
