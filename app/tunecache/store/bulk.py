"""Bulk statements that work on both Postgres and SQLite.

A list is sent as one parameter, however long it is.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Any

from sqlalchemy import (
    JSON,
    Column,
    ColumnElement,
    Executable,
    Select,
    Table,
    any_,
    bindparam,
    delete,
    func,
    select,
    tuple_,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.asyncio import AsyncConnection

_INSERT_BATCH_ROWS = 1000  # Encoding a larger batch would block the event loop, and so every lookup.
_DELETE_BATCH_ROWS = 10_000


def is_postgres(connection: AsyncConnection) -> bool:
    return connection.dialect.name == "postgresql"


def one_of(connection: AsyncConnection, column: Column[Any], values: Sequence[Any]) -> ColumnElement[bool]:
    """Build the condition `column IN values`."""
    return _in_list(is_postgres(connection), column, None, list(values))


def one_of_parameter(postgres: bool, column: Column[Any], name: str) -> ColumnElement[bool]:
    """Like `one_of`, but the list is a named parameter, so that the statement can be built once."""
    return _in_list(postgres, column, name, [])


def _in_list(postgres: bool, column: Column[Any], name: str | None, values: list[Any]) -> ColumnElement[bool]:
    if postgres:
        return column == any_(_array(column, name, values))
    return column.in_(select(func.json_each(bindparam(name, values, type_=JSON)).table_valued("value")))


def has_rows(query: Select[Any]) -> ColumnElement[bool]:
    """Like EXISTS, but evaluated once for each outer row.

    Postgres may turn a real EXISTS into a join that scans the table.
    """
    return query.limit(1).scalar_subquery().is_not(None)


async def insert_rows(
    connection: AsyncConnection,
    table: Table,
    rows: Iterable[Mapping[str, Any]],
    *,
    skip_existing: bool = False,
) -> None:
    remaining = iter(rows)
    while batch := list(islice(remaining, _INSERT_BATCH_ROWS)):
        statement, parameters = insert_statement(connection, table, batch)
        await connection.execute(
            statement.on_conflict_do_nothing() if skip_existing else statement, parameters
        )


def insert_statement(
    connection: AsyncConnection, table: Table, rows: Sequence[Mapping[str, Any]]
) -> tuple[postgresql.Insert | sqlite.Insert, Sequence[Mapping[str, Any]]]:
    """Return a statement that inserts `rows` in order, and the parameters to execute it with."""
    if not is_postgres(connection):
        return _insert_row_by_row(table), rows
    return _insert_from_arrays(table, tuple(rows[0])), [as_arrays(rows)]


# The statements are cached, because building one takes longer than a small insert.
@cache
def _insert_row_by_row(table: Table) -> sqlite.Insert:
    return sqlite.insert(table)


@cache
def _insert_from_arrays(table: Table, names: tuple[str, ...]) -> postgresql.Insert:
    return postgresql.insert(table).from_select(names, unnested(table, names))


def unnested(table: Table, names: Iterable[str]) -> Select[Any]:
    """Select these columns of `table` from the array parameters that `as_arrays` builds (Postgres only)."""
    return select(*(func.unnest(_array(table.c[name], f"all_{name}", [])).label(name) for name in names))


def as_arrays(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    return {f"all_{name}": [row[name] for row in rows] for name in rows[0]}


async def increment_rows(
    connection: AsyncConnection, table: Table, rows: Mapping[Any, Sequence[int]]
) -> None:
    """Add to the counter columns of each row, creating the row if it is missing.

    `rows` maps a primary key to the increments of the remaining columns.
    """
    names = table.c.keys()
    keys = iter(sorted(rows))  # Overlapping transactions must lock rows in the same order.
    while batch := list(islice(keys, _INSERT_BATCH_ROWS)):
        values = [dict(zip(names, (*key, *rows[key]), strict=True)) for key in batch]
        statement, parameters = insert_statement(connection, table, values)
        await connection.execute(_increment_on_conflict(statement, table), parameters)


@cache
def _increment_on_conflict(statement: postgresql.Insert | sqlite.Insert, table: Table) -> Executable:
    sums = {c.name: c + statement.excluded[c.name] for c in table.c if not c.primary_key}
    return statement.on_conflict_do_update(index_elements=table.primary_key.columns, set_=sums)


async def delete_batch(connection: AsyncConnection, table: Table, *where: ColumnElement[bool]) -> bool:
    """Delete a bounded batch of rows, and return whether more may remain.

    Locked rows are skipped, so that the statement can neither wait nor deadlock.
    """
    key = table.primary_key.columns
    batch = select(*key).where(*where).limit(_DELETE_BATCH_ROWS).with_for_update(skip_locked=True)
    result = await connection.execute(delete(table).where(tuple_(*key).in_(batch)))
    return result.rowcount == _DELETE_BATCH_ROWS


def _array(column: Column[Any], name: str | None, values: list[Any]) -> ColumnElement[Any]:
    return bindparam(name, values, type_=postgresql.ARRAY(column.type, dimensions=1))
