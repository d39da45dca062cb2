"""Records when artifacts were last used, in batches, so that a lookup need not write."""

import asyncio
from contextlib import AsyncExitStack
from datetime import UTC, datetime

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.store.database import Database
from tunecache.store.queries import artifact_writes


class RecentUse:
    """The artifacts that this process has served since it last saved them. Losing some is harmless."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._ids_by_namespace: dict[str, set[str]] = {}
        self._saving = asyncio.Lock()

    def note(self, namespace_name: str, artifact_id: str) -> None:
        self._ids_by_namespace.setdefault(namespace_name, set()).add(artifact_id)

    async def save(self) -> None:
        if not self._ids_by_namespace:
            return
        async with AsyncExitStack() as until_committed, self._database.transaction() as connection:
            # An upload waits for this lock while it has SQLite's writer, so the writer must be taken first.
            await until_committed.enter_async_context(self._saving)
            noted, self._ids_by_namespace = self._ids_by_namespace, {}
            await artifact_writes.record_use(connection, set().union(*noted.values()), datetime.now(UTC))

    async def save_namespace(self, connection: AsyncConnection, namespace_name: str) -> None:
        """Make this process's uses count in an upload's eviction.

        Two uploads could deadlock if each also locked the rows of the other's namespace.
        """
        async with self._saving:
            ids = self._ids_by_namespace.pop(namespace_name, None)
        if ids:
            await artifact_writes.record_use(connection, ids, datetime.now(UTC))
