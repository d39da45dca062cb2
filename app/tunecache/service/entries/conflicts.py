"""Lets an admin choose another winner for a key that has conflicting results, or dismiss them."""

from dataclasses import replace
from datetime import UTC, datetime

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import ConflictingResult, Entry, EntryFilter, Result
from tunecache.core.errors import NotFoundError, excerpt
from tunecache.core.namespaces import Namespace
from tunecache.core.statistics import KeyDimensions
from tunecache.kinds import config_differences
from tunecache.kinds.registry import config_text
from tunecache.service.coherence import Coherence
from tunecache.service.entries.invalidation import audit_details
from tunecache.service.entries.listing import PageRequest
from tunecache.service.namespaces import require_namespace
from tunecache.service.statistics.recorder import StatsRecorder, TrafficSource
from tunecache.store.database import WRITE_SECONDS, Database
from tunecache.store.queries import audit, conflicts, history, listing, writes
from tunecache.store.queries.audit import AuditEvent

_MAX_AUDITED_CHARACTERS = 500
_MAX_AUDITED_CHANGES = 50


class ConflictService:
    """Resolves conflicts on an admin's request."""

    def __init__(self, database: Database, coherence: Coherence, recorder: StatsRecorder) -> None:
        self._database = database
        self._coherence = coherence
        self._recorder = recorder

    async def promote(
        self, namespace_name: str, digest: str, result_id: str, *, actor: str, reason: str | None
    ) -> Entry:
        """Swap a conflicting result with the winner. The promoted result keeps its writer and labels."""
        async with self._coherence.invalidating_transaction(WRITE_SECONDS) as connection:
            namespace = await require_namespace(connection, namespace_name, lock=True)
            sequence, entry = await _require_entry(connection, namespace, digest)
            if entry.result.id == result_id:
                return entry
            conflicting = (await conflicts.find(connection, namespace, [sequence]))[sequence]
            chosen = next((conflict for conflict in conflicting if conflict.result.id == result_id), None)
            if chosen is None:
                raise NotFoundError(
                    f"entry {digest} has no config {excerpt(result_id)}. "
                    "`tunecache conflicts` shows their ids."
                )
            now = datetime.now(UTC)
            namespace = await writes.remove(connection, namespace, [sequence], now)
            sequence = namespace.sequence + 1
            promoted = replace(
                entry, result=chosen.result, provenance=replace(chosen.provenance, created_at=now)
            )
            remaining = [
                ConflictingResult(entry.result, entry.provenance),
                *(conflict for conflict in conflicting if conflict is not chosen),
            ]
            await writes.insert(connection, namespace, {sequence: promoted})
            await conflicts.insert(
                connection,
                namespace,
                [(sequence, position, result) for position, result in enumerate(remaining)],
            )
            details = audit_details(EntryFilter(digests=[digest]))
            details["config"] = _config_for_audit_log(entry.kind, chosen.result)
            details["old_config"] = _config_for_audit_log(entry.kind, entry.result)
            changes = config_differences.between(entry.kind, entry.result, chosen.result)
            details["changes"] = [
                [part and part[:_MAX_AUDITED_CHARACTERS] for part in change]
                for change in changes[:_MAX_AUDITED_CHANGES]
            ]
            await history.start_epoch(
                connection,
                replace(namespace, sequence=sequence),
                "replace",
                actor=actor,
                reason=reason,
                now=now,
                entries=1,
                entry_filter=history.MATCHES_NOTHING,
                details=details,
            )
        source = TrafficSource(namespace_name, tuple(chosen.provenance.labels.items()))
        self._recorder.add(source, KeyDimensions.of(entry.key, entry.kind), "writes")
        return promoted

    async def dismiss(
        self, namespace_name: str, digest: str, result_id: str | None, *, actor: str, reason: str | None
    ) -> int:
        """Delete one of an entry's conflicting results, or all of them. Return how many were deleted."""
        async with self._database.transaction() as connection:
            namespace = await require_namespace(connection, namespace_name, lock=True)
            sequence, _ = await _require_entry(connection, namespace, digest)
            conflicting = (await conflicts.find(connection, namespace, [sequence]))[sequence]
            positions = [
                position
                for position, conflict in enumerate(conflicting)
                if result_id in (None, conflict.result.id)
            ]
            if positions:
                await conflicts.remove(connection, namespace, {sequence: positions})
                details = audit_details(EntryFilter(digests=[digest])) | {"conflicts": len(positions)}
                event = AuditEvent(datetime.now(UTC), namespace_name, "dismiss", actor, reason, details)
                await audit.record(connection, event)
        return len(positions)


async def _require_entry(connection: AsyncConnection, namespace: Namespace, digest: str) -> tuple[int, Entry]:
    page, _ = await listing.read(connection, namespace, PageRequest(EntryFilter(digests=[digest]), limit=1))
    if not page:
        raise NotFoundError(f"there is no entry {digest} in namespace {namespace.name}.")
    return page.popitem()


def _config_for_audit_log(kind: str, result: Result) -> str:
    return config_text(kind, result)[:_MAX_AUDITED_CHARACTERS]
