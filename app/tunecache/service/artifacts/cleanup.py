"""Deletes the rows and the blobs that no artifact needs any more, in the background.

An upload adopts a blob only from a current artifact, under the namespace's lock. So a blob that has fallen
out of use never comes back into use, and any replica may delete it at any time.
"""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from tunecache.core.errors import BlobStoreError
from tunecache.service.namespaces import require_namespace
from tunecache.service.periodic import in_turns
from tunecache.service.statistics.recorder import StatsRecorder
from tunecache.store.blobs import BlobStore
from tunecache.store.database import SCAN_SECONDS, Database
from tunecache.store.queries import artifact_writes, artifacts

# An upload writes its blob before it adds its row, and cannot take this long.
_ABANDONED_AFTER = timedelta(days=1)
_BATCH_ARTIFACTS = 100


class Cleanup:
    """The steps of the clean-up. Each does one batch, and returns whether more may remain."""

    def __init__(
        self, database: Database, store: BlobStore, recorder: StatsRecorder, limit_bytes: int
    ) -> None:
        self._database = database
        self._store = store
        self._recorder = recorder
        self._limit_bytes = limit_bytes
        self._listing: AsyncIterator[Sequence[str]] | None = None

    async def delete_retired(self) -> bool:
        async with self._database.connect() as connection:
            ended = await artifact_writes.ended_code_epochs(connection)
        if ended:
            async with self._database.transaction() as connection:
                await artifact_writes.retire_ended(connection, *ended[0])
        async with self._database.connect() as connection:
            retired = await artifact_writes.retired(connection, _BATCH_ARTIFACTS)
        if not retired:
            return bool(ended)
        # The blobs go first, so that after a failure the rows still say what is left to do.
        with suppress(BlobStoreError):
            await self._delete_unless_in_use(set(retired.values()))
            async with self._database.transaction(SCAN_SECONDS) as connection:
                await artifact_writes.delete_retired(connection, retired)
            return True
        return False

    async def delete_abandoned(self) -> bool:
        """Delete the blobs that have no row, because a replica died or the database was restored."""
        before = datetime.now(UTC) - _ABANDONED_AFTER
        self._listing = self._listing or self._store.written_before(before)
        with suppress(BlobStoreError):
            if (names := await anext(self._listing, None)) is not None:
                await self._delete_unless_in_use(names)
                return True
            await self._store.delete_unfinished(before)
        self._listing = None
        return False

    async def apply_limit(self) -> bool:
        """Evict artifacts after the limit has been lowered. Otherwise uploads make their own room."""

        async def evict(namespace_name: str) -> None:
            async with self._database.transaction(SCAN_SECONDS) as connection:
                namespace = await require_namespace(connection, namespace_name, lock=True)
                evicted = await artifact_writes.evict(connection, namespace, self._limit_bytes)
            self._recorder.artifacts(namespace_name, artifact_evictions=evicted)

        async with self._database.connect() as connection:
            namespace_names = await artifact_writes.namespaces_over(connection, self._limit_bytes)
        return await in_turns(namespace_names, evict)

    async def _delete_unless_in_use(self, names: Collection[str]) -> None:
        async with self._database.connect() as connection:
            in_use = await artifacts.blobs_in_use(connection, names)
        await self._store.delete([name for name in names if name not in in_use])
