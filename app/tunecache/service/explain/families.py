"""Finds families: sets of stored keys that differ only in the size of one dimension."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.hlo_summary import summarize_hlo
from tunecache.core.namespaces import Namespace
from tunecache.hlo.similarity import diff, signatures
from tunecache.hlo.similarity.diff import DimensionChange, HloDiff
from tunecache.service import threads
from tunecache.service.explain import indexer
from tunecache.store.database import SCAN_SECONDS, Database
from tunecache.store.queries import namespaces, similarity
from tunecache.store.queries.similarity import DeviceVersion, KernelRow, SimilaritySearch, hash64

MAX_KERNELS_PER_SIGNATURE = 8

_MIN_LISTED_SIZE = 3


@dataclass(frozen=True, slots=True)
class Family:
    """A set of stored keys that differ in one dimension."""

    hlo: str  # This is the HLO of one member.
    dimension: str
    sizes: Sequence[int]

    @property
    def kernel(self) -> str:
        return summarize_hlo(self.hlo)


@dataclass(frozen=True, slots=True)
class FamilyList:
    """The largest families of a namespace."""

    namespace: Namespace | None
    families: list[Family]
    unindexed: int  # At most this many entries are too new to be included.


class FamilyService:
    """Lists the largest families, which are the usual cause of a low hit rate."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def largest(self, namespace_name: str, limit: int) -> FamilyList:
        unindexed = await indexer.catch_up(self._database, namespace_name)
        async with self._database.connect(SCAN_SECONDS) as connection:
            namespace = await namespaces.find(connection, namespace_name)
            if namespace is None:
                return FamilyList(namespace=None, families=[], unindexed=0)
            # Fetch extra candidates, because the members of some may have been invalidated.
            candidates = await similarity.largest_families(connection, namespace, at_least=2, limit=3 * limit)
            families = [
                await of_signature(connection, namespace, signature, None) for signature in candidates
            ]
        large = [family for family in families if family and len(family.sizes) >= _MIN_LISTED_SIZE]
        large.sort(key=lambda family: -len(family.sizes))
        return FamilyList(namespace, large[:limit], unindexed)


async def of_signature(
    connection: AsyncConnection, namespace: Namespace, signature: int, device_version: DeviceVersion | None
) -> Family | None:
    """Return the family of the kernels that share `signature`, or None if they do not form one."""
    search = SimilaritySearch(signature, device_version=device_version)
    members = await similarity.find(connection, namespace, search, limit=2)
    if len(members) < 2:
        return None
    first, second = members
    difference = await threads.run(diff.compare, first.text, second.text)
    if difference is None or difference.dimension_change is None:
        return None

    # A member whose varying size happens to equal another of its sizes lacks the family's signature, so
    # also compare the kernels that share a signature with no size.
    kind = indexer.kind_of(first)
    own_signatures = await threads.run(signatures.for_search, first.text)
    unsized = [hash64(kind, own.text) for own in own_signatures if not own.size]
    others: list[KernelRow] = []
    for shared in await similarity.in_use(connection, namespace, unsized):
        other_search = SimilaritySearch(shared, device_version=device_version)
        others += await similarity.find(connection, namespace, other_search, MAX_KERNELS_PER_SIGNATURE)
    diffs = await threads.run(compare_all, first.text, others)
    sizes = {
        *await similarity.sizes(connection, namespace, search),
        *sizes_in_same_dimension(difference.dimension_change, diffs.values()),
    }
    return Family(first.text, difference.dimension_change.name, sorted(sizes))


def compare_all(text: str, kernels: Iterable[KernelRow]) -> dict[KernelRow, HloDiff]:
    """Compare HLO text with each kernel, and leave out the kernels that are not similar."""
    return {kernel: difference for kernel in kernels if (difference := diff.compare(text, kernel.text))}


def sizes_in_same_dimension(change: DimensionChange, diffs: Iterable[HloDiff]) -> list[int]:
    """Return the stored sizes of the diffs that change the same dimension as `change`."""
    return [
        other.dimension_change.stored
        for other in diffs
        if other.dimension_change and other.dimension_change.places == change.places
    ]
