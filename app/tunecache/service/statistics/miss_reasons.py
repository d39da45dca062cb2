"""Classifies misses by what the cache held at the time. The statistics and the explanations both use it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.keys import Key
from tunecache.core.namespaces import FIRST_VERSION
from tunecache.core.statistics import KeyDimensions, Reason
from tunecache.kinds import registry
from tunecache.store.queries import history, misses, namespaces
from tunecache.store.queries.history import RecordedChange
from tunecache.store.queries.misses import RelatedEntry

_BATCH_KEYS = 500
_MAX_BUMPS = 1000
# If several reasons apply, the first of these is reported.
_REASONS_BY_PRIORITY: tuple[Reason, ...] = ("invalidated", "other_version", "other_toolchain", "other_device")


@dataclass(frozen=True, slots=True)
class Miss:
    """One lookup of a key that had no valid entry."""

    digest: str
    key: Key | None  # The key has a version. This is None if the lookup gave only a digest.
    used_default_version: bool  # If the key took the namespace's version, a bump has changed its digest.
    at: datetime
    tuning_seconds: float | None = None  # This is how long the job then took to tune the key.


@dataclass(frozen=True, slots=True)
class MissCause:
    """The reason for a miss, and the stored entry that shows it."""

    reason: Reason
    key: Key | None  # For a lookup by digest, an invalidated entry may reveal the key.
    nearest: RelatedEntry | None = None

    @property
    def nearest_fields(self) -> dict[str, str] | None:
        """The nearest entry, in the form in which it is stored with the miss."""
        if self.nearest is None:
            return None
        return {
            "digest": self.nearest.digest,
            "device": self.nearest.group.device,
            "version": self.nearest.group.version,
            "sequence": str(self.nearest.sequence),
        }


class _Candidate(NamedTuple):
    rank: int
    less_exact: bool  # This breaks ties between candidates of one rank.
    reason: Reason
    entry: RelatedEntry


async def find_causes(
    connection: AsyncConnection, namespace_name: str, missed: Sequence[Miss]
) -> list[MissCause]:
    """Return the cause of each miss, in order."""
    namespace = await namespaces.find(connection, namespace_name)
    if namespace is None:
        return [_classify(miss, miss.key, (), ()) for miss in missed]
    changes = await history.last_version_changes(connection, namespace, _MAX_BUMPS)
    causes = []
    for start in range(0, len(missed), _BATCH_KEYS):
        batch = missed[start : start + _BATCH_KEYS]
        by_digest, stored_keys = await misses.with_digest(
            connection, namespace, [miss.digest for miss in batch]
        )
        keys = [miss.key or stored_keys.get(miss.digest) for miss in batch]
        by_hlo = await misses.with_hlo(connection, namespace, list({key.hlo for key in keys if key}))
        causes += [
            _classify(miss, key, by_digest[miss.digest] + (by_hlo[key.hlo] if key else []), changes)
            for miss, key in zip(batch, keys, strict=True)
        ]
    return causes


def classify_difference(requested: KeyDimensions, stored: KeyDimensions) -> tuple[Reason, int]:
    """Return why a valid entry with the requested hlo is not a hit, and a rank that is lower if closer."""
    reason = registry.named(requested.kind).miss_reason(requested, stored)
    return reason, _REASONS_BY_PRIORITY.index(reason)


def _would_have_hit(miss: Miss, entry: RelatedEntry, changes: Sequence[RecordedChange]) -> bool:
    """Return whether a lookup without a version would have found an entry at the time it was written."""
    if not miss.used_default_version:
        return False
    versions = [FIRST_VERSION, *(change.version for change in changes if change.sequence < entry.sequence)]
    return registry.named(entry.group.kind).has_variants or entry.group.version == str(versions[-1])


def _classify(
    miss: Miss, key: Key | None, related: Sequence[RelatedEntry], changes: Sequence[RecordedChange]
) -> MissCause:
    requested = KeyDimensions.of(key)
    bumps = (change for change in changes if change.action == "bump" and change.created_at <= miss.at)
    last_bump = max((bump.sequence for bump in bumps), default=0)
    candidates: list[_Candidate] = []
    for entry in related:
        same_key = entry.digest == miss.digest
        stored = entry.group
        if entry.created_at > miss.at or not (same_key or stored.kind == requested.kind):
            continue
        if entry.sequence < last_bump or (entry.invalidated_at and entry.invalidated_at <= miss.at):
            if same_key or (stored.device == requested.device and _would_have_hit(miss, entry, changes)):
                candidates.append(_Candidate(0, not same_key, "invalidated", entry))
        elif not same_key:  # A valid entry with the same key was still being written when the key missed.
            reason, rank = classify_difference(requested, stored)
            candidates.append(_Candidate(rank, stored.version != requested.version, reason, entry))
    if not candidates:
        return MissCause("new_hlo" if key else "unknown", key)
    best = min(
        candidates, key=lambda candidate: (candidate.rank, candidate.less_exact, -candidate.entry.sequence)
    )
    return MissCause(best.reason, key, best.entry)
