"""Set-based statements for both databases. A list travels as one parameter, however long it is."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Column, ColumnElement, Table, any_, bindparam, func, select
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
    if not rows:
        return
    if not is_postgres(connection):
        each = sqlite.insert(table)
        await connection.execute(each.on_conflict_do_nothing() if skip_existing else each, rows)
        return
    names = list(rows[0])
    arrays = [func.unnest(_array(table.c[name], [row[name] for row in rows])) for name in names]
    whole = postgresql.insert(table).from_select(names, select(*arrays))
    await connection.execute(whole.on_conflict_do_nothing() if skip_existing else whole)


def _array(column: Column[Any], values: Sequence[Any]) -> ColumnElement[Any]:
    return bindparam(None, list(values), type_=postgresql.ARRAY(column.type, dimensions=1))
