"""Queries that count and stream the entries of an export."""

from collections.abc import AsyncGenerator
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, and_, case, exists, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import Entry
from tunecache.core.namespaces import Namespace
from tunecache.store import selections
from tunecache.store.database import SCAN_SECONDS, deadline
from tunecache.store.entries import COLUMNS, from_row
from tunecache.store.tables import entries, toolchain_keys

_ROWS_AT_ONCE = 500


class Group(NamedTuple):
    kind: str
    version: str | None  # None for entries known by digest alone
    has_text: bool
    has_binary: bool
    entries: int


async def census(connection: AsyncConnection, chosen: ColumnElement[bool], as_of: int | None) -> list[Group]:
    c = entries.c
    version = case((selections.has_key(as_of), c.version))
    each = (
        select(c.kind, version, c.result_text.is_not(None), c.result_binary.is_not(None))
        .where(chosen)
        .subquery()
    )
    return [
        Group._make(row) for row in await connection.execute(select(*each.c, func.count()).group_by(*each.c))
    ]


def of_kind(chosen: ColumnElement[bool], kind: str, *, as_text: bool) -> ColumnElement[bool]:
    result = entries.c.result_text if as_text else entries.c.result_binary
    return and_(chosen, entries.c.kind == kind, result.is_not(None))


async def count_targets(connection: AsyncConnection, chosen: ColumnElement[bool]) -> int:
    """How many entries would remain if each (device, hlo) kept one version."""
    targets = select(entries.c.device, entries.c.hlo).where(chosen).distinct().subquery()
    return (await connection.execute(select(func.count()).select_from(targets))).scalar_one()


async def knows_toolchain(connection: AsyncConnection, namespace: Namespace, toolchain: str) -> bool:
    used = exists().where(
        toolchain_keys.c.namespace_id == namespace.id, toolchain_keys.c.toolchain == toolchain
    )
    return (await connection.execute(select(used))).scalar_one()


def oldest_first(connection: AsyncConnection, chosen: ColumnElement[bool]) -> AsyncGenerator[list[Entry]]:
    return _stream(connection, chosen, entries.c.sequence)


def by_target(
    connection: AsyncConnection, chosen: ColumnElement[bool], toolchain: str | None, as_of: int | None
) -> AsyncGenerator[list[Entry]]:
    """The versions of each (device, hlo) together: those that `toolchain` uses, then the newest."""
    preferred = [selections.used_by(toolchain, as_of).desc()] if toolchain else []
    return _stream(connection, chosen, entries.c.device, entries.c.hlo, *preferred, entries.c.sequence.desc())


async def _stream(
    connection: AsyncConnection, chosen: ColumnElement[bool], *order: ColumnElement[Any]
) -> AsyncGenerator[list[Entry]]:
    async with deadline(connection, SCAN_SECONDS):
        result = await connection.stream(select(*COLUMNS).where(chosen).order_by(*order))
    try:
        while True:
            async with deadline(connection, SCAN_SECONDS):
                rows = await result.fetchmany(_ROWS_AT_ONCE)
            if not rows:
                return
            yield [from_row(row) for row in rows]
    finally:
        await result.close()
