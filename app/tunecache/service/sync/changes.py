"""Lists what a client must fetch to bring its local cache up to date.

Sequence numbers are assigned under the namespace's lock, so a cursor never skips an entry.
"""

from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import EntryFilter
from tunecache.core.namespaces import Namespace
from tunecache.core.tokens import Token
from tunecache.kinds import registry
from tunecache.service.sync import snapshots
from tunecache.service.sync.shared_pages import Render, SharedPage, SharedPages
from tunecache.store.database import Database
from tunecache.store.queries import changes, entries, exports, history, listing, namespaces
from tunecache.store.queries.changes import ChangeRow as ChangeRow
from tunecache.store.queries.changes import ChangesRequest as ChangesRequest
from tunecache.store.queries.changes import Cursor as Cursor
from tunecache.store.queries.changes import RemovalRow as RemovalRow

# A shorter last page is cheap to read, and sharing it would cost later clients one more request.
_MIN_SHARED_ROWS = 256
_MIN_SHARED_SPAN = 20_000


@dataclass(frozen=True, slots=True)
class Changes:
    """One page of the entries that were written or removed after a cursor."""

    namespace: Namespace | None
    reset: bool  # If this is true, the cursor was missing or stale, and the changes start from the beginning.
    changes: list[ChangeRow | RemovalRow] | SharedPage
    cursor: Cursor | None
    more: bool
    toolchain_known: bool


class _Position(NamedTuple):
    """Where a page begins."""

    cursor: Cursor | None  # This is None if the client must start from the beginning.
    epoch_start: int | None  # If the cursor's epoch has ended, the client needs the removals after this.
    after: int


class ChangeService:
    """Serves incremental updates to clients that keep a local cache."""

    def __init__(self, database: Database, shared_pages: SharedPages) -> None:
        self._database = database
        self._shared_pages = shared_pages

    async def since(self, namespace_name: str, request: ChangesRequest) -> Changes:
        async with self._database.snapshot() as connection:
            return await _read(connection, namespace_name, request)

    async def since_or_shared(
        self, namespace_name: str, request: ChangesRequest, caller: Token, render: Render
    ) -> Changes:
        """Like `since`, but a client that is far behind may get a page that was built for another."""
        async with self._database.snapshot() as connection:
            namespace = await namespaces.find(connection, namespace_name)
            if namespace is None or request.snapshot is not None:
                return await _read(connection, namespace_name, request)
            position = await _find_position(connection, namespace, request, namespace.sequence)
            if position.epoch_start is not None or namespace.sequence - position.after < _MIN_SHARED_ROWS:
                return await _read_page(connection, namespace, request, namespace.sequence, position)
            toolchain_known = await exports.knows_toolchain(connection, namespace, request.toolchain)
        reset = position.cursor is None
        # Everything that decides a page's content within an epoch must be in here.
        query = (position.after, reset, request.entry_filter, request.toolchain, request.limit)
        async with self._shared_pages.entry(namespace.epoch, query, caller) as cached:
            if cached.page is None:
                own = await self.since(namespace_name, request)
                assert own.cursor and isinstance(own.changes, list)
                # The epoch may have ended while this request waited for its turn.
                is_same_epoch = own.namespace is not None and own.namespace.epoch == namespace.epoch
                span = own.cursor.sequence - position.after
                is_costly = own.more or len(own.changes) >= _MIN_SHARED_ROWS or span >= _MIN_SHARED_SPAN
                if not (is_same_epoch and is_costly):
                    return own
                await cached.fill(own.changes, own.cursor.sequence, render)
        assert cached.page
        return Changes(
            namespace=namespace,
            reset=reset,
            changes=cached.page,
            cursor=Cursor(namespace.epoch, cached.page.last_sequence),
            more=cached.page.last_sequence < namespace.sequence,
            toolchain_known=toolchain_known,
        )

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


async def _read(connection: AsyncConnection, namespace_name: str, request: ChangesRequest) -> Changes:
    namespace = await namespaces.find(connection, namespace_name)
    pinned = await snapshots.pinned_sequence(
        connection, namespace_name, namespace, request.snapshot, request.selected(None), request.kinds
    )
    if namespace is None:
        return Changes(namespace=None, reset=True, changes=[], cursor=None, more=False, toolchain_known=False)
    head = namespace.sequence if pinned is None else pinned
    position = await _find_position(connection, namespace, request, head)
    return await _read_page(connection, namespace, request, head, position)


async def _find_position(
    connection: AsyncConnection, namespace: Namespace, request: ChangesRequest, head: int
) -> _Position:
    cursor = request.cursor if request.cursor and request.cursor.sequence <= head else None
    epoch_start = None
    if cursor and cursor.epoch != namespace.epoch:
        if request.removals:
            epoch_start = await history.start_of_epoch(connection, namespace, cursor.epoch)
        if epoch_start is None:
            cursor = None
    return _Position(cursor, epoch_start, max(cursor.sequence if cursor else 0, namespace.bumped_at_sequence))


async def _read_page(
    connection: AsyncConnection, namespace: Namespace, request: ChangesRequest, head: int, position: _Position
) -> Changes:
    cursor, epoch_start, after = position
    request = replace(request, entry_filter=request.selected(as_of=head))
    rows: list[ChangeRow | RemovalRow] = []
    last = head
    if after < head:
        read_written = changes.written if request.is_for_directory else _seek
        written, last = await read_written(connection, namespace, request, range(after + 1, head + 1))
        rows += written
        if epoch_start is not None:
            removal_span = range(max(after, epoch_start) + 1, last + 1)
            rows += await changes.removed(connection, namespace, request, removal_span, written_by=after)
            rows = sorted(rows, key=attrgetter("sequence"))[: request.limit]
            if len(rows) == request.limit:
                last = rows[-1].sequence
        if cursor and request.is_for_directory:
            rows += await _to_send_again(connection, namespace, request, rows, range(after + 1, last + 1))

    epoch = namespace.epoch
    if epoch_start is not None:
        epoch = await history.epoch_at(connection, namespace, max(last, epoch_start))
    return Changes(
        namespace=namespace,
        reset=cursor is None,
        changes=rows,
        cursor=Cursor(epoch, last),
        more=last < head,
        toolchain_known=await exports.knows_toolchain(connection, namespace, request.toolchain),
    )


async def _seek(
    connection: AsyncConnection, namespace: Namespace, request: ChangesRequest, span: range
) -> tuple[list[ChangeRow], int]:
    """Read the writes of a kind that has no cache directory, with the last sequence number covered.

    These entries may be a few among millions, and a process waits for them. The listing's block index finds
    them in one request, where a scan would take one request for each span that it covers.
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
    rows = await changes.variants_of(connection, namespace, request, removed_keys, written_by=span[-1])
    return rows + await changes.newly_preferred(connection, namespace, request, span)
