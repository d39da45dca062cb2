"""Describes the work that the server is doing in the current task, so that its cost is charged to its caller.

The request's handler need not pass this down: the database and the thread pools read it from `current_work`.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

from tunecache.core.errors import (
    InvalidInputError,
    OverloadedError,
    RateLimitedError,
    TooLargeError,
    UnavailableError,
)
from tunecache.core.fair_share import Caller, Shares
from tunecache.core.limits import MIB

# Each class of work has its own database connections. "Builds" is what a build or a bump waits for, and
# "queries" is whatever may scan or compute at length. "Transfers" move the blobs of artifacts.
WorkClass = Literal["builds", "queries", "exports", "transfers", "unauthenticated", "background"]

# This much of each request's memory is not counted, so that a small lookup or write is never refused for it.
_FREE_BYTES = 64 << 10


@dataclass(slots=True)
class Work:
    """One request or background task, and the part of the server that it holds."""

    work_class: WorkClass
    caller: Caller = None
    requests: Shares | None = None  # If this is set, the work holds one of these.
    memory: Shares | None = None
    held_bytes: int = 0
    # This is set if the work is worth nothing without its caller, and only once the body has been read.
    is_abandoned: Callable[[], Awaitable[bool]] | None = None

    def admit(self, work_class: WorkClass, caller: Caller, requests: Shares, memory: Shares) -> None:
        """Take one of `requests` for an authenticated caller, or refuse the work."""
        if not requests.take(caller):
            what = f"{requests.total:,} requests for {work_class} (see TUNECACHE_MAX_REQUESTS)"
            raise _refusal(caller, what, is_full=not requests.free)
        self.work_class = work_class
        self.caller = caller
        self.requests = requests
        self.memory = memory
        self.held_bytes = 0

    def hold(self, extra_bytes: int) -> None:
        """Charge memory to the caller until the work ends, or refuse the work."""
        held = self.held_bytes + extra_bytes
        amount = held - max(self.held_bytes, _FREE_BYTES)
        if self.memory is not None and amount > 0 and not self.memory.take(self.caller, amount):
            largest = self.memory.largest_share(self.caller)
            if held - _FREE_BYTES > largest:
                raise TooLargeError(
                    f"this request needs more than the {largest / MIB:,.0f} MiB of memory that one request "
                    "may use (see TUNECACHE_MAX_BODY_BYTES). Ask for fewer keys at a time."
                )
            what = f"{self.memory.total / MIB:,.0f} MiB for requests (see TUNECACHE_MAX_BODY_BYTES)"
            raise _refusal(self.caller, what, is_full=amount > self.memory.free)
        self.held_bytes = held

    async def stop_if_abandoned(self) -> None:
        if self.is_abandoned is not None and await self.is_abandoned():
            raise InvalidInputError("the caller closed the connection.")

    def finish(self) -> None:
        if self.requests is not None:
            self.requests.give_back(self.caller)
        if self.memory is not None and self.held_bytes > _FREE_BYTES:
            self.memory.give_back(self.caller, self.held_bytes - _FREE_BYTES)
        self.requests = self.memory = None


def _refusal(caller: Caller, what: str, *, is_full: bool) -> UnavailableError:
    if is_full:
        return OverloadedError(f"the server is overloaded: it has used its {what}. Try again shortly.")
    return RateLimitedError(f"token {caller} has used its share of the server's {what}. Try again shortly.")


# Outside a request or a background task, as in a migration, there is no one to share with.
_UNSHARED = Work("builds")
current_work = ContextVar("current_work", default=_UNSHARED)


@contextmanager
def in_background() -> Iterator[None]:
    """Do the block's work for the whole server, whichever request has asked for it."""
    token = current_work.set(Work("background"))
    try:
        yield
    finally:
        current_work.reset(token)
