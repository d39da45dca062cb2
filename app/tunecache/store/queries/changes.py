"""Queries on what was written or removed between two sequence numbers."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, case, or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import EntryFilter, Result
from tunecache.core.keys import Key, parse_version
from tunecache.core.namespaces import Namespace
from tunecache.kinds import registry
from tunecache.store import sizes
from tunecache.store.bulk import is_postgres, one_of
from tunecache.store.queries import filters
from tunecache.store.tables import entries, toolchain_keys

# One page scans at most this many sequence numbers, so that a narrow filter still makes progress.
_MAX_SPAN = 100_000
# A cache file is named after the entry's key, unless its digest is enough.
_KINDS_WITH_KEY = [kind.name for kind in registry.KINDS if kind.in_xla_files and not kind.digest_only]
_KEY_COLUMNS = (
    entries.c.device,
    case((entries.c.kind.in_(_KINDS_WITH_KEY), entries.c.hlo)),
    entries.c.version,
)


@dataclass(frozen=True, slots=True)
class Cursor:
    """A client's position in a namespace's history.

    The client has the writes up to `sequence`, and every removal from before `epoch` began. A cursor keeps
    its epoch until it has passed the removals that ended it, so a client that does not ask for removals
    can never skip one: it is reset.
    """

    epoch: str
    sequence: int


@dataclass(frozen=True, slots=True)
class ChangesRequest:
    """Which changes a client wants."""

    cursor: Cursor | None
    entry_filter: EntryFilter
    limit: int
    toolchain: str | None = None
    snapshot: str | None = None
    removals: bool = False

    @property
    def kinds(self) -> tuple[str, ...]:
        return registry.XLA_KINDS if self.entry_filter.kind is None else (self.entry_filter.kind,)

    @property
    def is_for_directory(self) -> bool:
        return registry.named(self.kinds[0]).in_xla_files

    def selected(self, as_of: int | None) -> EntryFilter:
        # An entry known only by digest may be for any device or version, so every directory gets it.
        return replace(self.entry_filter, include_digest_only=self.is_for_directory, as_of=as_of)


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
    connection: AsyncConnection, namespace: Namespace, request: ChangesRequest, span: range
) -> tuple[list[ChangeRow], int]:
    """Read the first writes to a cache directory, and return them with the last sequence number covered.

    This scans the span, because entries known only by digest must match every device and version, and the
    listing's block index cannot find them that way. It also skips the large keys that no file name needs.
    """
    span = span[:_MAX_SPAN]
    in_span = entries.c.sequence.between(span.start, span.stop - 1) & entries.c.kind.in_(request.kinds)
    condition = filters.valid(connection, namespace, request.entry_filter) & in_span
    query = _query(condition, request).limit(request.limit)
    size = sizes.bytes_of(is_postgres(connection), entries.c.result_text, entries.c.result_binary)
    rows, was_cut = await sizes.leading_rows(connection, query, size)
    return _from_rows(rows), rows[-1][0] if was_cut or len(rows) == request.limit else span[-1]


async def newly_preferred(
    connection: AsyncConnection, namespace: Namespace, request: ChangesRequest, span: range
) -> list[ChangeRow]:
    """Return the entries written before `span` that were tagged with the request's toolchain during it."""
    if not request.toolchain:
        return []
    query = select(toolchain_keys.c.digest).where(
        toolchain_keys.c.sequence.between(span.start, span.stop - 1),
        toolchain_keys.c.namespace_id == namespace.id,
        toolchain_keys.c.toolchain == request.toolchain,
    )
    digests = (await connection.execute(query)).scalars().all()
    if not digests:
        return []
    tagged = filters.valid(connection, namespace, replace(request.entry_filter, digests=digests))
    condition = tagged & (entries.c.sequence < span.start)
    return _from_rows(await connection.execute(_query(condition, request)))


async def removed(
    connection: AsyncConnection,
    namespace: Namespace,
    request: ChangesRequest,
    span: range,
    *,
    written_by: int,
) -> list[RemovalRow]:
    """Return the removals in `span`, oldest first, of entries up to the sequence number `written_by`."""
    c = entries.c
    query = select(c.removal_sequence, c.digest, c.kind, *_KEY_COLUMNS).where(
        filters.removed_after(namespace, span.start - 1),
        c.removal_sequence < span.stop,
        c.sequence <= written_by,
        c.kind.in_(request.kinds),
        # An entry that got its key later may have been fetched while it still matched any device.
        or_(filters.matching(connection, namespace, request.entry_filter), c.key_sequence.is_not(None)),
    )
    rows = await connection.execute(query.order_by(c.removal_sequence).limit(request.limit))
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
    request: ChangesRequest,
    keys: Collection[Key],
    *,
    written_by: int,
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
        & filters.matching(connection, namespace, request.entry_filter)
    )
    rows = _from_rows(await connection.execute(_query(condition, request)))
    return [row for row in rows if row.key and (row.kind, row.key.device, row.key.hlo) in targets]


def _query(condition: ColumnElement[bool], request: ChangesRequest) -> Select[Any]:
    c = entries.c
    preferred = filters.used_by(request.toolchain, request.entry_filter.as_of)
    query = select(c.sequence, preferred, c.digest, c.kind, c.result_text, c.result_binary)
    return query.add_columns(*_KEY_COLUMNS, c.tuning_seconds).where(condition).order_by(c.sequence)


def _from_rows(rows: Iterable[Sequence[Any]]) -> list[ChangeRow]:
    changes = []
    for sequence, preferred, digest, kind, text, binary, device, hlo, version, seconds in rows:
        key = None if hlo is None else Key(device, hlo, parse_version(version), kind)
        changes.append(ChangeRow(sequence, preferred, digest, kind, Result(text, binary), key, seconds))
    return changes
