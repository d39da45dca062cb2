"""Records when each token was last used."""

from datetime import UTC, datetime

from tunecache.core.tokens import Token
from tunecache.store.database import Database
from tunecache.store.queries import tokens


class LastUseRecorder:
    """Notes uses in memory, so that a request writes nothing. A time is that of the next save."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._used: set[int | None] = set()

    def note(self, token: Token) -> None:
        self._used.add(token.id)

    async def save(self) -> None:
        if token_ids := [token_id for token_id in self._used if token_id is not None]:
            async with self._database.transaction() as connection:
                await tokens.record_use(connection, token_ids, datetime.now(UTC))
            self._used.difference_update(token_ids)
