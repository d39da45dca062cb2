"""The in-process cache of entries, which evicts approximately the least recently used.

New and recently used entries go into the young half. When that is full it becomes the old half, and the
previous old half is dropped. A hit in the young half therefore changes nothing, and costs one dict lookup.
"""

from collections.abc import Collection, Mapping
from operator import attrgetter
from typing import NamedTuple

from tunecache.core.statistics import KeyDimensions

_OVERHEAD_BYTES = 250  # Python's objects take about this much for each entry.


class CachedEntry(NamedTuple):
    """An entry as ready-to-send JSON, with the statistics group that its hits are counted in."""

    group: KeyDimensions
    json: bytes
    tuning_seconds: float | None = None


_EMPTY: Mapping[str, CachedEntry] = {}


class MemoryTier:
    """A size-limited cache of entries by scope and digest. A scope names an epoch and a JSON format."""

    def __init__(self, max_bytes: int) -> None:
        self._half_bytes = max_bytes // 2
        self._free_bytes = self._half_bytes
        self._young: dict[str, dict[str, CachedEntry]] = {}
        self._old: dict[str, dict[str, CachedEntry]] = {}

    def get(self, scope: str, digest: str) -> CachedEntry | None:
        return self._young.get(scope, _EMPTY).get(digest) or self.get_many(scope, [digest]).get(digest)

    def get_many(self, scope: str, digests: Collection[str]) -> dict[str, CachedEntry]:
        get_young = self._young.get(scope, _EMPTY).get
        hits = {digest: entry for digest in digests if (entry := get_young(digest))}
        if len(hits) < len(digests) and (old := self._old.get(scope)):
            promoted = {digest: old.pop(digest) for digest in digests if digest in old}
            self.put(scope, promoted)
            hits |= promoted
        return hits

    def put(self, scope: str, entries: Mapping[str, CachedEntry]) -> None:
        size = sum(map(len, map(attrgetter("json"), entries.values()))) + _OVERHEAD_BYTES * len(entries)
        if entries and size <= self._free_bytes and self._young.get(scope, _EMPTY).keys().isdisjoint(entries):
            self._young.setdefault(scope, {}).update(entries)
            self._free_bytes -= size
        else:
            self._put_one_by_one(scope, entries)

    def _put_one_by_one(self, scope: str, entries: Mapping[str, CachedEntry]) -> None:
        for digest, entry in entries.items():
            size = len(entry.json) + _OVERHEAD_BYTES
            if size > self._half_bytes or digest in self._young.get(scope, _EMPTY):
                continue
            if size > self._free_bytes:
                self._old = self._young
                self._young = {}
                self._free_bytes = self._half_bytes
            self._young.setdefault(scope, {})[digest] = entry
            self._free_bytes -= size
