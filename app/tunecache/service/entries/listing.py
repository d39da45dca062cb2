"""Lists namespaces, entries and conflicts. It always reads the database, and never the caches."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core import gpu_models
from tunecache.core.entries import ConflictingResult, Entry, EntryFilter
from tunecache.core.namespaces import Namespace
from tunecache.core.statistics import KeyDimensions
from tunecache.core.tokens import Token
from tunecache.service.devices import device_names
from tunecache.service.namespaces import require_namespace
from tunecache.store.database import SCAN_SECONDS, Database
from tunecache.store.queries import (
    conflicts,
    devices,
    entries,
    jobs,
    listing,
    namespaces,
    similarity,
    statistics,
)
from tunecache.store.queries.listing import PageRequest as PageRequest
from tunecache.store.queries.listing import SearchWord

_MAX_FINGERPRINTS_PER_WORD = 20_000


@dataclass(frozen=True, slots=True)
class Page:
    """One page of entries, each with its conflicting results if those were requested."""

    namespace: Namespace | None
    entries: list[tuple[Entry, list[ConflictingResult]]] = field(default_factory=list)
    device_names: dict[str, str] = field(default_factory=dict)  # This maps fingerprints to readable names.
    next_after: int | None = None
    classic_hlos: dict[str, str] = field(default_factory=dict)  # This maps fingerprints to their HLO text.


@dataclass(frozen=True, slots=True)
class SearchResult:
    """One page of a search, with the number of matches from its start onwards."""

    page: Page
    matches: int
    is_complete: bool  # If this is false, more entries may match than were counted.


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
            names = await device_names(connection, namespace_name, {group.device for group in counts})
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
            keys = [entry.key for entry in by_sequence.values() if entry.key]
            return Page(
                namespace,
                [(entry, conflicting[sequence]) for sequence, entry in by_sequence.items()],
                await device_names(connection, namespace_name, {key.device for key in keys}),
                next_after,
                await similarity.texts_of_fingerprints(connection, namespace, {key.hlo for key in keys}),
            )

    async def search(self, namespace_name: str, request: PageRequest, words: Sequence[str]) -> SearchResult:
        async with self._database.connect() as connection:
            request = replace(request, words=await _search_words(connection, namespace_name, words))
        page = await self.page(namespace_name, request, with_conflicts=request.has_conflicts)
        if page.namespace is None or page.next_after is None or len(page.entries) < request.limit:
            return SearchResult(page, len(page.entries), is_complete=page.next_after is None)
        async with self._database.connect() as connection:
            rest = replace(request, after=page.next_after)
            later, is_complete = await listing.count(connection, page.namespace, rest)
        return SearchResult(page, len(page.entries) + later, is_complete)

    async def names_with_traffic(self, caller: Token) -> set[str]:
        """Return names that have had lookups or jobs. Such a namespace exists only after its first write."""
        async with self._database.connect() as connection:
            names = {*await statistics.namespaces_with_traffic(connection)}
            names.update(await jobs.counts_by_namespace(connection, over=0))
        return set(filter(caller.covers, names))


async def _search_words(
    connection: AsyncConnection, namespace_name: str, words: Sequence[str]
) -> list[SearchWord]:
    if not words or (namespace := await namespaces.find(connection, namespace_name)) is None:
        return []
    stored = await devices.with_entries(connection, namespace_name)
    names = await device_names(connection, namespace_name, stored)
    return [
        SearchWord(
            word,
            devices=[device for device in stored if _names_device(word, device, names.get(device, device))],
            fingerprints=await similarity.fingerprints_with(
                connection, namespace, word, _MAX_FINGERPRINTS_PER_WORD
            ),
        )
        for word in words
    ]


def _names_device(word: str, device: str, name: str) -> bool:
    """Return whether a word is in a device's name. A bare number is more likely to be a size in the HLO."""
    typed = gpu_models.words(word)
    in_name = typed <= gpu_models.words(gpu_models.short_name(name))
    return word == device or (bool(typed) and in_name and not word.isdecimal())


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
