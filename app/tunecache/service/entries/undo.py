"""Reverses a bump or an invalidation.

The removed entries are stored again under new sequence numbers, with their writers, times and labels. To a
client that follows the changes, an undo is therefore just some removals and some writes.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import Entry
from tunecache.core.errors import NotFoundError, PreconditionError
from tunecache.core.namespaces import FIRST_VERSION, HISTORY_KEPT_FOR, Namespace
from tunecache.core.statistics import KeyDimensions
from tunecache.service.coherence import Coherence
from tunecache.service.devices import device_names
from tunecache.service.entries import later_invalidations
from tunecache.service.entries.resolution import WriteResolver
from tunecache.service.entries.transaction import save
from tunecache.service.namespaces import require_namespace
from tunecache.store.database import SCAN_SECONDS, Database
from tunecache.store.queries import audit, conflicts, entries, history, writes
from tunecache.store.queries.audit import AuditEvent
from tunecache.store.queries.history import RecordedChange

UNDOABLE_ACTIONS = ("bump", "invalidate")
MAX_GROUPS_SHOWN = 20

_BATCH_ENTRIES = 1000
_UNDO_SECONDS = 900.0  # An undo rewrites every entry that it restores, which may be a whole namespace.


@dataclass(slots=True)
class Undo:
    """The outcome of an undo, or of its dry run."""

    namespace: Namespace
    audit_id: int
    event: AuditEvent  # This is the bump or invalidation that is reversed.
    restored_version: int
    restored: Counter[KeyDimensions] = field(default_factory=Counter)
    displaced: int = 0  # This counts the newer winners that give way to a restored entry.
    moved: int = 0  # This counts the newer entries that took the bump's version, and get the restored one.
    still_invalid: int = 0  # This counts the entries that a later invalidation may match too.
    device_names: dict[str, str] = field(default_factory=dict)

    @property
    def largest_groups(self) -> list[tuple[KeyDimensions, int]]:
        return self.restored.most_common(MAX_GROUPS_SHOWN)


class UndoService:
    """Reverses a bump or an invalidation on an admin's request."""

    def __init__(self, database: Database, coherence: Coherence) -> None:
        self._database = database
        self._coherence = coherence

    async def preview(self, namespace_name: str, audit_id: int | None) -> Undo:
        """Work out what `undo` would do, and change nothing."""
        async with self._database.snapshot(SCAN_SECONDS) as connection:
            namespace = await require_namespace(connection, namespace_name)
            change, undo = await _find_change(connection, namespace, audit_id)
            await _Restoration(connection, undo, now=None).run(change)
            return undo

    async def undo(
        self, namespace_name: str, audit_id: int | None, *, actor: str, reason: str | None
    ) -> Undo:
        """Reverse an audit event, by default the last bump or invalidation, and wait for every replica."""
        async with self._coherence.invalidating_transaction(_UNDO_SECONDS) as connection:
            namespace = await require_namespace(connection, namespace_name, lock=True)
            change, undo = await _find_change(connection, namespace, audit_id)
            now = datetime.now(UTC)
            await _Restoration(connection, undo, now).run(change)
            await history.mark_undone(connection, namespace, change.sequence)
            undo.namespace = await history.start_epoch(
                connection,
                replace(undo.namespace, version=undo.restored_version),
                "undo",
                actor=actor,
                reason=reason,
                now=now,
                entries=undo.restored.total(),
                entry_filter=history.MATCHES_NOTHING,
                details={
                    "audit_id": undo.audit_id,
                    "displaced": undo.displaced,
                    "moved": undo.moved,
                    "still_invalid": undo.still_invalid,
                },
            )
            return undo


async def _find_change(
    connection: AsyncConnection, namespace: Namespace, audit_id: int | None
) -> tuple[RecordedChange, Undo]:
    """Return the change to reverse with an empty outcome, or raise an error that says why it cannot be."""
    if audit_id is None:
        # The last change is chosen even if it has been undone, so that a retry cannot undo a second one.
        last = await history.last_removal(connection, namespace)
        audit_id = last and await audit.id_of(connection, namespace.name, last.created_at)
        if audit_id is None:
            raise NotFoundError(f"namespace {namespace.name} has no bump or invalidation to undo.")
    event = await audit.find(connection, namespace.name, audit_id)
    if event is None:
        raise NotFoundError(
            f"namespace {namespace.name} has no audit event {audit_id}. "
            "`tunecache audit` shows the id and namespace of each."
        )
    change = (await history.made_at(connection, namespace, [event.created_at])).get(event.created_at)
    if change is None or event.action not in UNDOABLE_ACTIONS:
        raise PreconditionError(
            f"audit event {audit_id} has the action {event.action!r}, "
            "but only a bump or an invalidation can be undone."
        )
    name = f"the {'bump' if change.action == 'bump' else 'invalidation'} with audit id {audit_id}"
    if change.undone:
        raise PreconditionError(
            f"{name} has already been undone. To undo another change, give its id from `tunecache audit`."
        )
    if not change.is_kept:
        raise PreconditionError(
            f"{name} is more than {HISTORY_KEPT_FOR.days} days old, so its entries are no longer kept."
        )
    if later := await history.last_that_removed_everything(connection, namespace, after=change.sequence):
        later_id = await audit.id_of(connection, namespace.name, later.created_at)
        raise PreconditionError(
            f"{name} cannot be undone, because the later change with audit id {later_id} would also have "
            "removed its entries. Undo that one first."
        )
    version = namespace.version
    if change.action == "bump":
        previous = await history.last_before(connection, namespace, change.sequence)
        version = previous.version if previous else FIRST_VERSION
    return change, Undo(namespace=namespace, audit_id=audit_id, event=event, restored_version=version)


class _Restoration:
    """Restores a change's entries in batches, and counts them in `undo`. Without `now`, it only counts."""

    def __init__(self, connection: AsyncConnection, undo: Undo, now: datetime | None) -> None:
        self._connection = connection
        self._undo = undo
        self._now = now
        self._restored_digests: set[str] = set()

    async def run(self, change: RecordedChange) -> None:
        connection, undo = self._connection, self._undo
        namespace = undo.namespace
        stamped: Sequence[int] = ()
        if change.action == "bump":
            earlier = await history.last_before(connection, namespace, change.sequence, action="bump")
            span = range(earlier.sequence + 1 if earlier else 1, change.sequence)
            removed = await entries.sequences_left_in(connection, namespace, span)
            stamped = await entries.sequences_stamped(connection, namespace)
        else:
            removed = await entries.sequences_invalidated_at(connection, namespace, change.created_at)
        for start in range(0, len(removed), _BATCH_ENTRIES):
            await self._restore(change, removed[start : start + _BATCH_ENTRIES])
        if undo.still_invalid and not undo.restored:
            # A change can be undone only once, so that must not be spent on nothing.
            last = await history.last_standing_invalidation(connection, namespace)
            last_id = last and await audit.id_of(connection, namespace.name, last.created_at)
            raise PreconditionError(
                f"undoing audit id {undo.audit_id} would bring nothing back, because later invalidations "
                f"match all of its entries. Undo those first. The latest has audit id {last_id}."
            )
        for start in range(0, len(stamped), _BATCH_ENTRIES):
            await self._move_to_restored_version(stamped[start : start + _BATCH_ENTRIES])
        undo.device_names = await device_names(
            connection, namespace.name, {group.device for group in undo.restored}
        )

    async def _restore(self, change: RecordedChange, sequences: Sequence[int]) -> None:
        connection, undo = self._connection, self._undo
        removed = await entries.by_sequence(connection, undo.namespace, sequences)
        invalid = await later_invalidations.still_invalid(
            connection, undo.namespace, change.sequence, list(removed.values())
        )
        restored = {
            sequence: self._with_restored_version(entry)
            for (sequence, entry), is_invalid in zip(removed.items(), invalid, strict=True)
            if not is_invalid
        }
        digests = [entry.digest for entry in restored.values()]
        winners = await writes.find_winners(connection, undo.namespace, digests)
        displaced = await entries.by_sequence(
            connection, undo.namespace, [winner.sequence for winner in winners.values()]
        )
        self._restored_digests.update(digests)
        undo.restored.update(KeyDimensions.of(entry.key, entry.kind) for entry in restored.values())
        undo.displaced += len(displaced)
        undo.still_invalid += sum(invalid)
        await self._store_again(restored | displaced, remove=list(displaced))

    async def _move_to_restored_version(self, sequences: Sequence[int]) -> None:
        """Store entries that took the bump's version as they would have been stored without the bump."""
        connection, undo = self._connection, self._undo
        moved = {}
        for sequence, entry in (await entries.by_sequence(connection, undo.namespace, sequences)).items():
            if entry.key and entry.digest not in self._restored_digests:
                moved[sequence] = self._with_restored_version(entry)
        digests = [entry.digest for entry in moved.values()]
        winners = await writes.find_winners(connection, undo.namespace, digests)
        displaced = sum(digest in winners or digest in self._restored_digests for digest in digests)
        undo.displaced += displaced
        undo.moved += len(moved) - displaced
        await self._store_again(moved, remove=list(moved))

    def _with_restored_version(self, entry: Entry) -> Entry:
        """Give an entry that was written without a version the one that lookups without a version will use.

        That differs from its own if it was written after a bump that is now undone.
        """
        if not (entry.stamped and entry.key):
            return entry
        key = replace(entry.key, version=self._undo.restored_version)
        return replace(entry, key=key, digest=key.digest)

    async def _store_again(self, by_sequence: dict[int, Entry], *, remove: list[int]) -> None:
        """Remove some entries, and then submit each of `by_sequence`, followed by all their conflicts."""
        if self._now is None:
            return
        connection = self._connection
        namespace = await writes.remove(connection, self._undo.namespace, remove, self._now)
        digests = [entry.digest for entry in by_sequence.values()]
        winners = await writes.find_winners(connection, namespace, digests)
        resolver = WriteResolver(winners, namespace.sequence, remaining_quota=None)
        for entry in by_sequence.values():
            resolver.submit(entry)
        earlier_conflicts = await conflicts.find(connection, namespace, list(by_sequence))
        for sequence, results in earlier_conflicts.items():
            for conflict in results:
                resolver.submit(
                    replace(by_sequence[sequence], result=conflict.result, provenance=conflict.provenance)
                )
        self._undo.namespace = await save(connection, namespace, resolver)
