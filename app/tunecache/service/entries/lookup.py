"""The outcome of a lookup, which reads produce and the statistics count."""

from dataclasses import dataclass, field

from tunecache.core.namespaces import Namespace
from tunecache.core.statistics import Tier
from tunecache.store.tiers.memory import CachedEntry


@dataclass(frozen=True, slots=True)
class Lookup:
    """The digests that were looked up, in order, and the entries that were found for them."""

    namespace: Namespace | None
    digests: list[str]
    hits: dict[str, CachedEntry] = field(default_factory=dict)
    tiers: dict[str, Tier] = field(default_factory=dict)  # A hit that is not listed came from memory.

    @property
    def missing(self) -> set[str]:
        return set(self.digests) - self.hits.keys()
