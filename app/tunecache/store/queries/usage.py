"""Queries on the reports of how much of the cache a job used."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import func, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.store.bulk import insert_rows
from tunecache.store.tables import usage_reports


class UsageReport(NamedTuple):
    """A job's report of how many entries it reused and tuned."""

    namespace: str
    id: str
    warm: bool
    hits_known: bool
    counts: Sequence[Mapping[str, Any]]  # Each item has `kind`, `device`, `version`, `hits` and `misses`.
    missed: Sequence[Mapping[str, Any] | str] | None  # Each item is a key's fields, or a digest.
    reporter: str
    labels: Mapping[str, str]
    created_at: datetime
    began_at: datetime | None


_MAX_SCANNED = 100_000
_UNCOUNTED = usage_reports.c.counted_at.is_(None)


async def insert_once(connection: AsyncConnection, report: UsageReport, size: int) -> None:
    await insert_rows(connection, usage_reports, [{**report._asdict(), "bytes": size}], skip_existing=True)


async def uncounted_bytes(connection: AsyncConnection, reporter: str) -> int:
    c = usage_reports.c
    query = select(func.sum(c.bytes)).where(_UNCOUNTED, c.reporter == reporter)
    return (await connection.execute(query)).scalar() or 0


async def namespaces_with_uncounted(connection: AsyncConnection) -> Sequence[str]:
    c = usage_reports.c
    # The order makes the database use the index of the uncounted reports.
    oldest = select(c.namespace).where(_UNCOUNTED).order_by(c.created_at).limit(_MAX_SCANNED).subquery()
    return (await connection.execute(select(oldest).distinct())).scalars().all()


async def take_uncounted(
    connection: AsyncConnection, namespace_name: str, max_reports: int, max_bytes: int, now: datetime
) -> tuple[list[UsageReport], bool]:
    """Mark a namespace's oldest reports as counted, and return them, and whether more may be waiting.

    No other transaction gets the same ones.
    """
    c = usage_reports.c
    # A report that the first release stored has no size, so it is taken to be large. The concatenation
    # makes the database use the index of the uncounted reports.
    query = select(c.id, func.coalesce(c.bytes, max_bytes)).where(
        _UNCOUNTED, c.namespace + "" == namespace_name
    )
    query = query.order_by(c.created_at).limit(max_reports).with_for_update(skip_locked=True)
    waiting = (await connection.execute(query)).all()
    ids = []
    size = 0
    for report_id, report_bytes in waiting:
        if size < max_bytes:
            ids.append(report_id)
            size += report_bytes
    taken = (c.namespace == namespace_name) & c.id.in_(ids)
    rows = await connection.execute(select(*(c[name] for name in UsageReport._fields)).where(taken))
    reports = [UsageReport._make(row) for row in rows]
    await connection.execute(
        update(usage_reports).where(taken).values(counted_at=now, counts=[], missed=None, labels={})
    )
    return reports, len(ids) < len(waiting) or len(ids) == max_reports
