"""The Python client for asyncio. Each call runs the synchronous client's method in a thread."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from tunecache.client.connection import CALL_SECONDS
from tunecache.client.sync_client import Client
from tunecache.core.keys import Key

P = ParamSpec("P")
T = TypeVar("T")


def _in_thread(
    method: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def call(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.to_thread(method, self._client, *args, **kwargs)

    functools.update_wrapper(call, method)
    return call


class AsyncClient:
    """The asynchronous version of `Client`. A call that is cancelled may still take effect."""

    def __init__(
        self,
        url: str | None = None,
        *,
        namespace: str | None = None,
        token: str | None = None,
        timeout: float = CALL_SECONDS,
    ) -> None:
        self._client = Client(url, namespace=namespace, token=token, timeout=timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    close = _in_thread(Client.close)
    get = _in_thread(Client.get)
    get_many = _in_thread(Client.get_many)
    put = _in_thread(Client.put)
    put_many = _in_thread(Client.put_many)
    bump = _in_thread(Client.bump)
    undo = _in_thread(Client.undo)
    push = _in_thread(Client.push)
    pull = _in_thread(Client.pull)

    async def get_or_tune(
        self,
        key: Key,
        tune: Callable[[], Awaitable[str | bytes] | str | bytes],
        *,
        claim_seconds: float = 120,
    ) -> str | bytes:
        """Work like `Client.get_or_tune`. `tune` is called on the event loop, and may be asynchronous."""
        steps = self._client._steps(key, claim_seconds)
        try:
            step = await asyncio.to_thread(next, steps)
            while step.result is None:
                work = asyncio.sleep(step.pause) if step.pause else tune()
                outcome = await work if inspect.isawaitable(work) else work
                step = await asyncio.to_thread(steps.send, outcome)
            return step.result
        finally:
            # After a cancellation a step may still be running. Its claim then lasts until it expires.
            with suppress(ValueError):
                await asyncio.to_thread(steps.close)
