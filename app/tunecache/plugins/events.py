"""Where the plugins' events go: to the journal under `run`, else to the log and the next usage report."""

import json
import logging
import os
import socket
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from functools import cache

from tunecache.client import jobs, journal
from tunecache.client.journal import Briefing, Event
from tunecache.core.errors import TunecacheError

unreported = deque[Event]()
os.register_at_fork(after_in_child=unreported.clear)


@cache
def briefing() -> Briefing:
    with suppress(KeyError, ValueError, TypeError):
        given = json.loads(os.environ[journal.BRIEFING_VARIABLE])
        # `run` may be of another release than the command's tunecache.
        told = Briefing(**{each.name: given[each.name] for each in fields(Briefing) if each.name in given})
        # It may also have ended, or be on another machine.
        return told if os.access(told.journal or "", os.W_OK) else replace(told, journal=None)
    return Briefing(labels=jobs.labels({}, os.environ, socket.gethostname()))


def record(event: Event) -> None:
    if path := briefing().journal:
        journal.append(path, event)
    elif event.key:
        unreported.append(event)
    else:
        consequence = " Kernels are tuned without the cache." * (event.name == "failure")
        logging.getLogger("tunecache").warning("tunecache: %s%s", event.text, consequence)


@cache
def warn(message: str) -> None:
    """Once for each message."""
    record(Event("warning", text=message))


@contextmanager
def guarded() -> Iterator[None]:
    """Nothing that goes wrong in a plugin may reach the user's code."""
    try:
        yield
    except Exception as error:
        cause = str(error) if isinstance(error, TunecacheError) else f"{error!r}."
        warn(f"a kernel is tuned without the cache: {cause}")
