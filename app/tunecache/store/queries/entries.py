"""Queries that read entries."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import BigInteger, Column, ColumnElement, and_, func, literal, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import Entry, EntryFilter, Provenance, Result
from tunecache.core.keys import Key, parse_version
from tunecache.core.limits import MIB
from tunecache.core.namespaces import Namespace
from tunecache.core.statistics import KeyDimensions
from tunecache.core.work import current_work
from tunecache.store import sizes, tables
from tunecache.store.bulk import is_postgres, one_of
from tunecache.store.queries import filters, namespaces
from tunecache.store.tables import entries, inventory

_FEW_RESULTS = 8  # So few results cannot be too large, and the simpler query is faster.
_UNPAID_RESULT_BYTES = 16 * MIB

_NAMES = (
    "digest kind device hlo version result_text result_binary writer labels created_at stamped tuning_seconds"
)
COLUMNS: list[Column[Any]] = [entries.c[name] for name in _NAMES.split()]


def from_row(row: Sequence[Any]) -> Entry:
    """Build an entry from a row that ends with `COLUMNS`."""
    digest, kind, device, hlo, version, text, binary, writer, labels, created_at, stamped, seconds = row[
        -len(COLUMNS) :
    ]
    key = None if device is None else Key(device, hlo, parse_version(version), kind)
    provenance = Provenance(writer, labels, created_at, seconds)
    return Entry(digest, kind, key, Result(text, binary), provenance, stamped)


async def find(
    connection: AsyncConnection, namespace_name: str, digests: Sequence[str]
) -> tuple[Namespace, list[Entry]]:
    """Return the namespace and its valid entries with these digests."""
    namespace, rows = await _with_namespace(connection, namespace_name, digests, COLUMNS)
    return namespace, [from_row(row) for row in rows]


async def find_results(
    connection: AsyncConnection, namespace_name: str, digests: Sequence[str]
) -> tuple[Namespace, dict[str, tuple[KeyDimensions, str | bytes, float | None]]]:
    """Like `find`, but read only each entry's statistics group, result and tuning time."""
    c = entries.c
    columns: list[ColumnElement[Any]] = [c.digest, c.kind, c.device, c.version, c.tuning_seconds]
    if len(digests) <= _FEW_RESULTS:
        namespace, rows = await _with_namespace(
            connection, namespace_name, digests, [*columns, c.result_text, c.result_binary]
        )
    else:
        namespace, rows = await _with_paid_results(connection, namespace_name, digests, columns)
    return namespace, {
        digest: (KeyDimensions(kind, device or "", version or ""), Result(text, binary).value, seconds)
        for *_, digest, kind, device, version, seconds, text, binary in rows
    }


async def _with_paid_results(
    connection: AsyncConnection,
    namespace_name: str,
    digests: Sequence[str],
    columns: Sequence[ColumnElement[Any]],
) -> tuple[Namespace, list[Sequence[Any]]]:
    """Read `columns` and the results. Unless the results are small, they are read once they are paid for."""
    paid = 0
    while True:
        allowed = max(paid, _UNPAID_RESULT_BYTES)
        total, *results = sizes.results_within(is_postgres(connection), literal(allowed, BigInteger))
        selected = [total, *columns, *results]
        namespace, rows = await _with_namespace(connection, namespace_name, digests, selected)
        size = int(rows[0][-len(selected)]) if rows else 0
        current_work.get().hold(2 * max(size - paid, 0))  # The results are copied into the response.
        if size <= allowed:
            return namespace, rows
        paid = size


async def _with_namespace(
    connection: AsyncConnection,
    namespace_name: str,
    digests: Sequence[str],
    columns: Sequence[ColumnElement[Any]],
) -> tuple[Namespace, list[Sequence[Any]]]:
    """Read the rows and the namespace in one statement, so that the rows belong to the returned epoch."""
    join_condition = and_(
        entries.c.generation == tables.namespaces.c.generation,
        entries.c.invalidated_at.is_(None),
        one_of(connection, entries.c.digest, digests),
    )
    query = select(*namespaces.COLUMNS, *columns).select_from(
        tables.namespaces.outerjoin(entries, join_condition)
    )
    rows = (await connection.execute(query.where(tables.namespaces.c.name == namespace_name))).all()
    position = len(namespaces.COLUMNS) + [column is entries.c.digest for column in columns].index(True)
    return namespaces.from_row(rows[0]), [row for row in rows if row[position] is not None]


async def by_sequence(
    connection: AsyncConnection, namespace: Namespace, sequences: Sequence[int]
) -> dict[int, Entry]:
    """Return the entries with these sequence numbers, valid or not, oldest first."""
    if not sequences:
        return {}
    query = select(entries.c.sequence, *COLUMNS).where(filters.at_sequences(connection, namespace, sequences))
    return {row[0]: from_row(row) for row in await connection.execute(query.order_by(entries.c.sequence))}


async def sequences_matching(
    connection: AsyncConnection, namespace: Namespace, entry_filter: EntryFilter
) -> list[int]:
    """Return the sequence numbers of the valid entries that match."""
    return await _sequences(connection, filters.valid(connection, namespace, entry_filter))


async def sequences_stamped(connection: AsyncConnection, namespace: Namespace) -> list[int]:
    """Return the sequence numbers of the valid entries that were given the namespace's current version."""
    current_version = EntryFilter(version=str(namespace.version))
    return await _sequences(
        connection, filters.valid(connection, namespace, current_version), entries.c.stamped
    )


async def sequences_left_in(connection: AsyncConnection, namespace: Namespace, span: range) -> list[int]:
    """Return the sequence numbers in `span` of the entries that nothing but a bump has removed."""
    c = entries.c
    in_span = c.sequence.between(span.start, span.stop - 1)
    return await _sequences(connection, c.namespace_id == namespace.id, in_span, c.invalidated_at.is_(None))


async def sequences_invalidated_at(
    connection: AsyncConnection, namespace: Namespace, time: datetime
) -> list[int]:
    """Return the sequence numbers of the entries that the invalidation at this time removed."""
    return await _sequences(connection, filters.of_namespace(namespace), entries.c.invalidated_at == time)


async def _sequences(connection: AsyncConnection, *conditions: ColumnElement[bool]) -> list[int]:
    # Sorting in SQL would tempt the database to read the whole namespace in the order of its primary key.
    return sorted((await connection.execute(select(entries.c.sequence).where(*conditions))).scalars())


async def count(
    connection: AsyncConnection, namespace: Namespace, entry_filter: EntryFilter
) -> tuple[int, int]:
    """Count the valid entries that match. Return (entries with a key, entries known only by digest)."""
    query = select(func.count(), func.count(entries.c.device))
    total, keyed = (
        await connection.execute(query.where(filters.valid(connection, namespace, entry_filter)))
    ).one()
    return keyed, total - keyed


async def counts_by_group(connection: AsyncConnection, namespace: Namespace) -> dict[KeyDimensions, int]:
    c = inventory.c
    query = select(c.kind, c.device, c.version, c.entries).where(
        c.generation == namespace.generation, c.entries > 0
    )
    return {KeyDimensions(*row[:3]): row[3] for row in await connection.execute(query)}


async def totals(connection: AsyncConnection, namespace_names: Sequence[str]) -> dict[str, int]:
    """Count the valid entries of each namespace. An empty namespace may be missing from the result."""
    owner = tables.namespaces.c
    query = select(owner.name, func.sum(inventory.c.entries)).where(
        inventory.c.generation == owner.generation, one_of(connection, owner.name, namespace_names)
    )
    return {
        namespace_name: int(total)
        for namespace_name, total in await connection.execute(query.group_by(owner.name))
    }


async def last_with_digest(
    connection: AsyncConnection, namespace: Namespace, digest: str
) -> tuple[int, datetime | None, Entry] | None:
    """Return the sequence number, time of invalidation and content of a key's last entry, valid or not."""
    c = entries.c
    query = select(c.sequence, c.invalidated_at, *COLUMNS).where(
        c.digest == digest, filters.of_namespace(namespace)
    )
    rows = [
        row
        for condition in filters.digest_index_conditions()
        for row in await connection.execute(query.where(condition).order_by(c.created_at.desc()).limit(1))
    ]
    last = max(rows, key=lambda row: row.sequence, default=None)
    return (last.sequence, last.invalidated_at, from_row(last)) if last else None
