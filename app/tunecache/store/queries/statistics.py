"""Queries on the stored traffic counters."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Row, cast, func, literal_column, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.statistics import COUNTS, REASONS, TIERS, Counts
from tunecache.store.bulk import increment_rows, insert_rows, insert_statement, one_of
from tunecache.store.tables import request_totals, statistics, statistics_batches, statistics_values

ALL_TIME = 0


class Bucket(NamedTuple):
    """The primary key of a row of the `statistics` table."""

    namespace: str
    seconds: int
    label: str
    start: int
    value: str = ""
    kind: str = ""
    device: str = ""
    version: str = ""


class StatsScope(NamedTuple):
    """The rows of the `statistics` table that a query reads."""

    namespace: str
    seconds: int
    since: int
    until: int
    label: str
    # This lists the allowed values of `value`, `kind`, `device` or `version`.
    parts: Mapping[str, Sequence[str]]


class RequestBucket(NamedTuple):
    """The primary key of a row of the `request_totals` table."""

    route: str
    status: int
    up_to_microseconds: int


async def is_new_batch(connection: AsyncConnection, replica: str, number: int, now: datetime) -> bool:
    """Record the batch's number, and return False if this replica has already saved that batch."""
    row = {"replica": replica, "number": number, "saved_at": now}
    statement, parameters = insert_statement(connection, statistics_batches, [row])
    upsert = statement.on_conflict_do_update(
        index_elements=["replica"], set_=row, where=statistics_batches.c.number < number
    )
    return (
        await connection.execute(upsert.returning(statistics_batches.c.number), parameters)
    ).first() is not None


async def add(connection: AsyncConnection, counts: Mapping[Bucket, Counter[str]]) -> None:
    rows = {bucket: [counters[name] for name in COUNTS] for bucket, counters in counts.items()}
    await increment_rows(connection, statistics, rows)


async def add_requests(
    connection: AsyncConnection, totals: Mapping[tuple[str, int, int], Sequence[int]]
) -> None:
    await increment_rows(connection, request_totals, totals)


async def admitted_values(
    connection: AsyncConnection, day: int, scopes: Collection[str]
) -> defaultdict[str, set[str]]:
    c = statistics_values.c
    query = select(c.scope, c.value).where(c.day == day, one_of(connection, c.scope, list(scopes)))
    values = defaultdict(set)
    for scope, value in await connection.execute(query):
        values[scope].add(value)
    return values


async def values_on_days(connection: AsyncConnection, days: Sequence[int], scope: str) -> Sequence[str]:
    c = statistics_values.c
    query = select(c.value).where(c.day.in_(days), c.scope == scope).distinct()
    return (await connection.execute(query)).scalars().all()


async def namespaces_with_traffic(connection: AsyncConnection) -> Sequence[str]:
    query = select(statistics.c.namespace).where(statistics.c.seconds == ALL_TIME).distinct()
    return (await connection.execute(query)).scalars().all()


async def admit_values(connection: AsyncConnection, values: Collection[tuple[int, str, str]]) -> None:
    # Sorted, so that overlapping batches lock rows in the same order.
    rows = [{"day": day, "scope": scope, "value": value} for day, scope, value in sorted(values)]
    await insert_rows(connection, statistics_values, rows, skip_existing=True)


async def grouped(
    connection: AsyncConnection,
    scope: StatsScope,
    parts: Sequence[str],
    *,
    step: int | None = None,
    limit: int | None = None,
    most_misses_first: bool = False,
) -> dict[tuple[Any, ...], Counts]:
    """Sum the counters by `parts`, and by time step if given. The groups with most lookups come first."""
    c = statistics.c
    group_columns: list[ColumnElement[Any]] = [c[part] for part in parts]
    if step:
        group_columns.append(c.start - c.start % literal_column(str(step)))
    query = select(*group_columns, *_sums()).where(
        c.namespace == scope.namespace,
        c.seconds == scope.seconds,
        c.label == scope.label,
        c.start >= scope.since,
        c.start < scope.until,
        *(c[part].in_(values) for part, values in scope.parts.items()),
    )
    missed = func.sum(sum((c[name] for name in REASONS[1:]), c[REASONS[0]]))
    lookups = missed + func.sum(sum((c[name] for name in TIERS[1:]), c[TIERS[0]]))
    order = [missed.desc(), lookups.desc()] if most_misses_first else [lookups.desc()]
    rows = await connection.execute(
        query.group_by(*group_columns).order_by(*order, *group_columns).limit(limit)
    )
    return {tuple(row[: len(group_columns)]): _counts(row) for row in rows}


async def label_names(
    connection: AsyncConnection, namespace_name: str, day_seconds: int, since: int
) -> list[str]:
    c = statistics.c
    query = select(c.label).where(c.namespace == namespace_name, c.seconds == day_seconds, c.start >= since)
    return list((await connection.execute(query.where(c.label != "").distinct().order_by(c.label))).scalars())


async def all_time(connection: AsyncConnection) -> dict[tuple[str, str], Counts]:
    """Return the all-time counters by (namespace, kind)."""
    c = statistics.c
    query = select(c.namespace, c.kind, *(c[name] for name in COUNTS)).where(c.seconds == ALL_TIME)
    return {(row[0], row[1]): _counts(row) for row in await connection.execute(query)}


async def requests(connection: AsyncConnection) -> dict[RequestBucket, tuple[int, int]]:
    """Return the number of requests in each bucket, and their total microseconds."""
    rows = await connection.execute(select(request_totals))
    return {RequestBucket._make(row[:3]): (row[3], row[4]) for row in rows}


def _sums() -> list[ColumnElement[int]]:
    return [cast(func.coalesce(func.sum(statistics.c[name]), 0), BigInteger) for name in COUNTS]


def _counts(row: Row[Any]) -> Counts:
    return Counts(Counter(dict(zip(COUNTS, row[-len(COUNTS) :], strict=True))))
