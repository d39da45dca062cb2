"""Lists namespaces, entries and conflicts. It always reads the database, and never the caches."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import GPU_LABEL, ConflictingResult, Entry, EntryFilter
from tunecache.core.namespaces import Namespace
from tunecache.core.statistics import KeyDimensions
from tunecache.core.tokens import Token
from tunecache.kinds.xla.paths import DEVICE_FINGERPRINT
from tunecache.service.namespaces import device_names, require_namespace
from tunecache.store.database import SCAN_SECONDS, Database
from tunecache.store.queries import conflicts, entries, listing, namespaces
from tunecache.store.queries.listing import PageRequest as PageRequest


@dataclass(frozen=True, slots=True)
class Page:
    """One page of entries, each with its conflicting results if those were requested."""

    namespace: Namespace | None
    entries: list[tuple[Entry, list[ConflictingResult]]] = field(default_factory=list)
    device_names: dict[str, str] = field(default_factory=dict)  # This maps fingerprints to readable names.
    next_after: int | None = None


@dataclass(frozen=True, slots=True)
class Inventory:
    """The number of valid entries in a namespace, by kind, device and version."""

    namespace: Namespace | None
    entries: dict[KeyDimensions, int]
    device_names: dict[str, str]


class ListingService:
    """Lists what the cache holds."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def namespace(self, namespace_name: str) -> Namespace:
        async with self._database.connect() as connection:
            return await require_namespace(connection, namespace_name)

    async def namespaces(self, caller: Token) -> list[Namespace]:
        async with self._database.connect() as connection:
            return [
                namespace
                for namespace in await namespaces.list_all(connection)
                if caller.covers(namespace.name)
            ]

    async def inventory(self, namespace_name: str) -> Inventory:
        async with self._database.connect() as connection:
            namespace = await namespaces.find(connection, namespace_name)
            counts = await entries.counts_by_group(connection, namespace) if namespace else {}
            names = await device_names(connection, namespace, {group.device for group in counts})
        return Inventory(namespace, counts, names)

    async def page(self, namespace_name: str, request: PageRequest, *, with_conflicts: bool = False) -> Page:
        async with self._database.connect() as connection:
            namespace = await namespaces.find(connection, namespace_name)
            if namespace is None:
                return Page(None)
            if not await _may_match(connection, namespace, request.entry_filter):
                return Page(namespace)
        async with self._database.connect(SCAN_SECONDS) as connection:
            by_sequence, next_after = await listing.read(connection, namespace, request)
            conflicting = await conflicts.find(
                connection, namespace, list(by_sequence) if with_conflicts else []
            )
            names = await device_names(
                connection, namespace, {entry.key.device for entry in by_sequence.values() if entry.key}
            )
        names |= _gpu_models(by_sequence.values())
        return Page(
            namespace,
            [(entry, conflicting[sequence]) for sequence, entry in by_sequence.items()],
            names,
            next_after,
        )


def _gpu_models(listed: Iterable[Entry]) -> dict[str, str]:
    """Return the model that the JAX plugin has reported for each device that XLA names by a fingerprint."""
    return {
        entry.key.device: entry.provenance.labels[GPU_LABEL]
        for entry in listed
        if entry.key
        and GPU_LABEL in entry.provenance.labels
        and DEVICE_FINGERPRINT.fullmatch(entry.key.device)
    }


async def _may_match(connection: AsyncConnection, namespace: Namespace, entry_filter: EntryFilter) -> bool:
    """Check the inventory for the filter's combination of kind, device and version.

    Every block may contain both a kind and a device although no entry has the two together, and the listing
    would then read every block.
    """
    return entry_filter.kind is None or any(
        group.kind == entry_filter.kind
        and group.device in (entry_filter.devices or [group.device])
        and entry_filter.version in (None, group.version)
        for group in await entries.counts_by_group(connection, namespace)
    )
