"""Set-based statements for both databases. A list travels as one parameter, however long it is."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Column, ColumnElement, Table, any_, bindparam, delete, func, select, tuple_
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.asyncio import AsyncConnection


def is_postgres(connection: AsyncConnection) -> bool:
    return connection.dialect.name == "postgresql"


def one_of(connection: AsyncConnection, column: Column[Any], values: Sequence[Any]) -> ColumnElement[bool]:
    if is_postgres(connection):
        return column == any_(_array(column, values))
    return column.in_(select(func.json_each(json.dumps(list(values))).table_valued("value")))


async def insert_rows(
    connection: AsyncConnection,
    table: Table,
    rows: Sequence[Mapping[str, Any]],
    *,
    skip_existing: bool = False,
) -> None:
    if rows:
        statement, each = inserting(connection, table, rows)
        await connection.execute(statement.on_conflict_do_nothing() if skip_existing else statement, each)


def inserting(
    connection: AsyncConnection, table: Table, rows: Sequence[Mapping[str, Any]]
) -> tuple[postgresql.Insert | sqlite.Insert, Sequence[Mapping[str, Any]] | None]:
    """A statement that inserts `rows` in their order, and the parameters to execute it with."""
    if not is_postgres(connection):
        return sqlite.insert(table), rows
    names = list(rows[0])
    arrays = [func.unnest(_array(table.c[name], [row[name] for row in rows])) for name in names]
    return postgresql.insert(table).from_select(names, select(*arrays)), None


async def delete_some(connection: AsyncConnection, table: Table, *where: ColumnElement[bool]) -> None:
    """Delete a bounded batch, passing over locked rows so that it can neither wait nor deadlock."""
    key = table.primary_key.columns
    batch = select(*key).where(*where).limit(100_000).with_for_update(skip_locked=True)
    await connection.execute(delete(table).where(tuple_(*key).in_(batch)))


def _array(column: Column[Any], values: Sequence[Any]) -> ColumnElement[Any]:
    return bindparam(None, list(values), type_=postgresql.ARRAY(column.type, dimensions=1))
