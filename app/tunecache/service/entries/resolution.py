"""Decides the outcome of each submitted result, with no I/O. The first writer of a key wins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tunecache.core.entries import MAX_CONFLICTS, ConflictingResult, Entry, Outcome, Result, Status
from tunecache.core.errors import InvalidInputError, QuotaError
from tunecache.core.keys import Key
from tunecache.kinds import registry
from tunecache.store.queries.writes import Winner


@dataclass(slots=True)
class WriteResolver:
    """Resolves the writes of one transaction, in order, against the stored winners."""

    winners: dict[str, Winner]
    sequence: int
    remaining_quota: int | None  # This is None if the namespace has no quota.
    added: dict[int, Entry] = field(default_factory=dict)
    supplied_keys: dict[int, Key] = field(default_factory=dict)
    replaced: dict[str, int] = field(
        default_factory=dict
    )  # The values are the old winners' sequence numbers.
    toolchain_uses: set[tuple[str, str]] = field(default_factory=set)
    conflicts: list[tuple[Winner, ConflictingResult]] = field(default_factory=list)

    def resolve(self, entries: Sequence[Entry], outdated: Sequence[bool], *, replace: bool) -> list[Outcome]:
        """Return the outcome of each entry of one write. A rejected write changes nothing."""
        current = [entry for entry, is_outdated in zip(entries, outdated, strict=True) if not is_outdated]
        self._check_kinds(current)
        self._reserve_quota(current)
        outcomes: list[Outcome] = []
        seen: set[str] = set()
        for entry, is_outdated in zip(entries, outdated, strict=True):
            status: Status = "outdated"
            if not is_outdated:
                # The first result also wins within one write. Otherwise, retrying a replace would change the
                # winner.
                status = self.submit(entry, replace=replace and entry.digest not in seen)
                seen.add(entry.digest)
            winner = self.winners.get(entry.digest)
            outcomes.append(Outcome(entry.digest, status, winner.result if winner else None))
        return outcomes

    def submit(self, entry: Entry, *, replace: bool = False) -> Status:
        """Decide what becomes of one entry, without checking its kind or the quota."""
        winner = self.winners.get(entry.digest)
        same = winner is not None and _same_config(winner.kind, winner.result, entry.result)
        if winner is None or (replace and not same):
            self.sequence += 1
            self.added[self.sequence] = entry
            self.winners[entry.digest] = Winner(
                self.sequence, entry.kind, entry.key is not None, entry.result
            )
            if winner is None:
                return "stored"
            self.replaced[entry.digest] = winner.sequence
            return "replaced"
        if entry.key and not winner.has_key:
            self.supplied_keys[winner.sequence] = entry.key
            winner.has_key = True
        if same:
            return "exists"
        self.conflicts.append((winner, ConflictingResult(entry.result, entry.provenance)))
        return "conflict"

    def new_conflicts(
        self, recorded: Mapping[int, list[ConflictingResult]]
    ) -> list[tuple[int, int, ConflictingResult]]:
        """Return (entry's sequence number, position, result) for each conflict that must be stored.

        A config that is already recorded is skipped, and so is any beyond `MAX_CONFLICTS`.
        """
        configs: dict[int, list[str | bytes]] = {}
        to_store = []
        for winner, conflict in self.conflicts:
            config = registry.named(winner.kind).config
            if winner.sequence not in configs:
                configs[winner.sequence] = [config(old.result) for old in recorded.get(winner.sequence, ())]
            known_configs = configs[winner.sequence]
            if (
                len(known_configs) < MAX_CONFLICTS
                and (conflicting_config := config(conflict.result)) not in known_configs
            ):
                to_store.append((winner.sequence, len(known_configs), conflict))
                known_configs.append(conflicting_config)
        return to_store

    def _reserve_quota(self, entries: Sequence[Entry]) -> None:
        if self.remaining_quota is None:
            return
        new_entries = len({entry.digest for entry in entries} - self.winners.keys())
        if new_entries and new_entries > self.remaining_quota:
            raise QuotaError(
                f"its quota leaves room for {max(self.remaining_quota, 0):,} more, and this write has "
                f"{new_entries:,}. Nothing was stored. "
                "Invalidate entries, or raise TUNECACHE_QUOTAS on the server."
            )
        self.remaining_quota -= new_entries

    def _check_kinds(self, entries: Sequence[Entry]) -> None:
        """Reject a write by digest to an entry of another kind, because a bare digest implies `xla`."""
        submitted_kinds: dict[str, str] = {}
        for entry in entries:
            winner = self.winners.get(entry.digest)
            kind = winner.kind if winner else submitted_kinds.setdefault(entry.digest, entry.kind)
            if kind != entry.kind:
                raise InvalidInputError(
                    f"{entry.digest} names an entry of kind {kind}, not {entry.kind}. Only xla entries can "
                    "be written by digest. Give the key, or invalidate the existing entry."
                )


def _same_config(kind: str, first: Result, second: Result) -> bool:
    config = registry.named(kind).config
    return first.value == second.value or config(first) == config(second)
