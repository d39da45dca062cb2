"""Reads and writes the results of Triton, Inductor and Helion through the agent."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from . import connection
from .keys import Key

_CLAIM_POLL_SECONDS = 0.02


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


def is_available() -> bool:
    """Return whether the cache can be read."""
    reply = connection.call("status")
    return bool(reply and reply["available"])


def look_up(key: Key) -> Stored | None:
    """Look a key up without counting a hit, since the framework may be unable to use the result."""
    reply = connection.call("look_up", key=key)
    return Stored(**reply) if reply else None


def count_hit(key: Key) -> None:
    connection.notify("count_hit", key=key)


def put(key: Key, result: str) -> str | None:
    """Upload a result. If another config was stored first, return that result."""
    reply = connection.call("put", key=key, result=result)
    return reply.get("winner") if reply else None


def put_pending(key: Key, result: str) -> None:
    """Queue a result that may not be final. Its upload is delayed, since the first write would win."""
    connection.call("put_pending", key=key, result=result)


def withdraw_pending(key: Key) -> None:
    connection.notify("withdraw_pending", key=key)


@contextmanager
def claim(key: Key) -> Iterator[bool]:
    """Wait while another process of the job tunes this key.

    This yields true if that process is stuck. It may be waiting for this one, which must then tune too.
    """
    while (reply := connection.call("claim", key=key)) and reply["state"] == "wait":
        time.sleep(_CLAIM_POLL_SECONDS)
    try:
        yield bool(reply and reply["state"] == "join")
    finally:
        connection.notify("release", key=key)


def report_progress() -> None:
    """Tell the processes that wait for this one's claims that it is not stuck."""
    connection.notify("progress")
