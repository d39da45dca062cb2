"""Runs background work periodically, for as long as the replica runs."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress

from tunecache.core.errors import UnavailableError
from tunecache.core.work import Work, current_work

_PAUSE_FACTOR = 9
_MAX_PAUSE_SECONDS = 15
_STEP_SECONDS = 0.5

log = logging.getLogger(__name__)


@asynccontextmanager
async def repeating(step: Callable[[], Awaitable[bool | None]], seconds: float) -> AsyncIterator[None]:
    """Run `step` every `seconds` until the block exits, or sooner if it returns True for more work.

    Pausing nine times as long as a step took limits the work to a tenth of the time.
    """
    stopping = asyncio.Event()

    async def repeat() -> None:
        current_work.set(Work("background"))
        while not stopping.is_set():
            started = time.monotonic()
            try:
                has_more = await step()
                pause = min(_PAUSE_FACTOR * (time.monotonic() - started), _MAX_PAUSE_SECONDS)
            except Exception as error:
                if not isinstance(error, UnavailableError):  # Lease renewal already logs an outage.
                    log.exception("A background task failed, and will be retried.")
                has_more = False
                pause = 0
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), pause if has_more else max(pause, seconds))

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        stopping.set()
        await task


async def in_turns(namespace_names: Collection[str], step: Callable[[str], Awaitable[object]]) -> bool:
    """Run `step` once for as many namespaces as fit in a short time, and return whether more work may remain.

    A step returns a true value if its namespace has more work. The order is random, so that every namespace
    gets its turn on any number of replicas, and a namespace whose step fails holds up no other.
    """
    until = time.monotonic() + _STEP_SECONDS
    has_more = False
    for namespace_name in random.sample(list(namespace_names), len(namespace_names)):
        if time.monotonic() > until:
            return True
        try:
            has_more |= bool(await step(namespace_name))
        except UnavailableError:
            raise
        except Exception:
            log.exception("A background task failed in namespace %s, and will be retried.", namespace_name)
    return has_more
