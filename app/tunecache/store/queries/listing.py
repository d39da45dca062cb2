"""Reads pages of valid entries, at a cost that depends on the page size and not the namespace size.

The `entry_blocks` table says which blocks of sequence numbers contain a match, and only those are read.
Indexes on the entries would slow every write, and Postgres ignores them when it estimates that a filter
matches many rows.
"""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, and_, func, or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import Entry, EntryFilter
from tunecache.core.namespaces import Namespace
from tunecache.core.work import current_work
from tunecache.store import sizes
from tunecache.store.bulk import has_rows, one_of
from tunecache.store.queries import filters
from tunecache.store.queries.entries import COLUMNS, from_row
from tunecache.store.tables import conflicts, entries, entry_blocks

_BLOCK = 256  # This must equal the block size in the triggers.
_BATCH_BLOCKS = 16
_MAX_SEARCHED_BLOCKS = 80  # Words are not indexed, so a text search stops after this many blocks.
_MAX_COUNTED_BLOCKS = 20


class SearchWord(NamedTuple):
    """A word of a search, with the devices whose names have it, and the fingerprints whose HLO has it."""

    text: str
    devices: Sequence[str] = ()
    fingerprints: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class PageRequest:
    """The filter, order and position of one page of entries."""

    entry_filter: EntryFilter
    limit: int
    after: int | None = None  # This is the last sequence number of the previous page.
    newest_first: bool = False
    # If true, only entries with conflicts are listed, and those may match in the winner's place.
    has_conflicts: bool = False
    # Each word must occur in the hlo, the result or the device, or start the digest.
    words: Sequence[SearchWord] = ()


async def read(
    connection: AsyncConnection, namespace: Namespace, request: PageRequest
) -> tuple[dict[int, Entry], int | None]:
    """Return the entries by sequence number, and the next page's `after` if there may be a next page."""
    sequence = entries.c.sequence
    page: dict[int, Entry] = {}
    searched = 0
    query = select(sequence, *COLUMNS).where(*_conditions(connection, namespace, request))
    query = query.order_by(sequence.desc() if request.newest_first else sequence)
    size = sizes.entry_bytes(connection, with_conflicts=request.has_conflicts)
    work = current_work.get()
    full_at = work.held_bytes + sizes.BATCH_BYTES
    async for span in _spans(connection, namespace, request):
        limited = _within(query, span).limit(request.limit + 1 - len(page))
        rows, was_cut = await sizes.leading_rows(connection, limited, size, descending=request.newest_first)
        page |= {row[0]: from_row(row) for row in rows}
        if len(page) > request.limit:
            page.popitem()
            return page, next(reversed(page))
        if was_cut or work.held_bytes >= full_at:
            return page, next(reversed(page))
        if request.words and span and (searched := searched + len(span)) >= _MAX_SEARCHED_BLOCKS * _BLOCK:
            return page, span.start if request.newest_first else span.stop - 1
    return page, None


async def count(connection: AsyncConnection, namespace: Namespace, request: PageRequest) -> tuple[int, bool]:
    """Count the matches after the request's position, for a bounded time. Also return whether that is all."""
    matches = select(entries.c.sequence).where(*_conditions(connection, namespace, request))
    total = searched = 0
    limit = _MAX_COUNTED_BLOCKS * _BLOCK
    async for span in _spans(connection, namespace, request):
        if searched >= limit:
            return total, False
        counted = select(func.count()).select_from(_within(matches, span).limit(limit).subquery())
        total += (await connection.execute(counted)).scalar_one()
        searched += len(span or ())
    return total, total < limit or searched > 0


def _within(query: Select[Any], span: range | None) -> Select[Any]:
    return query if span is None else query.where(entries.c.sequence.between(span.start, span.stop - 1))


def _entry_filter(request: PageRequest) -> EntryFilter:
    """Return the part of the filter that the entry itself must match."""
    return request.entry_filter.on_keys_only if request.has_conflicts else request.entry_filter


def _conditions(
    connection: AsyncConnection, namespace: Namespace, request: PageRequest
) -> list[ColumnElement[bool]]:
    c = entries.c
    conditions = [filters.valid(connection, namespace, _entry_filter(request))]
    if request.after is not None:
        conditions.append(c.sequence < request.after if request.newest_first else c.sequence > request.after)
    its_conflicts = _conflicts_in(namespace).where(conflicts.c.entry_sequence == c.sequence)
    if request.has_conflicts:
        conditions.append(has_rows(its_conflicts))
        if of_winner := filters.written_as(entries, request.entry_filter):
            of_conflict = filters.written_as(conflicts, request.entry_filter)
            conditions.append(and_(*of_winner) | has_rows(its_conflicts.where(*of_conflict)))
    for word in request.words:
        places = [
            filters.has_word(c.hlo, word.text),
            filters.has_word(c.result_text, word.text),
            c.digest.startswith(word.text, autoescape=True),
        ]
        for column, values in ((c.device, word.devices), (c.hlo, word.fingerprints)):
            if values:
                places.append(one_of(connection, column, values))
        if request.has_conflicts:
            places.append(has_rows(its_conflicts.where(filters.has_word(conflicts.c.result_text, word.text))))
        conditions.append(or_(*places))
    return conditions


def _conflicts_in(namespace: Namespace) -> Select[Any]:
    return select(conflicts.c.position).where(conflicts.c.namespace_id == namespace.id)


async def _spans(
    connection: AsyncConnection, namespace: Namespace, request: PageRequest
) -> AsyncIterator[range | None]:
    """Yield, in order, the ranges of sequence numbers that may contain a match.

    A filter on digests or links has its own index, so it yields a single None, which means no range.
    """
    if request.entry_filter.digests is not None or request.entry_filter.uses_links:
        yield None
        return
    block = entry_blocks.c.block
    step = -1 if request.newest_first else 1
    query = _blocks(namespace, request).order_by(block.desc() if request.newest_first else block)
    first = None if request.after is None else (request.after + step) // _BLOCK
    while True:
        rest = query if first is None else query.where(block <= first if step < 0 else block >= first)
        blocks = (await connection.execute(rest.limit(_BATCH_BLOCKS))).scalars().all()
        for _, neighbours in groupby(enumerate(blocks), lambda pair: pair[1] - step * pair[0]):
            run = [number for _, number in neighbours]
            yield range(min(run) * _BLOCK, (max(run) + 1) * _BLOCK)
        if len(blocks) < _BATCH_BLOCKS:
            return
        first = blocks[-1] + step


def _blocks(namespace: Namespace, request: PageRequest) -> Select[Any]:
    def blocks_with(table: Any, facets: Sequence[str]) -> Select[Any]:
        c = table.c
        return select(c.block).where(c.generation == namespace.generation, c.facet.in_(facets), c.entries > 0)

    entry_filter = _entry_filter(request)
    c = entry_blocks.c
    first, *others = _facets(entry_filter) or [["all"]]
    query = blocks_with(entry_blocks, first).distinct()
    for facets in others:
        other = entry_blocks.alias()
        query = query.where(has_rows(blocks_with(other, facets).where(other.c.block == c.block)))
    if entry_filter.since is not None:
        query = query.where(c.last_at >= entry_filter.since)
    if entry_filter.until is not None:
        query = query.where(c.first_at < entry_filter.until)
    if request.has_conflicts:
        in_block = conflicts.c.entry_sequence.between(c.block * _BLOCK, c.block * _BLOCK + _BLOCK - 1)
        query = query.where(has_rows(_conflicts_in(namespace).where(in_block)))
    return query


def _facets(entry_filter: EntryFilter) -> list[list[str]]:
    """Return the facets that satisfy each part of the filter, in the format that the triggers write.

    The parts that are likely to match the fewest blocks come first.
    """
    facets = [[f"label {name}={value}"] for name, value in entry_filter.labels.items()]
    if entry_filter.writer is not None:
        facets.append([f"writer {entry_filter.writer}"])
    if entry_filter.devices and entry_filter.version is not None:
        facets.append([f"both {device}'{entry_filter.version}" for device in entry_filter.devices])
    elif entry_filter.devices:
        facets.append([f"device {device}" for device in entry_filter.devices])
    elif entry_filter.version is not None:
        facets.append([f"version {entry_filter.version}"])
    if entry_filter.kind is not None:
        facets.append([f"kind {entry_filter.kind}"])
    return facets
