"""Records when artifacts were last used, in batches, so that a lookup need not write."""

from collections.abc import Iterable
from datetime import UTC, datetime

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.store.database import Database
from tunecache.store.queries import artifact_writes


class RecentUse:
    """The artifacts that this process has served since it last saved them. Losing some is harmless."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._ids: set[str] = set()

    def note(self, ids: Iterable[str]) -> None:
        self._ids.update(ids)

    async def save(self) -> None:
        if self._ids:
            async with self._database.transaction() as connection:
                await self.save_in(connection)

    async def save_in(self, connection: AsyncConnection) -> None:
        ids, self._ids = self._ids, set()
        if ids:
            await artifact_writes.record_use(connection, ids, datetime.now(UTC))
