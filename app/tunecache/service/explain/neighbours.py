"""Finds the stored entries whose HLO is similar to a given one, by searching the signature index."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import Entry
from tunecache.core.namespaces import Namespace
from tunecache.hlo.similarity import signatures
from tunecache.hlo.similarity.diff import HloDiff
from tunecache.service import threads
from tunecache.service.explain import families
from tunecache.service.explain.families import Family
from tunecache.store.queries import similarity
from tunecache.store.queries.similarity import DeviceVersion, KernelRow, SimilaritySearch, hash64

_SIZES_PER_DIRECTION = 2  # A family contributes this many of the nearest smaller sizes, and as many larger.
_MAX_SIGNATURES = 24


@dataclass(frozen=True, slots=True)
class Neighbour:
    """A stored entry whose HLO is similar to the requested key's."""

    entry: Entry
    diff: HloDiff
    on_target: bool  # This is true if the entry has the requested device and version.


@dataclass(frozen=True, slots=True)
class Nearby:
    """What is stored near a requested key."""

    neighbours: Sequence[Neighbour] = ()  # The most similar comes first.
    # These sizes are stored on the target, for the dimension in which the first neighbour differs.
    sizes: Sequence[int] = ()
    family: Family | None = None  # This is the largest family on the target that the key would join.


async def find(
    connection: AsyncConnection, namespace: Namespace, kind: str, text: str, target: DeviceVersion, limit: int
) -> Nearby:
    """Find the neighbours of HLO `text`, and prefer those on the `target` device and version."""
    own_signatures = await threads.run(signatures.for_search, text)
    sizes = {hash64(kind, own.text): own.size for own in own_signatures}
    in_use = await similarity.in_use(connection, namespace, sizes)
    searched = sorted(in_use, key=lambda signature: (-sizes[signature], signature))[:_MAX_SIGNATURES]

    on_target: dict[KernelRow, bool] = {}
    for signature in searched:
        for device_version in (target, None):
            search = SimilaritySearch(signature, start=sizes[signature], device_version=device_version)
            if kernels := await _nearest_kernels(connection, namespace, search, text):
                for kernel in kernels:
                    on_target[kernel] = on_target.get(kernel, False) or device_version is not None
                break

    diffs = await threads.run(families.compare_all, text, on_target)
    ranked = sorted(
        diffs,
        key=lambda kernel: (
            not on_target[kernel],
            diffs[kernel].distance,
            _size_gap(diffs[kernel]),
            kernel.id,
        ),
    )
    neighbours = [
        Neighbour(entry, diffs[kernel], on_target[kernel])
        for kernel in ranked[:limit]
        for entry in await similarity.entries_with(
            connection, namespace, kernel.hlo, target if on_target[kernel] else None, limit=1
        )
    ]
    stored_sizes: list[int] = []
    if neighbours and (change := neighbours[0].diff.dimension_change):
        diffs_on_target = [diffs[kernel] for kernel in ranked if on_target[kernel]]
        stored_sizes = families.sizes_in_same_dimension(change, diffs_on_target)
    candidates = [
        await families.of_signature(connection, namespace, signature, target)
        for signature in searched
        if sizes[signature]
    ]
    largest = max(filter(None, candidates), key=lambda family: len(family.sizes), default=None)
    return Nearby(neighbours, stored_sizes, largest)


async def _nearest_kernels(
    connection: AsyncConnection, namespace: Namespace, search: SimilaritySearch, text: str
) -> list[KernelRow]:
    if search.start:
        larger = search._replace(start=search.start + 1)
        smaller = search._replace(start=search.start - 1, downwards=True)
        kernels = await similarity.find(connection, namespace, larger, _SIZES_PER_DIRECTION)
        kernels += await similarity.find(connection, namespace, smaller, _SIZES_PER_DIRECTION)
    else:
        kernels = await similarity.find(connection, namespace, search, families.MAX_KERNELS_PER_SIGNATURE)
    return [kernel for kernel in kernels if kernel.text != text]


def _size_gap(diff: HloDiff) -> int:
    return abs(diff.dimension_change.wanted - diff.dimension_change.stored) if diff.dimension_change else 0
