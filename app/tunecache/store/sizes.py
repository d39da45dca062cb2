"""Bounds what a query returns by bytes, since one row may hold megabytes.

Postgres knows the length of a large value without reading it, so these cost little.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

from sqlalchemy import ColumnElement, Select, case, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.limits import MIB
from tunecache.core.work import current_work
from tunecache.store.bulk import is_postgres
from tunecache.store.tables import conflicts, entries

BATCH_BYTES = MIB


def bytes_of(postgres: bool, *columns: ColumnElement[Any]) -> ColumnElement[int]:
    """Add up the lengths of text or binary columns. SQLite counts characters, which is close enough."""
    length = func.octet_length if postgres else func.length
    return reduce(add, (func.coalesce(length(column), 0) for column in columns))


def entry_bytes(connection: AsyncConnection, *, with_conflicts: bool = False) -> ColumnElement[int]:
    postgres = is_postgres(connection)
    size = bytes_of(postgres, entries.c.hlo, entries.c.result_text, entries.c.result_binary)
    if not with_conflicts:
        return size
    c = conflicts.c
    of_conflicts = select(
        func.coalesce(func.sum(bytes_of(postgres, c.result_text, c.result_binary)), 0)
    ).where(c.namespace_id == entries.c.namespace_id, c.entry_sequence == entries.c.sequence)
    return size + of_conflicts.scalar_subquery()


def results_within(postgres: bool, allowed_bytes: ColumnElement[int]) -> list[ColumnElement[Any]]:
    """Select the total size of all the rows' results, and the two result columns.

    The results are null if the total is over `allowed_bytes`.
    """
    columns = (entries.c.result_text, entries.c.result_binary)
    total = func.sum(bytes_of(postgres, *columns)).over()
    return [total, *(case((total <= allowed_bytes, column)) for column in columns)]


async def leading_rows(
    connection: AsyncConnection, page: Select[Any], size: ColumnElement[int], *, descending: bool = False
) -> tuple[list[Sequence[Any]], bool]:
    """Return as many rows of `page` as fit in a batch, but at least one, and whether any were left out.

    `page` must be ordered by its first column. The rows are charged to the caller's memory.
    """
    *columns, row_bytes = page.add_columns(size).subquery().c
    running = func.sum(row_bytes).over(order_by=columns[0].desc() if descending else columns[0])
    *columns, row_bytes, so_far, count = (
        select(*columns, row_bytes, running, func.count().over()).subquery().c
    )
    query = select(*columns, so_far, count).where(so_far - row_bytes < BATCH_BYTES)
    rows = (await connection.execute(query.order_by(columns[0].desc() if descending else columns[0]))).all()
    if not rows:
        return [], False
    *_, total_bytes, total_rows = rows[-1]
    current_work.get().hold(int(total_bytes))
    return [row[:-2] for row in rows], len(rows) < total_rows
