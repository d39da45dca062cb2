"""Links between entries and the names that a model has for their kernels.

A link refers to an hlo, so it applies to every device and version, and to entries that are written later. An
entry known only by digest has no hlo, so its digest can be linked instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tunecache.core.entries import Link, Submission
from tunecache.service.entries.listing import Page
from tunecache.service.explain import indexer
from tunecache.service.namespaces import check_room_for
from tunecache.store.database import SCAN_SECONDS, Database
from tunecache.store.queries import links, namespaces, similarity
from tunecache.store.queries.similarity import hash64

_MAX_SHOWN = 200  # The limit applies to the links of one entry.


@dataclass(frozen=True, slots=True)
class KernelLinks:
    """A kernel, and the links to add to it."""

    hlo: str
    fingerprint: str | None
    links: Sequence[Link]


@dataclass(frozen=True, slots=True)
class EntryLinks:
    """The links of an entry's kernel."""

    links: Sequence[Link] = ()
    classic_hlo: str | None = None  # If the entry's hlo is a fingerprint, this is the HLO text behind it.


def links_in(submissions: Sequence[Submission]) -> list[KernelLinks]:
    """Return the links that came with the entries of a full export."""
    kernels = []
    for submission in submissions:
        if (metadata := submission.metadata) and metadata.links:
            hlo = submission.key if isinstance(submission.key, str) else submission.key.hlo
            if metadata.classic_hlo:
                kernels.append(KernelLinks(metadata.classic_hlo, fingerprint=hlo, links=metadata.links))
            else:
                kernels.append(KernelLinks(hlo, fingerprint=None, links=metadata.links))
    return kernels


class LinkService:
    """Stores and reads the links between kernels and models."""

    def __init__(self, database: Database, max_namespaces: int) -> None:
        self._database = database
        self._max_namespaces = max_namespaces

    async def add(self, namespace_name: str, kernels: Sequence[KernelLinks]) -> None:
        async with self._database.transaction() as connection:
            namespace = await namespaces.find(connection, namespace_name)
            if namespace is None:
                await check_room_for(connection, namespace_name, self._max_namespaces)
                namespace = await namespaces.create_and_lock(connection, namespace_name)
        async with self._database.transaction(SCAN_SECONDS) as connection:
            await similarity.progress(connection, namespace, lock=True)
            fingerprints = {kernel.fingerprint: kernel.hlo for kernel in kernels if kernel.fingerprint}
            hlos = dict.fromkeys(kernel.hlo for kernel in kernels) | fingerprints
            await indexer.add(connection, namespace, hlos)
            new_links = (
                (link, hash64(namespace.id, hlo))
                for kernel in kernels
                for hlo in filter(None, (kernel.hlo, kernel.fingerprint))
                for link in kernel.links
            )
            await links.add(connection, namespace, new_links)

    async def of_first_entry(self, page: Page) -> EntryLinks:
        """Return the links of the entry on a page that was requested by digest, or none if it is empty."""
        if not (page.namespace and page.entries):
            return EntryLinks()
        entry, _ = page.entries[0]
        by_digest = hash64(page.namespace.id, entry.digest)
        by_hlo = hash64(page.namespace.id, entry.key.hlo) if entry.key else by_digest
        async with self._database.connect() as connection:
            entry_links = await links.of_kernels(connection, [by_hlo, by_digest], _MAX_SHOWN)
            classic_hlos = await similarity.classic_hlos(connection, [by_hlo])
        return EntryLinks(entry_links, classic_hlos.get(by_hlo))
