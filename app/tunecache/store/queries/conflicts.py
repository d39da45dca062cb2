"""Queries on conflicting results, which were submitted for a key that already had another config."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from sqlalchemy import and_, delete, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import ConflictingResult, EntryFilter, Provenance, Result
from tunecache.core.namespaces import Namespace
from tunecache.store.bulk import has_rows, insert_rows, one_of
from tunecache.store.queries import filters
from tunecache.store.queries.writes import result_columns
from tunecache.store.tables import conflicts, entries

_BATCH_ENTRIES = 500


async def find(
    connection: AsyncConnection, namespace: Namespace, sequences: Sequence[int]
) -> dict[int, list[ConflictingResult]]:
    """Return the conflicting results of the entries with these sequence numbers, oldest first."""
    by_sequence: dict[int, list[ConflictingResult]] = defaultdict(list)
    if sequences:
        query = select(conflicts).where(
            conflicts.c.namespace_id == namespace.id,
            one_of(connection, conflicts.c.entry_sequence, sequences),
        )
        for row in await connection.execute(query.order_by(conflicts.c.position)):
            provenance = Provenance(row.writer, row.labels, row.created_at, row.tuning_seconds)
            by_sequence[row.entry_sequence].append(
                ConflictingResult(Result(row.result_text, row.result_binary), provenance)
            )
    return by_sequence


async def insert(
    connection: AsyncConnection,
    namespace: Namespace,
    new_conflicts: Iterable[tuple[int, int, ConflictingResult]],
) -> None:
    """Store conflicts, each given as (entry's sequence number, position among its conflicts, result)."""
    rows = [
        {
            "namespace_id": namespace.id,
            "entry_sequence": sequence,
            "position": position,
            **result_columns(conflict.result, conflict.provenance),
        }
        for sequence, position, conflict in new_conflicts
    ]
    await insert_rows(connection, conflicts, rows)


async def matching(
    connection: AsyncConnection, namespace: Namespace, entry_filter: EntryFilter
) -> dict[int, set[int]]:
    """Return the positions of the conflicting results that a filter matches, by entry's sequence number.

    The results of entries that the filter matches themselves are left out.
    """
    c = conflicts.c
    of_conflict = filters.written_as(conflicts, entry_filter)
    if not of_conflict:
        return {}
    entry = select(entries.c.sequence).where(
        entries.c.namespace_id == namespace.id,
        entries.c.sequence == c.entry_sequence,
        filters.valid(connection, namespace, entry_filter.on_keys_only),
        and_(*filters.written_as(entries, entry_filter)).is_not(True),
    )
    query = select(c.entry_sequence, c.position).where(
        c.namespace_id == namespace.id,
        c.entry_sequence > namespace.bumped_at_sequence,
        *of_conflict,
        has_rows(entry),
    )
    positions = defaultdict(set)
    for sequence, position in await connection.execute(query):
        positions[sequence].add(position)
    return dict(positions)


async def remove(
    connection: AsyncConnection, namespace: Namespace, positions: Mapping[int, Collection[int]]
) -> None:
    """Delete conflicting results. The others of each entry move up, since positions must have no gaps."""
    sequences = list(positions)
    for start in range(0, len(sequences), _BATCH_ENTRIES):
        batch = sequences[start : start + _BATCH_ENTRIES]
        kept = []
        for sequence, results in (await find(connection, namespace, batch)).items():
            others = [
                result for position, result in enumerate(results) if position not in positions[sequence]
            ]
            kept += [(sequence, position, result) for position, result in enumerate(others)]
        await connection.execute(
            delete(conflicts).where(
                conflicts.c.namespace_id == namespace.id,
                one_of(connection, conflicts.c.entry_sequence, batch),
            )
        )
        await insert(connection, namespace, kept)
