"""Classifies misses by what the cache held at the time. The statistics and the explanations both use it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.keys import Key
from tunecache.core.statistics import KeyDimensions, Reason
from tunecache.kinds import registry
from tunecache.store.queries import history, misses, namespaces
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


@dataclass(frozen=True, slots=True)
class MissCause:
    """The reason for a miss, and the stored entry that shows it."""

    reason: Reason
    key: Key | None  # For a lookup by digest, an invalidated entry may reveal the key.
    nearest: RelatedEntry | None = None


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
        return [_classify(miss, miss.key, (), {}) for miss in missed]
    bumps = await history.last_bumps(connection, namespace, _MAX_BUMPS)
    causes = []
    for start in range(0, len(missed), _BATCH_KEYS):
        batch = missed[start : start + _BATCH_KEYS]
        by_digest, stored_keys = await misses.with_digest(
            connection, namespace, [miss.digest for miss in batch]
        )
        keys = [miss.key or stored_keys.get(miss.digest) for miss in batch]
        by_hlo = await misses.with_hlo(connection, namespace, list({key.hlo for key in keys if key}))
        causes += [
            _classify(miss, key, by_digest[miss.digest] + (by_hlo[key.hlo] if key else []), bumps)
            for miss, key in zip(batch, keys, strict=True)
        ]
    return causes


def classify_difference(requested: KeyDimensions, stored: KeyDimensions) -> tuple[Reason, int]:
    """Return why a valid entry with the requested hlo is not a hit, and a rank that is lower if closer."""
    reason = registry.named(requested.kind).miss_reason(requested, stored)
    return reason, _REASONS_BY_PRIORITY.index(reason)


def _classify(
    miss: Miss, key: Key | None, related: Sequence[RelatedEntry], bumps: Mapping[int, datetime]
) -> MissCause:
    requested = KeyDimensions.of(key)
    last_bump = max((sequence for sequence, at in bumps.items() if at <= miss.at), default=0)
    candidates: list[_Candidate] = []
    for entry in related:
        same_key = entry.digest == miss.digest
        stored = entry.group
        if entry.created_at > miss.at or not (same_key or stored.kind == requested.kind):
            continue
        if entry.sequence < last_bump or (entry.invalidated_at and entry.invalidated_at <= miss.at):
            if same_key or stored.device == requested.device:
                # An invalidated entry of another version is the cause only if the bump changed the key's
                # version, or if there is no other cause.
                rank = 0 if same_key or miss.used_default_version else len(_REASONS_BY_PRIORITY)
                candidates.append(_Candidate(rank, not same_key, "invalidated", entry))
        elif not same_key:  # A valid entry with the same key was still being written when the key missed.
            reason, rank = classify_difference(requested, stored)
            candidates.append(_Candidate(rank, stored.version != requested.version, reason, entry))
    if not candidates:
        return MissCause("new_hlo" if key else "unknown", key)
    best = min(
        candidates, key=lambda candidate: (candidate.rank, candidate.less_exact, -candidate.entry.sequence)
    )
    return MissCause(best.reason, key, best.entry)
