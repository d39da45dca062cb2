"""Queries on job records."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Select, cast, delete, func, select, tuple_, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.store.bulk import has_rows, increment_rows, insert_rows, insert_statement, one_of
from tunecache.store.tables import job_facets, job_ranks, job_totals, jobs


class JobRow(NamedTuple):
    """One row of the `jobs` table."""

    id: str
    namespace: str
    reporter: str
    started_at: datetime
    updated_at: datetime
    ranks: int
    running_ranks: int
    exit_status: int | None  # This is the first status other than 0, if there was one.
    description: Mapping[str, Any]
    counts: Mapping[str, float]
    bytes: int


class RankRow(NamedTuple):
    """One row of the `job_ranks` table, without its kernels."""

    job_id: str
    id: str
    number: int
    started_at: datetime
    updated_at: datetime
    ended: bool
    exit_status: int | None
    description: Mapping[str, Any]
    counts: Mapping[str, float]
    bytes: int
    misses: int


class Position(NamedTuple):
    """A job's place in a list."""

    started_at: datetime
    id: str


_RANKS = select(*(job_ranks.c[name] for name in RankRow._fields))


async def find(connection: AsyncConnection, job_id: str, *, lock: bool = False) -> JobRow | None:
    query = select(jobs).where(jobs.c.id == job_id)
    row = (await connection.execute(query.with_for_update() if lock else query)).first()
    return JobRow._make(row) if row else None


async def create_and_lock(connection: AsyncConnection, job: JobRow) -> JobRow:
    """Insert the job unless another rank has just done so, and return its row."""
    statement, parameters = insert_statement(connection, jobs, [job._asdict()])
    upsert = statement.on_conflict_do_update(index_elements=["id"], set_={"ranks": jobs.c.ranks})
    return JobRow._make((await connection.execute(upsert.returning(*jobs.c), parameters)).one())


async def save(connection: AsyncConnection, job: JobRow) -> None:
    changing = ("updated_at", "ranks", "running_ranks", "exit_status", "description", "counts", "bytes")
    values = {name: getattr(job, name) for name in changing}
    await connection.execute(update(jobs).where(jobs.c.id == job.id).values(values))


async def find_rank(connection: AsyncConnection, job_id: str, rank_id: str) -> RankRow | None:
    query = _RANKS.where(job_ranks.c.job_id == job_id, job_ranks.c.id == rank_id)
    row = (await connection.execute(query)).first()
    return RankRow._make(row) if row else None


async def save_rank(connection: AsyncConnection, rank: RankRow, kernels: bytes | None) -> None:
    """Insert or update a rank. If `kernels` is None, the stored ones stay."""
    row = rank._asdict() | ({} if kernels is None else {"kernels": kernels})
    statement, parameters = insert_statement(connection, job_ranks, [row])
    changes = {name: statement.excluded[name] for name in row if not job_ranks.c[name].primary_key}
    upsert = statement.on_conflict_do_update(index_elements=job_ranks.primary_key.columns, set_=changes)
    await connection.execute(upsert, parameters)


async def ranks_of(connection: AsyncConnection, job_id: str, limit: int) -> list[RankRow]:
    """Return a job's ranks. Those that failed or did not end come first, and then those with most misses."""
    c = job_ranks.c
    succeeded = c.ended & (func.coalesce(c.exit_status, 0) == 0)
    query = _RANKS.where(c.job_id == job_id).order_by(succeeded, c.misses.desc(), c.started_at, c.id)
    return [RankRow._make(row) for row in await connection.execute(query.limit(limit))]


async def kernels_of(connection: AsyncConnection, job_id: str, rank_id: str) -> bytes | None:
    query = select(job_ranks.c.kernels).where(job_ranks.c.job_id == job_id, job_ranks.c.id == rank_id)
    return (await connection.execute(query)).scalar()


async def add_facets(connection: AsyncConnection, job: JobRow, facets: Collection[str]) -> None:
    rows = (
        {"namespace": job.namespace, "facet": facet, "started_at": job.started_at, "job_id": job.id}
        for facet in facets
    )
    await insert_rows(connection, job_facets, rows, skip_existing=True)


async def remove_facet(connection: AsyncConnection, job: JobRow, facet: str) -> None:
    c = job_facets.c
    await connection.execute(
        delete(job_facets).where(
            c.namespace == job.namespace, c.facet == facet, c.started_at == job.started_at, c.job_id == job.id
        )
    )


async def positions(
    connection: AsyncConnection,
    namespace_name: str,
    facet: str,
    *,
    since: datetime | None,
    before: Position | None,
    limit: int,
) -> list[Position]:
    """Return the positions of the jobs that have a facet, newest first."""
    c = job_facets.c
    query = select(c.started_at, c.job_id).where(c.namespace == namespace_name, c.facet == facet)
    if since:
        query = query.where(c.started_at >= since)
    if before:
        query = query.where(tuple_(c.started_at, c.job_id) < before)
    rows = await connection.execute(query.order_by(c.started_at.desc(), c.job_id.desc()).limit(limit))
    return [Position._make(row) for row in rows]


async def with_facets(
    connection: AsyncConnection, job_ids: Sequence[str], facets: Iterable[str]
) -> list[JobRow]:
    """Return those of the jobs that have all of the facets, newest first."""
    c = job_facets.c
    of_job = select(c.job_id).where(
        c.namespace == jobs.c.namespace, c.started_at == jobs.c.started_at, c.job_id == jobs.c.id
    )
    query = select(jobs).where(
        one_of(connection, jobs.c.id, job_ids),
        *(has_rows(of_job.where(c.facet == facet)) for facet in facets),
    )
    # Sorting in SQL would tempt the database to read the whole index on the start time.
    rows = [JobRow._make(row) for row in await connection.execute(query)]
    return sorted(rows, key=lambda job: (job.started_at, job.id), reverse=True)


async def add_to_totals(connection: AsyncConnection, job: JobRow, *, new_jobs: int, new_bytes: int) -> None:
    await increment_rows(connection, job_totals, {(job.reporter, job.namespace): (new_jobs, new_bytes)})


async def bytes_of(connection: AsyncConnection, reporter: str) -> int:
    total = cast(func.coalesce(func.sum(job_totals.c.bytes), 0), BigInteger)
    return (await connection.execute(select(total).where(job_totals.c.reporter == reporter))).scalar_one()


async def largest_namespace_of(connection: AsyncConnection, reporter: str) -> str | None:
    c = job_totals.c
    query = select(c.namespace).where(c.reporter == reporter).order_by(c.bytes.desc()).limit(1)
    return (await connection.execute(query)).scalar()


async def busiest_reporter_in(connection: AsyncConnection, namespace_name: str) -> str | None:
    c = job_totals.c
    query = select(c.reporter).where(c.namespace == namespace_name).order_by(c.jobs.desc()).limit(1)
    return (await connection.execute(query)).scalar()


async def counts_by_namespace(connection: AsyncConnection, *, over: int) -> dict[str, int]:
    c = job_totals.c
    query = select(c.namespace, func.sum(c.jobs)).group_by(c.namespace).having(func.sum(c.jobs) > over)
    return {namespace_name: int(count) for namespace_name, count in await connection.execute(query)}


async def delete_oldest(
    connection: AsyncConnection, reporter: str, namespace_name: str, limit: int, *, keep: str = ""
) -> int:
    c = jobs.c
    query = select(c.id).where(c.reporter == reporter, c.namespace == namespace_name, c.id != keep)
    return await _delete(connection, query.order_by(c.started_at).limit(limit))


async def delete_expired(connection: AsyncConnection, before: datetime, limit: int) -> int:
    c = jobs.c
    query = select(c.id).where(c.started_at < before, c.updated_at < before)
    return await _delete(connection, query.order_by(c.started_at).limit(limit))


async def _delete(connection: AsyncConnection, ids: Select[Any]) -> int:
    # Locked jobs are skipped, so that this can neither wait nor deadlock.
    query = ids.add_columns(jobs.c.reporter, jobs.c.namespace, jobs.c.bytes).with_for_update(skip_locked=True)
    rows = (await connection.execute(query)).all()
    if not rows:
        return 0
    for column in (job_facets.c.job_id, job_ranks.c.job_id, jobs.c.id):
        await connection.execute(
            delete(column.table).where(one_of(connection, column, [row.id for row in rows]))
        )
    changes = defaultdict[tuple[str, str], list[int]](lambda: [0, 0])
    for _, reporter, namespace_name, size in rows:
        changes[reporter, namespace_name][0] -= 1
        changes[reporter, namespace_name][1] -= size
    await increment_rows(connection, job_totals, changes)
    changed: ColumnElement[bool] = tuple_(job_totals.c.reporter, job_totals.c.namespace).in_(list(changes))
    await connection.execute(delete(job_totals).where(changed, job_totals.c.jobs == 0))
    return len(rows)
