"""Queries that count and stream the entries of an export."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, case, exists, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import Entry
from tunecache.core.namespaces import Namespace
from tunecache.store import sizes
from tunecache.store.bulk import one_of
from tunecache.store.database import SCAN_SECONDS, deadline
from tunecache.store.queries import filters
from tunecache.store.queries.entries import COLUMNS, from_row
from tunecache.store.tables import entries, toolchain_keys

_BATCH_ROWS = 500


class ExportGroup(NamedTuple):
    """A count of entries that share the properties that decide whether an export format can hold them."""

    kind: str
    version: str | None  # This is None for entries known only by digest.
    has_text: bool
    has_binary: bool
    entries: int
    largest_bytes: int


@dataclass(frozen=True, slots=True)
class Selection:
    """The entries of one export, and the view of the database that they are read from."""

    connection: AsyncConnection
    condition: ColumnElement[bool]
    as_of: int | None
    groups: list[ExportGroup]

    async def stream(self, query: Select[*tuple[Any, ...]]) -> AsyncGenerator[Sequence[Any]]:
        """Yield the query's rows for the selected entries in batches, with a timeout on each fetch."""
        # A batch must fit even if each of its entries is as large as the largest.
        largest = max((int(group.largest_bytes) for group in self.groups), default=0)
        batch_rows = max(1, min(_BATCH_ROWS, sizes.BATCH_BYTES // (largest or 1)))
        async with deadline(self.connection, SCAN_SECONDS):
            result = await self.connection.stream(query.where(self.condition))
        try:
            while True:
                async with deadline(self.connection, SCAN_SECONDS):
                    rows = await result.fetchmany(batch_rows)
                if not rows:
                    return
                yield rows
        finally:
            await result.close()


async def select_entries(
    connection: AsyncConnection, condition: ColumnElement[bool], as_of: int | None, *, with_conflicts: bool
) -> Selection:
    """Group the matching entries. With `with_conflicts`, an entry's size includes its conflicts."""
    c = entries.c
    version = case((filters.has_key(as_of), c.version))
    size = sizes.entry_bytes(connection, with_conflicts=with_conflicts).label("size")
    rows = select(c.kind, version, c.result_text.is_not(None), c.result_binary.is_not(None), size)
    *properties, row_size = rows.where(condition).subquery().c
    query = select(*properties, func.count(), func.max(row_size)).group_by(*properties)
    groups = [ExportGroup._make(row) for row in await connection.execute(query)]
    return Selection(connection, condition, as_of, groups)


async def knows_toolchain(
    connection: AsyncConnection, namespace: Namespace | None, toolchain: str | None
) -> bool:
    """Return whether any key in the namespace is tagged with `toolchain`."""
    if not (namespace and toolchain):
        return False
    used = exists().where(
        toolchain_keys.c.namespace_id == namespace.id, toolchain_keys.c.toolchain == toolchain
    )
    return (await connection.execute(select(used))).scalar_one()


async def used_by(
    connection: AsyncConnection, namespace: Namespace, toolchain: str, digests: Sequence[str]
) -> Sequence[str]:
    """Return those of `digests` that are tagged with `toolchain`."""
    c = toolchain_keys.c
    query = select(c.digest).where(
        c.namespace_id == namespace.id, c.toolchain == toolchain, one_of(connection, c.digest, digests)
    )
    return (await connection.execute(query)).scalars().all()


async def toolchains_of(
    connection: AsyncConnection, namespace: Namespace, digests: Sequence[str], as_of: int | None
) -> dict[str, list[str]]:
    """Return the sorted toolchain tags of each digest that has any."""
    c = toolchain_keys.c
    # Adding 0 makes the database use the index on the digest.
    query = select(c.toolchain, c.digest).where(
        one_of(connection, c.digest, digests), c.namespace_id + 0 == namespace.id
    )
    if as_of is not None:
        query = query.where(c.sequence + 0 <= as_of)
    tags = defaultdict(list)
    for toolchain, digest in sorted(map(tuple, await connection.execute(query))):
        tags[digest].append(toolchain)
    return dict(tags)


async def whole_entries(selection: Selection) -> AsyncGenerator[dict[int, Entry]]:
    """Stream entries by sequence number, oldest first, without the keys that were supplied after `as_of`."""
    query = select(entries.c.sequence, filters.has_key(selection.as_of), *COLUMNS)
    async with aclosing(selection.stream(query.order_by(entries.c.sequence))) as batches:
        async for rows in batches:
            yield {row[0]: from_row(row) if row[1] else replace(from_row(row), key=None) for row in rows}


def of_every_kind(selection: Selection) -> AsyncGenerator[Sequence[Any]]:
    """Stream entries, oldest first.

    A row is (digest, has key, kind, device, hlo, version, text result, binary result if there is no text).
    """
    c = entries.c
    key = (c.digest, filters.has_key(selection.as_of), c.kind, c.device, c.hlo, c.version)
    query = select(*key, c.result_text, case((c.result_text.is_(None), c.result_binary)))
    return selection.stream(query.order_by(c.sequence))
