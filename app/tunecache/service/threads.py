"""Runs CPU-bound work in threads, so that the event loop keeps answering lookups and renewing the lease."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from tunecache.core.fair_share import FairQueue, Shares
from tunecache.core.work import current_work

_THREADS = 4
_WAIT_SECONDS = 60
_POLL_SECONDS = 0.1

# Python runs one thread at a time, so more threads for one caller would only slow down the other callers.
_FOR_BUILDS = FairQueue("threads for builds", Shares(_THREADS, ratio=1), _WAIT_SECONDS)
_FOR_THE_REST = FairQueue("threads for queries", Shares(_THREADS, ratio=0), _WAIT_SECONDS)
# The default executor also resolves host names, so it must never be full.
_EXECUTOR = ThreadPoolExecutor(2 * _THREADS)

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# Long work can check this in its thread. It is set once nobody waits for the result.
unwanted: contextvars.ContextVar[threading.Event] = contextvars.ContextVar("unwanted")


async def run(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Call `function` in a thread, once the current caller's turn has come."""
    work = current_work.get()
    caller = work.caller
    queue = _FOR_BUILDS if work.work_class == "builds" else _FOR_THE_REST
    is_unwanted = threading.Event()
    context = contextvars.copy_context()
    context.run(unwanted.set, is_unwanted)
    await queue.acquire(caller)
    try:
        await work.stop_if_abandoned()
    except BaseException:
        queue.release(caller)
        raise
    result = asyncio.wrap_future(_EXECUTOR.submit(lambda: context.run(function, *arguments)))

    def on_done(_: object) -> None:
        # A thread cannot be interrupted, so it counts against its caller until it has returned.
        queue.release(caller)
        result.exception()  # This marks an error as seen, in case nobody waits for it.

    result.add_done_callback(on_done)
    try:
        while not (await asyncio.wait([result], timeout=_POLL_SECONDS))[0]:
            await work.stop_if_abandoned()
        return result.result()
    finally:
        is_unwanted.set()
