"""Bumps and invalidations."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import Entry, EntryFilter
from tunecache.core.errors import InvalidInputError, PreconditionError
from tunecache.core.keys import MAX_VERSION
from tunecache.core.namespaces import Namespace
from tunecache.service.coherence import Coherence
from tunecache.service.devices import device_names
from tunecache.service.namespaces import require_namespace
from tunecache.store.database import SCAN_SECONDS, WRITE_SECONDS, Database
from tunecache.store.queries import (
    artifact_writes,
    artifacts,
    audit,
    conflicts,
    entries,
    history,
    namespaces,
    writes,
)
from tunecache.store.queries.audit import AuditEvent

RESTORE_ACTOR = "migrate"  # The audit log records a restore under this name.

_MAX_AUDITED_DIGESTS = 10


@dataclass(frozen=True, slots=True)
class Invalidation:
    """The outcome of an invalidation, or of its dry run."""

    namespace: Namespace
    entries: int
    # These entries are known only by digest, so they stay valid although they may belong to the filter's
    # device, version or layer.
    digest_only_kept: int
    conflicts: int  # The filter matches this many conflicting results of entries that stay valid.
    artifacts: int


@dataclass(frozen=True, slots=True)
class Removal:
    """An entry that is no longer valid, and the change that removed it."""

    entry: Entry
    audit_id: int | None
    event: AuditEvent | None
    device_names: dict[str, str]


class InvalidationService:
    """Invalidates all of a namespace's entries, or those that match a filter."""

    def __init__(self, database: Database, coherence: Coherence) -> None:
        self._database = database
        self._coherence = coherence

    async def bump(
        self, namespace_name: str, *, to: int | None, if_version: int | None, actor: str, reason: str | None
    ) -> Namespace:
        """Raise the namespace's version, and invalidate everything in it."""
        async with self._coherence.invalidating_transaction(WRITE_SECONDS) as connection:
            namespace = await require_namespace(connection, namespace_name, lock=True)
            state = f"namespace {namespace_name} is at version {namespace.version}"
            if if_version is not None and if_version != namespace.version:
                raise PreconditionError(f"if_version is {if_version}, but {state}. Nothing was bumped.")
            version = namespace.version + 1 if to is None else to
            if not namespace.version < version <= MAX_VERSION:
                raise PreconditionError(f"{state}, and a bump needs a higher version, up to {MAX_VERSION}.")
            raised = replace(namespace, version=version)
            return await history.start_epoch(
                connection, raised, "bump", actor=actor, reason=reason, now=datetime.now(UTC)
            )

    async def invalidate(
        self,
        namespace_name: str,
        entry_filter: EntryFilter,
        *,
        dry_run: bool,
        actor: str,
        reason: str | None,
        record_if_empty: bool = False,
    ) -> Invalidation:
        """Invalidate the matching entries, and return once no replica can serve them.

        Artifacts are retired if they match, or depend on an entry that does. A filter on the writer retires
        them all, because one writer's code may be bundled in another's.

        With `record_if_empty`, a filter that matches no entry still makes running jobs' writes outdated.
        """
        if replace(entry_filter, include_digest_only=False) == EntryFilter():
            raise InvalidInputError(
                "say what to invalidate: digests, device, version, kind, labels, writer, since, until, "
                "op_name, origin or model. To invalidate everything, bump."
            )
        if dry_run:
            async with self._database.connect(SCAN_SECONDS) as connection:
                namespace = await require_namespace(connection, namespace_name)
                count = sum(await entries.count(connection, namespace, entry_filter))
                conflicting = await conflicts.matching(connection, namespace, entry_filter)
                kept = await _digest_only_kept(connection, namespace, entry_filter)
                retired = await artifacts.count_invalidated(connection, namespace, entry_filter)
                removed_conflicts = sum(map(len, conflicting.values()))
                return Invalidation(namespace, count, kept, conflicts=removed_conflicts, artifacts=retired)
        async with self._coherence.invalidating_transaction(SCAN_SECONDS) as connection:
            namespace = await require_namespace(connection, namespace_name, lock=True)
            now = datetime.now(UTC)
            matched = await entries.sequences_matching(connection, namespace, entry_filter)
            count = len(matched)
            # A faulty writer's losing configs must go too, or an admin could later promote one.
            conflicting = await conflicts.matching(connection, namespace, entry_filter)
            await conflicts.remove(connection, namespace, conflicting)
            removed_conflicts = sum(map(len, conflicting.values()))
            retired = await artifacts.count_invalidated(connection, namespace, entry_filter)
            # Machines may hold a writer's code that the server has evicted, so that always ends the epoch.
            retires_all = entry_filter.writer is not None
            if retired and entry_filter.applies_to_artifacts and not retires_all:
                await artifact_writes.retire(
                    connection, namespace, artifacts.matching(connection, entry_filter)
                )
            if matched or conflicting or retired or retires_all or record_if_empty:
                namespace = await history.start_epoch(
                    connection,
                    await writes.remove(connection, namespace, matched, now),
                    "invalidate",
                    actor=actor,
                    reason=reason,
                    now=now,
                    entries=count,
                    entry_filter=entry_filter,
                    details=audit_details(entry_filter)
                    | ({"conflicts": removed_conflicts} if conflicting else {})
                    | ({"artifacts": retired} if retired else {}),
                )
            kept = await _digest_only_kept(connection, namespace, entry_filter)
            return Invalidation(namespace, count, kept, conflicts=removed_conflicts, artifacts=retired)

    async def removal_of(self, namespace_name: str, digest: str) -> Removal | None:
        """For a key that has no valid entry, return its last one if that is still kept."""
        async with self._database.connect() as connection:
            namespace = await namespaces.find(connection, namespace_name)
            if not (namespace and (last := await entries.last_with_digest(connection, namespace, digest))):
                return None
            sequence, removed_at, entry = last
            if removed_at is None and (
                bump := await history.first_bump_after(connection, namespace, sequence)
            ):
                removed_at = bump.created_at
            audit_id = await audit.id_of(connection, namespace_name, removed_at) if removed_at else None
            event = await audit.find(connection, namespace_name, audit_id) if audit_id else None
            names = await device_names(connection, namespace_name, [entry.key.device] if entry.key else [])
        return Removal(entry, audit_id, event, names)


def audit_details(entry_filter: EntryFilter) -> dict[str, object]:
    """Describe a filter for the audit log."""
    shown = replace(
        entry_filter, digests=entry_filter.digests and entry_filter.digests[:_MAX_AUDITED_DIGESTS]
    )
    return {"filters": history.filter_fields(shown)}


async def _digest_only_kept(
    connection: AsyncConnection, namespace: Namespace, entry_filter: EntryFilter
) -> int:
    """Count the entries known only by digest that match every filter that does not need a key."""
    by_key = (
        entry_filter.devices or entry_filter.version is not None
    ) and not entry_filter.include_digest_only
    if not (by_key or entry_filter.uses_links):
        return 0
    ignoring_keys = replace(entry_filter, include_digest_only=True, op_name=None, origin=None, model=None)
    _, digest_only = await entries.count(connection, namespace, ignoring_keys)
    return digest_only


async def start_new_epochs(database: Database) -> None:
    """Start a new epoch in every namespace, after a restore from a backup.

    Otherwise a cached entry, cursor or `if_epoch` from after the backup would still look current.
    """
    async with database.transaction(seconds=None) as connection:
        for listed in await namespaces.list_all(connection):
            namespace = await require_namespace(connection, listed.name, lock=True)
            await history.start_epoch(
                connection, namespace, "restore", actor=RESTORE_ACTOR, now=datetime.now(UTC)
            )
