"""Claims let a fleet tune each key once. They only save work, so losing one never gives a wrong result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Literal

from tunecache.core.entries import Entry, Provenance, Result
from tunecache.core.keys import XLA, KeyOrDigest, with_default_version
from tunecache.core.namespaces import Namespace
from tunecache.service.entries import later_invalidations
from tunecache.service.entries.lookup import Lookup
from tunecache.service.entries.reads import ReadService
from tunecache.service.settings import Settings
from tunecache.store.database import Database
from tunecache.store.queries import claims, entries, namespaces

CannotShare = Literal["outdated", "quota"]


@dataclass(frozen=True, slots=True)
class MissingKeys:
    """What a caller is told about the digests that did not hit, beyond the fact that they missed."""

    claimed: set[str] = field(default_factory=set)
    pending: set[str] = field(default_factory=set)
    cannot_share: Mapping[str, CannotShare] = field(default_factory=dict)


def _scope(namespace_name: str, namespace: Namespace | None) -> str:
    """Return the scope of a namespace's claims, which changes with the epoch.

    Within an epoch a written key always hits, so a write does not need to delete its claim. The first epoch
    is left out of the scope, because claims must survive the write that creates the namespace.
    """
    return (
        f"{namespace_name}:{namespace.epoch}" if namespace and namespace.epoch_started_at else namespace_name
    )


class ClaimService:
    """Grants and releases claims, so that one machine tunes a key while the others wait.

    A caller whose result would be refused gets no claim, because the others would wait for it in vain.
    """

    def __init__(self, database: Database, reads: ReadService, settings: Settings) -> None:
        self._database = database
        self._reads = reads
        self._settings = settings

    async def find_outdated(
        self,
        keys: Sequence[KeyOrDigest],
        lookup: Lookup,
        since_epoch: str,
        writer: str,
        labels: Mapping[str, str],
    ) -> dict[str, CannotShare]:
        """Return the missing digests for which a write with these options would be outdated."""
        namespace = lookup.namespace
        if namespace is None:  # A write would create the namespace, with an epoch that nobody has seen.
            return dict.fromkeys(lookup.missing, "outdated")
        if since_epoch == namespace.epoch or not lookup.missing:
            return {}
        provenance = Provenance(writer, labels, datetime.now(UTC))
        unwritten = [
            _unwritten_entry(digest, with_default_version(key, namespace.version), provenance)
            for key, digest in zip(keys, lookup.digests, strict=True)
            if digest not in lookup.hits
        ]
        async with self._database.connect() as connection:
            outdated = await later_invalidations.outdated_writes(
                connection, namespace, since_epoch, unwritten
            )
        return {
            entry.digest: "outdated"
            for entry, is_outdated in zip(unwritten, outdated, strict=True)
            if is_outdated
        }

    async def claim(
        self,
        namespace_name: str,
        keys: Sequence[KeyOrDigest],
        lookup: Lookup,
        outdated: Mapping[str, CannotShare],
        *,
        holder: str,
        seconds: float,
    ) -> tuple[Lookup, MissingKeys]:
        """Claim the keys that `lookup` missed. Return a lookup that may be newer, and its missing keys."""
        missing = lookup.missing
        cannot_share = dict(outdated)
        if missing and await self._is_full(namespace_name):
            cannot_share = {digest: outdated.get(digest, "quota") for digest in missing}
        scope = _scope(namespace_name, lookup.namespace)
        claimed: set[str] = set()
        if claimable := missing - cannot_share.keys():
            async with self._database.transaction() as connection:
                now = datetime.now(UTC)
                until = now + timedelta(seconds=seconds)
                claimed = await claims.take(connection, scope, claimable, holder, now, until)
        unclaimed = set(cannot_share)
        if unclaimed:
            async with self._database.connect() as connection:
                unclaimed -= await claims.held_by_others(
                    connection, scope, list(unclaimed), holder, datetime.now(UTC)
                )
        # The previous holder may have written its result and released its claim since the first lookup.
        if claimed or unclaimed:
            second_lookup = await self._reads.lookup(namespace_name, keys)
            lookup = replace(second_lookup, tiers=second_lookup.tiers | lookup.tiers)
        return lookup, MissingKeys(claimed, lookup.missing - claimed - unclaimed, cannot_share)

    async def _is_full(self, namespace_name: str) -> bool:
        quota = self._settings.quota(namespace_name)
        if quota is None:
            return False
        async with self._database.connect() as connection:
            return (await entries.totals(connection, [namespace_name])).get(namespace_name, 0) >= quota

    async def release(self, namespace_name: str, digests: Sequence[str], holder: str) -> int:
        async with self._database.transaction() as connection:
            return await claims.release(
                connection,
                _scope(namespace_name, await namespaces.find(connection, namespace_name)),
                digests,
                holder,
            )


def _unwritten_entry(digest: str, key: KeyOrDigest, provenance: Provenance) -> Entry:
    """Return the entry that a write of the key would submit. No filter looks at its result."""
    no_result = Result(text=None, binary=None)
    if isinstance(key, str):
        return Entry(digest, XLA, None, no_result, provenance)
    return Entry(digest, key.kind, key, no_result, provenance)
