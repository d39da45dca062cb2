"""Stores results. Concurrent writes to a namespace share one commit, but fail independently."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from functools import partial

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.errors import QuotaError, UnavailableError
from tunecache.core.keys import with_default_version
from tunecache.core.statistics import KeyDimensions
from tunecache.core.work import Work, current_work
from tunecache.service.coherence import Coherence
from tunecache.service.entries import idempotency
from tunecache.service.entries.transaction import Write as Write
from tunecache.service.entries.transaction import WriteReceipt as WriteReceipt
from tunecache.service.entries.transaction import (
    apply,
    raise_version_for_copy,
    raises_version,
    run_off_loop_if_large,
    size_of,
    with_stored_keys,
)
from tunecache.service.namespaces import check_room_for
from tunecache.service.settings import Settings
from tunecache.service.statistics.recorder import StatsRecorder, TrafficSource
from tunecache.store.database import WRITE_SECONDS, Database
from tunecache.store.queries import namespaces

_MAX_GROUP_COMMIT_ENTRIES = 5000
_LINGER_SECONDS = 0.02


_QueuedWrite = tuple[Write, asyncio.Future[WriteReceipt]]


class WriteService:
    """Queues writes by namespace, and commits them in groups."""

    def __init__(
        self, database: Database, coherence: Coherence, recorder: StatsRecorder, settings: Settings
    ) -> None:
        self._database = database
        self._coherence = coherence
        self._recorder = recorder
        self._settings = settings
        self._queues: dict[str, tuple[deque[_QueuedWrite], asyncio.Task[None]]] = {}

    async def store(self, namespace_name: str, write: Write) -> WriteReceipt:
        """Store each result unless its key already has a winner. Return the winners after the commit."""
        work = current_work.get()
        await work.stop_if_abandoned()
        work.is_abandoned = None  # A write that has begun is finished and counted.
        if not self._coherence.cached_namespace(namespace_name):
            async with self._database.connect() as connection:
                await check_room_for(connection, namespace_name, self._settings.max_namespaces)
        source = TrafficSource(namespace_name, tuple(write.labels.items()), write.writer)
        try:
            receipt = await self._store(namespace_name, write)
        except QuotaError as error:
            self._recorder.add(source, KeyDimensions(), "refused", len(write.submissions))
            raise error.at(
                f"namespace {namespace_name} may hold {self._settings.quota(namespace_name):,} entries"
            ) from None
        if receipt.is_repeat:
            return receipt
        counts = await run_off_loop_if_large(len(receipt.outcomes), partial(_counts, write, receipt))
        for (group, counter), count in counts.items():
            self._recorder.add(source, group, counter, count)
        return receipt

    async def _store(self, namespace_name: str, write: Write) -> WriteReceipt:
        if write.replace or await self._raises_version(namespace_name, write):
            async with self._coherence.invalidating_transaction(_timeout_seconds([write])) as connection:
                store = partial(self._store_alone, connection, namespace_name, write)
                return await idempotency.store_once(connection, namespace_name, write, store)
        if namespace_name not in self._queues:
            self._queues[namespace_name] = deque(), asyncio.create_task(self._drain(namespace_name))
        future: asyncio.Future[WriteReceipt] = asyncio.get_running_loop().create_future()
        queue, _ = self._queues[namespace_name]
        queue.append((write, future))
        return await future

    async def _store_alone(
        self, connection: AsyncConnection, namespace_name: str, write: Write
    ) -> WriteReceipt:
        await raise_version_for_copy(connection, namespace_name, write)
        if write.replace:
            write = await with_stored_keys(connection, namespace_name, write)
        (result,) = await apply(connection, namespace_name, [write], self._settings.quota(namespace_name))
        assert isinstance(result, WriteReceipt)
        return result

    async def _raises_version(self, namespace_name: str, write: Write) -> bool:
        if write.namespace_version is None:
            return False
        async with self._database.connect() as connection:
            return raises_version(await namespaces.find(connection, namespace_name), write)

    async def _drain(self, namespace_name: str) -> None:
        # The task took over the first writer's context, but outlives that request and commits for others too.
        current_work.set(Work("builds", current_work.get().caller))
        queue, _ = self._queues[namespace_name]
        while queue:
            group = _take_group(queue)
            started = time.monotonic()
            await self._commit(namespace_name, group)
            if len(group) > 1:
                await _linger(
                    queue, len(queue) + len(group), min(time.monotonic() - started, _LINGER_SECONDS)
                )
        del self._queues[namespace_name]

    async def _commit(self, namespace_name: str, group: list[_QueuedWrite]) -> None:
        batch = [write for write, _ in group]
        results: Sequence[WriteReceipt | Exception]
        try:
            async with self._database.transaction(_timeout_seconds(batch)) as connection:
                results = await apply(connection, namespace_name, batch, self._settings.quota(namespace_name))
        except Exception as error:
            if len(group) > 1 and not isinstance(error, UnavailableError):
                # Any of the writes may have caused the error, so retry each one alone.
                for queued in group:
                    await self._commit(namespace_name, [queued])
                return
            results = [error] * len(group)
        for (_, future), result in zip(group, results, strict=True):
            if future.cancelled():
                continue
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)


def _take_group(queue: deque[_QueuedWrite]) -> list[_QueuedWrite]:
    """Take the oldest write, and as many of the following ones as fit in one commit."""
    group: list[_QueuedWrite] = []
    size = 0
    while queue:
        write, _ = queue[0]
        size += len(write.submissions)
        if group and size > _MAX_GROUP_COMMIT_ENTRIES:
            break
        group.append(queue.popleft())
    return group


async def _linger(queue: deque[_QueuedWrite], expected: int, seconds: float) -> None:
    """Wait briefly for more writes.

    Writers that just got a response tend to write again, and a larger group costs less for each write.
    """
    until = time.monotonic() + seconds
    while len(queue) < expected and time.monotonic() < until:  # noqa: ASYNC110
        await asyncio.sleep(0.001)


def _counts(write: Write, receipt: WriteReceipt) -> dict[tuple[KeyDimensions, str], int]:
    counts: dict[tuple[KeyDimensions, str], int] = {}
    for submission, outcome in zip(write.submissions, receipt.outcomes, strict=True):
        if outcome.status not in ("exists", "outdated"):
            group = KeyDimensions.of(
                with_default_version(submission.key, receipt.namespace.version), submission.kind
            )
            counter_key = group, "conflicts" if outcome.status == "conflict" else "writes"
            counts[counter_key] = counts.get(counter_key, 0) + 1
    return counts


def _timeout_seconds(batch: Sequence[Write]) -> float:
    return WRITE_SECONDS + size_of(batch) / 1000
