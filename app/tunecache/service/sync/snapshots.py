"""Snapshots give every rank of a job the same entries: those up to one sequence number."""

from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import EntryFilter
from tunecache.core.errors import InvalidInputError, NotFoundError, SnapshotGoneError, excerpt
from tunecache.core.namespaces import Namespace
from tunecache.core.tokens import Token
from tunecache.core.validation import check_text
from tunecache.service.auth.rate_limiter import RateLimiter
from tunecache.store.database import Database
from tunecache.store.queries import changes, history, namespaces, snapshots
from tunecache.store.queries.snapshots import Snapshot

# An expired snapshot is kept for this long, so that a late rank gets an error and not a different set of
# entries.
REMEMBERED_AFTER_EXPIRY = timedelta(days=7)


class SnapshotService:
    """Pins snapshots. Exports and changes read them through `pinned_sequence`."""

    def __init__(self, database: Database, lifetime_seconds: float) -> None:
        self._database = database
        # Any reader may pin a snapshot, and each one stores a row.
        self._new_snapshots = RateLimiter(2, "new snapshots a second", burst_seconds=5000)
        self._lifetime = timedelta(seconds=lifetime_seconds)

    async def pin(self, namespace_name: str, snapshot_name: str, caller: Token) -> Snapshot:
        """Pin the current entries under a name. Later callers with that name get the same snapshot."""
        if not check_text("snapshot", snapshot_name):
            raise InvalidInputError("the snapshot's name is empty.")
        async with self._database.transaction() as connection:
            namespace = await namespaces.find(connection, namespace_name)
            if not await snapshots.find(connection, namespace_name, snapshot_name):
                self._new_snapshots.acquire(caller)
            snapshot = Snapshot(
                namespace=namespace_name,
                name=snapshot_name,
                epoch=namespace.epoch if namespace else None,
                sequence=namespace.sequence if namespace else 0,
                expires_at=datetime.now(UTC) + self._lifetime,
            )
            await snapshots.insert_unless_pinned(connection, snapshot)
        async with self._database.snapshot() as connection:
            namespace = await namespaces.find(connection, namespace_name)
            return await _require_valid(connection, namespace_name, namespace, snapshot_name)


async def pinned_sequence(
    connection: AsyncConnection,
    namespace_name: str,
    namespace: Namespace | None,
    snapshot_name: str | None,
    entry_filter: EntryFilter,
    kinds: Collection[str] | None,
) -> int | None:
    """Return the last sequence number in a snapshot, or None if no snapshot is named.

    The read is refused if an entry that it selects, by `entry_filter` and `kinds`, is no longer valid.
    `namespace` must have been read in the same database snapshot as `connection` has.
    """
    if snapshot_name is None:
        return None
    check_text("snapshot", snapshot_name)
    snapshot = await _require_valid(connection, namespace_name, namespace, snapshot_name)
    if namespace and namespace.epoch != snapshot.epoch:
        selected = replace(entry_filter, as_of=snapshot.sequence)
        if await changes.any_removed(connection, namespace, selected, kinds):
            raise _gone(f"entries of snapshot {excerpt(snapshot_name)} were invalidated or replaced")
    return snapshot.sequence


async def _require_valid(
    connection: AsyncConnection, namespace_name: str, namespace: Namespace | None, snapshot_name: str
) -> Snapshot:
    snapshot = await snapshots.find(connection, namespace_name, snapshot_name)
    label = f"snapshot {excerpt(snapshot_name)}"
    if snapshot is None:
        raise NotFoundError(
            f"there is no {label} in namespace {namespace_name}. Pin it first, with POST /snapshots."
        )
    if (
        namespace
        and namespace.epoch != snapshot.epoch
        and not await history.is_narrow_after(connection, namespace, snapshot.sequence)
    ):
        raise _gone(f"entries were invalidated after {label} was pinned")
    if snapshot.expires_at <= datetime.now(UTC):
        raise _gone(f"{label} has expired")
    return snapshot


def _gone(problem: str) -> SnapshotGoneError:
    return SnapshotGoneError(f"{problem}. Restart every rank with a new snapshot name.")
