"""Lists what a client must fetch to bring its local cache up to date.

Sequence numbers are assigned under the namespace's lock, so a cursor never skips an entry.
"""

from dataclasses import dataclass, replace
from operator import attrgetter

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import EntryFilter
from tunecache.core.namespaces import Namespace
from tunecache.kinds import registry
from tunecache.service.sync import snapshots
from tunecache.store.database import Database
from tunecache.store.queries import changes, entries, exports, history, listing, namespaces
from tunecache.store.queries.changes import ChangeRow as ChangeRow
from tunecache.store.queries.changes import RemovalRow as RemovalRow

# One page scans at most this many sequence numbers, so that a narrow filter still makes progress.
_MAX_SPAN = 100_000
# A cache file is named after the entry's key, unless its digest is enough.
_KINDS_WITH_KEY = [kind.name for kind in registry.KINDS if kind.in_xla_files and not kind.digest_only]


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


@dataclass(frozen=True, slots=True)
class Changes:
    """One page of the entries that were written or removed after a cursor."""

    namespace: Namespace | None
    reset: bool  # If this is true, the cursor was missing or stale, and the changes start from the beginning.
    changes: list[ChangeRow | RemovalRow]
    cursor: Cursor | None
    more: bool
    toolchain_known: bool


class ChangeService:
    """Serves incremental updates to clients that keep a local cache."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def since(self, namespace_name: str, request: ChangesRequest) -> Changes:
        # An entry known only by digest may be for any device or version, so every directory gets it.
        entry_filter = replace(request.entry_filter, include_digest_only=request.is_for_directory)
        async with self._database.snapshot() as connection:
            namespace = await namespaces.find(connection, namespace_name)
            pinned = await snapshots.pinned_sequence(
                connection, namespace_name, namespace, request.snapshot, entry_filter, request.kinds
            )
            if namespace is None:
                return Changes(
                    namespace=None, reset=True, changes=[], cursor=None, more=False, toolchain_known=False
                )
            head = namespace.sequence if pinned is None else pinned
            request = replace(request, entry_filter=replace(entry_filter, as_of=head))
            return await _read_page(connection, namespace, request, head)

    async def count_other_kinds(self, namespace: Namespace, entry_filter: EntryFilter) -> int:
        """Count the entries of the filter's devices and version that XLA's files cannot hold."""
        async with self._database.connect() as connection:
            counts = await entries.counts_by_group(connection, namespace)
        return sum(
            count
            for group, count in counts.items()
            if group.kind not in registry.XLA_KINDS
            and entry_filter.kind in (None, group.kind)
            and entry_filter.version in (None, group.version)
            and (not entry_filter.devices or group.device in entry_filter.devices)
        )


async def _read_page(
    connection: AsyncConnection, namespace: Namespace, request: ChangesRequest, head: int
) -> Changes:
    cursor = request.cursor if request.cursor and request.cursor.sequence <= head else None
    epoch_start = None  # If the cursor's epoch has ended, the client needs the removals after this.
    if cursor and cursor.epoch != namespace.epoch:
        if request.removals:
            epoch_start = await history.start_of_epoch(connection, namespace, cursor.epoch)
        if epoch_start is None:
            cursor = None
    after = max(cursor.sequence if cursor else 0, namespace.bumped_at_sequence)

    rows: list[ChangeRow | RemovalRow] = []
    last = head
    if after < head:
        read_written = _scan if request.is_for_directory else _seek
        written, last = await read_written(connection, namespace, request, range(after + 1, head + 1))
        rows += written
        if epoch_start is not None:
            rows += await changes.removed(
                connection,
                namespace,
                request.entry_filter,
                range(max(after, epoch_start) + 1, last + 1),
                written_by=after,
                kinds=request.kinds,
                kinds_with_key=_KINDS_WITH_KEY,
                limit=request.limit,
            )
            rows = sorted(rows, key=attrgetter("sequence"))[: request.limit]
            if len(rows) == request.limit:
                last = rows[-1].sequence
        if cursor and request.is_for_directory:
            rows += await _to_send_again(connection, namespace, request, rows, range(after + 1, last + 1))

    epoch = namespace.epoch
    if epoch_start is not None:
        epoch = await history.epoch_at(connection, namespace, max(last, epoch_start))
    toolchain_known = request.toolchain is not None and await exports.knows_toolchain(
        connection, namespace, request.toolchain
    )
    return Changes(
        namespace=namespace,
        reset=cursor is None,
        changes=rows,
        cursor=Cursor(epoch, last),
        more=last < head,
        toolchain_known=toolchain_known,
    )


async def _scan(
    connection: AsyncConnection, namespace: Namespace, request: ChangesRequest, span: range
) -> tuple[list[ChangeRow], int]:
    """Read the writes to a cache directory, and return them with the last sequence number covered.

    This scans the span, because entries known only by digest must match every device and version, and the
    listing's block index cannot find them that way. It also skips the large keys that no file name needs.
    """
    span = span[:_MAX_SPAN]
    rows, is_full = await changes.written(
        connection,
        namespace,
        request.entry_filter,
        span,
        toolchain=request.toolchain,
        kinds=registry.XLA_KINDS,
        kinds_with_key=_KINDS_WITH_KEY,
        limit=request.limit,
    )
    return rows, rows[-1].sequence if is_full else span[-1]


async def _seek(
    connection: AsyncConnection, namespace: Namespace, request: ChangesRequest, span: range
) -> tuple[list[ChangeRow], int]:
    """Read the writes of a kind that has no cache directory, with the last sequence number covered.

    These entries may be a few among millions, and a process waits for them. The listing's block index finds
    them in one request, where a scan would take one request for each `_MAX_SPAN`.
    """
    page_request = listing.PageRequest(request.entry_filter, request.limit, after=span.start - 1)
    page, next_after = await listing.read(connection, namespace, page_request)
    rows = [
        ChangeRow(
            sequence,
            preferred=False,
            digest=entry.digest,
            kind=entry.kind,
            result=entry.result,
            tuning_seconds=entry.provenance.tuning_seconds,
        )
        for sequence, entry in page.items()
    ]
    return rows, next_after or span[-1]


async def _to_send_again(
    connection: AsyncConnection,
    namespace: Namespace,
    request: ChangesRequest,
    page: list[ChangeRow | RemovalRow],
    span: range,
) -> list[ChangeRow]:
    """Return the entries that may now be the best variant of their file, since a client keeps only one.

    They are the other variants of each removed entry, and the entries that the toolchain has begun to use.
    """
    removed_keys = [row.key for row in page if isinstance(row, RemovalRow) and row.key]
    rows = await changes.variants_of(
        connection,
        namespace,
        request.entry_filter,
        removed_keys,
        written_by=span[-1],
        toolchain=request.toolchain,
    )
    if request.toolchain:
        rows += await changes.newly_preferred(
            connection,
            namespace,
            request.entry_filter,
            span,
            toolchain=request.toolchain,
            kinds_with_key=_KINDS_WITH_KEY,
        )
    return rows
