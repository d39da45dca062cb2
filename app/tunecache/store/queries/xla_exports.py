"""Queries that count and stream entries in the shapes that XLA's export formats need."""

from collections.abc import AsyncGenerator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Select, and_, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.store.queries import filters
from tunecache.store.queries.exports import stream
from tunecache.store.tables import entries

# The fields are device, hlo, version and the result in one encoding. Building a whole `Entry` would take
# longer than exporting it.
KeyAndResult = tuple[str, str, str, Any]


def of_kind(condition: ColumnElement[bool], kind: str, *, as_text: bool) -> ColumnElement[bool]:
    """Narrow `condition` to the entries of `kind` whose result exists in the requested encoding."""
    return and_(condition, entries.c.kind == kind, _result_column(as_text).is_not(None))


async def count_fingerprint_targets(connection: AsyncConnection, condition: ColumnElement[bool]) -> int:
    """Count the distinct (device, hlo) pairs. XLA calls such a pair a target, and stores one file for it."""
    targets = select(entries.c.device, entries.c.hlo).where(condition).distinct().subquery()
    return (await connection.execute(select(func.count()).select_from(targets))).scalar_one()


def classic_directory_rows(
    connection: AsyncConnection, condition: ColumnElement[bool], batch_rows: int
) -> AsyncGenerator[Sequence[tuple[str, str]]]:
    """Stream (digest, result), oldest first. A classic directory needs no keys, which are most of a row."""
    query = select(entries.c.digest, entries.c.result_text).where(condition)
    return stream(connection, query.order_by(entries.c.sequence), batch_rows)


def classic_file_rows(
    connection: AsyncConnection, condition: ColumnElement[bool], batch_rows: int, *, as_text: bool
) -> AsyncGenerator[Sequence[KeyAndResult]]:
    """Stream keys and results, oldest first."""
    return stream(connection, _keys_and_results(condition, as_text).order_by(entries.c.sequence), batch_rows)


def fingerprint_rows(
    connection: AsyncConnection,
    condition: ColumnElement[bool],
    toolchain: str | None,
    as_of: int | None,
    batch_rows: int,
    *,
    as_text: bool,
) -> AsyncGenerator[Sequence[KeyAndResult]]:
    """Stream the variants of each target together: first those that `toolchain` uses, then newest first."""
    preferred = [filters.used_by(toolchain, as_of).desc()] if toolchain else []
    order = (entries.c.device, entries.c.hlo, *preferred, entries.c.sequence.desc())
    return stream(connection, _keys_and_results(condition, as_text).order_by(*order), batch_rows)


def _result_column(as_text: bool) -> ColumnElement[Any]:
    return entries.c.result_text if as_text else entries.c.result_binary


def _keys_and_results(condition: ColumnElement[bool], as_text: bool) -> Select[Any]:
    return select(entries.c.device, entries.c.hlo, entries.c.version, _result_column(as_text)).where(
        condition
    )
