"""Queries on what was written or removed between two sequence numbers."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, case, or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import EntryFilter, Result
from tunecache.core.keys import Key, parse_version
from tunecache.core.namespaces import Namespace
from tunecache.store import sizes
from tunecache.store.bulk import is_postgres, one_of
from tunecache.store.queries import filters
from tunecache.store.tables import entries, toolchain_keys


class ChangeRow(NamedTuple):
    """The parts of an entry that a client needs in order to update its local cache."""

    sequence: int
    preferred: bool  # This is true if the client's toolchain is known to use the key.
    digest: str
    kind: str
    result: Result
    key: Key | None = None  # A key can be most of its row, so it is only read for the kinds that need it.
    tuning_seconds: float | None = None


class RemovalRow(NamedTuple):
    """An entry that a client must drop from its local cache."""

    sequence: int  # This is the sequence number of the removal, and not that of the entry.
    digest: str
    kind: str
    key: Key | None


async def written(
    connection: AsyncConnection,
    namespace: Namespace,
    entry_filter: EntryFilter,
    span: range,
    *,
    toolchain: str | None,
    kinds: Collection[str],
    kinds_with_key: Collection[str],
    limit: int,
) -> tuple[list[ChangeRow], bool]:
    """Return the first valid entries of `kinds` in `span`, oldest first, and whether the page is full."""
    in_span = entries.c.sequence.between(span.start, span.stop - 1) & entries.c.kind.in_(kinds)
    condition = filters.valid(connection, namespace, entry_filter) & in_span
    query = _query(condition, toolchain, entry_filter.as_of, kinds_with_key).limit(limit)
    size = sizes.bytes_of(is_postgres(connection), entries.c.result_text, entries.c.result_binary)
    rows, was_cut = await sizes.leading_rows(connection, query, size)
    return _from_rows(rows), was_cut or len(rows) == limit


async def newly_preferred(
    connection: AsyncConnection,
    namespace: Namespace,
    entry_filter: EntryFilter,
    span: range,
    *,
    toolchain: str,
    kinds_with_key: Collection[str],
) -> list[ChangeRow]:
    """Return the entries written before `span` that were tagged with `toolchain` during it."""
    query = select(toolchain_keys.c.digest).where(
        toolchain_keys.c.sequence.between(span.start, span.stop - 1),
        toolchain_keys.c.namespace_id == namespace.id,
        toolchain_keys.c.toolchain == toolchain,
    )
    digests = (await connection.execute(query)).scalars().all()
    if not digests:
        return []
    tagged = filters.valid(connection, namespace, replace(entry_filter, digests=digests))
    condition = tagged & (entries.c.sequence < span.start)
    return _from_rows(
        await connection.execute(_query(condition, toolchain, entry_filter.as_of, kinds_with_key))
    )


async def removed(
    connection: AsyncConnection,
    namespace: Namespace,
    entry_filter: EntryFilter,
    span: range,
    *,
    written_by: int,
    kinds: Collection[str],
    kinds_with_key: Collection[str],
    limit: int,
) -> list[RemovalRow]:
    """Return the removals in `span`, oldest first, of entries up to the sequence number `written_by`."""
    c = entries.c
    hlo = case((c.kind.in_(kinds_with_key), c.hlo))
    query = select(c.removal_sequence, c.digest, c.kind, c.device, hlo, c.version).where(
        filters.removed_after(namespace, span.start - 1),
        c.removal_sequence < span.stop,
        c.sequence <= written_by,
        c.kind.in_(kinds),
        # An entry that got its key later may have been fetched while it still matched any device.
        or_(filters.matching(connection, namespace, entry_filter), c.key_sequence.is_not(None)),
    )
    rows = await connection.execute(query.order_by(c.removal_sequence).limit(limit))
    return [
        RemovalRow(sequence, digest, kind, hlo and Key(device, hlo, parse_version(version), kind))
        for sequence, digest, kind, device, hlo, version in rows
    ]


async def any_removed(
    connection: AsyncConnection,
    namespace: Namespace,
    entry_filter: EntryFilter,
    kinds: Collection[str] | None,
) -> bool:
    """Return whether an entry that matched at the filter's `as_of` has been removed since."""
    c = entries.c
    query = select(c.removal_sequence).where(
        filters.removed_after(namespace, entry_filter.as_of or 0),
        filters.matching(connection, namespace, entry_filter),
    )
    if kinds is not None:
        query = query.where(c.kind.in_(kinds))
    return (await connection.execute(query.order_by(c.removal_sequence).limit(1))).first() is not None


async def variants_of(
    connection: AsyncConnection,
    namespace: Namespace,
    entry_filter: EntryFilter,
    keys: Collection[Key],
    *,
    written_by: int,
    toolchain: str | None,
) -> list[ChangeRow]:
    """Return the valid entries that differ from one of `keys` at most in their version."""
    if not keys:
        return []
    c = entries.c
    targets = {(key.kind, key.device, key.hlo) for key in keys}
    condition = (
        one_of(connection, c.hlo, list({key.hlo for key in keys}))
        # Adding 0 makes the database use the index on the hlo.
        & (c.generation + 0 == namespace.generation)
        & c.invalidated_at.is_(None)
        & (c.sequence <= written_by)
        & filters.matching(connection, namespace, entry_filter)
    )
    kinds = {key.kind for key in keys}
    rows = _from_rows(await connection.execute(_query(condition, toolchain, entry_filter.as_of, kinds)))
    return [row for row in rows if row.key and (row.kind, row.key.device, row.key.hlo) in targets]


def _query(
    condition: ColumnElement[bool], toolchain: str | None, as_of: int | None, kinds_with_key: Collection[str]
) -> Select[Any]:
    c = entries.c
    key_columns = (c.device, case((c.kind.in_(kinds_with_key), c.hlo)), c.version)
    query = select(
        c.sequence, filters.used_by(toolchain, as_of), c.digest, c.kind, c.result_text, c.result_binary
    ).add_columns(*key_columns, c.tuning_seconds)
    return query.where(condition).order_by(c.sequence)


def _from_rows(rows: Iterable[Sequence[Any]]) -> list[ChangeRow]:
    changes = []
    for sequence, preferred, digest, kind, text, binary, device, hlo, version, seconds in rows:
        key = None if hlo is None else Key(device, hlo, parse_version(version), kind)
        changes.append(ChangeRow(sequence, preferred, digest, kind, Result(text, binary), key, seconds))
    return changes
