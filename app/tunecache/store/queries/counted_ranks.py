"""Queries on how much of each rank's totals has been added to the statistics."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import update
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.store.bulk import insert_statement
from tunecache.store.tables import counted_ranks


class RankIdentity(NamedTuple):
    """One rank of a job, and the name of the token that reports it."""

    job_id: str
    rank_id: str
    reporter: str


class Totals(NamedTuple):
    """Those of a rank's counts that the statistics keep too."""

    hits: int
    misses: int
    timed_hits: int
    saved_milliseconds: int
    artifacts_reused: int
    artifacts_shared: int
    compile_saved_milliseconds: int


async def create_and_lock(
    connection: AsyncConnection, rank: RankIdentity, initial: Totals, now: datetime
) -> Totals:
    """Insert the rank's row unless it has one, and return the row's totals."""
    row = {**rank._asdict(), **initial._asdict(), "updated_at": now}
    statement, parameters = insert_statement(connection, counted_ranks, [row])
    upsert = statement.on_conflict_do_update(
        index_elements=counted_ranks.primary_key.columns, set_={"updated_at": statement.excluded.updated_at}
    )
    columns = [counted_ranks.c[name] for name in Totals._fields]
    return Totals._make((await connection.execute(upsert.returning(*columns), parameters)).one())


async def save(connection: AsyncConnection, rank: RankIdentity, totals: Totals) -> None:
    c = counted_ranks.c
    statement = update(counted_ranks).where(c.job_id == rank.job_id, c.rank_id == rank.rank_id)
    await connection.execute(statement.values(totals._asdict()))
