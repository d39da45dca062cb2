"""Queries on claims to tune a key."""

from collections.abc import Collection, Sequence
from datetime import datetime

from sqlalchemy import ColumnElement, delete, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.store.bulk import delete_batch, insert_statement, one_of
from tunecache.store.tables import claims


async def take(
    connection: AsyncConnection,
    scope: str,
    digests: Collection[str],
    holder: str,
    now: datetime,
    until: datetime,
) -> set[str]:
    """Claim the digests that are free, expired or already held by `holder`, and return them."""
    # Sorted, so that overlapping batches lock rows in the same order.
    rows = [
        {"scope": scope, "digest": digest, "holder": holder, "expires_at": until}
        for digest in sorted(digests)
    ]
    statement, parameters = insert_statement(connection, claims, rows)
    upsert = statement.on_conflict_do_update(
        index_elements=claims.primary_key.columns,
        set_={"holder": statement.excluded.holder, "expires_at": statement.excluded.expires_at},
        where=(claims.c.expires_at <= now) | (claims.c.holder == statement.excluded.holder),
    )
    await connection.execute(upsert, parameters)
    held = select(claims.c.digest).where(*_held(connection, scope, list(digests), holder))
    taken = set((await connection.execute(held)).scalars())
    await delete_batch(connection, claims, claims.c.expires_at < now)
    return taken


async def held_by_others(
    connection: AsyncConnection, scope: str, digests: Sequence[str], holder: str, now: datetime
) -> set[str]:
    c = claims.c
    query = select(c.digest).where(
        c.scope == scope, one_of(connection, c.digest, digests), c.holder != holder, c.expires_at > now
    )
    return set((await connection.execute(query)).scalars())


async def release(connection: AsyncConnection, scope: str, digests: Sequence[str], holder: str) -> int:
    held = _held(connection, scope, digests, holder)
    await connection.execute(select(claims.c.digest).where(*held).order_by(claims.c.digest).with_for_update())
    return (await connection.execute(delete(claims).where(*held))).rowcount


def _held(
    connection: AsyncConnection, scope: str, digests: Sequence[str], holder: str
) -> list[ColumnElement[bool]]:
    return [claims.c.scope == scope, one_of(connection, claims.c.digest, digests), claims.c.holder == holder]
