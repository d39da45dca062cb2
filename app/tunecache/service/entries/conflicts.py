"""Lets an admin choose another winner for a key that has conflicting results."""

from dataclasses import replace
from datetime import UTC, datetime

from tunecache.core.entries import ConflictingResult, Entry, EntryFilter, Result
from tunecache.core.errors import NotFoundError, excerpt
from tunecache.core.statistics import KeyDimensions
from tunecache.kinds.registry import config_text
from tunecache.service.coherence import Coherence
from tunecache.service.entries.invalidation import audit_details
from tunecache.service.entries.listing import PageRequest
from tunecache.service.namespaces import require_namespace
from tunecache.service.statistics.recorder import StatsRecorder, TrafficSource
from tunecache.store.database import WRITE_SECONDS
from tunecache.store.queries import conflicts, history, listing, writes


class ConflictService:
    """Resolves conflicts on an admin's request."""

    def __init__(self, coherence: Coherence, recorder: StatsRecorder) -> None:
        self._coherence = coherence
        self._recorder = recorder

    async def promote(
        self, namespace_name: str, digest: str, result_id: str, *, actor: str, reason: str | None
    ) -> Entry:
        """Swap a conflicting result with the winner. The promoted result keeps its writer and labels."""
        async with self._coherence.invalidating_transaction(WRITE_SECONDS) as connection:
            namespace = await require_namespace(connection, namespace_name, lock=True)
            entry_filter = EntryFilter(digests=[digest])
            page, _ = await listing.read(connection, namespace, PageRequest(entry_filter, limit=1))
            if not page:
                raise NotFoundError(f"there is no entry {digest} in namespace {namespace_name}.")
            ((sequence, entry),) = page.items()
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
            details = audit_details(entry_filter)
            details["config"] = _config_for_audit_log(entry.kind, chosen.result)
            details["old_config"] = _config_for_audit_log(entry.kind, entry.result)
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


def _config_for_audit_log(kind: str, result: Result) -> str:
    return config_text(kind, result)[:500]
