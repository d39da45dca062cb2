"""Finds the entries that an invalidation would have removed if they had been stored at the time.

A change that has been undone does not count. In doubt, a filter matches: its conditions on layers are
ignored, and an entry that is known only by its digest matches any device and version.
"""

from collections.abc import Sequence
from itertools import chain

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core import facets
from tunecache.core.entries import Entry, EntryFilter
from tunecache.core.namespaces import Namespace
from tunecache.store.queries import history


async def outdated_writes(
    connection: AsyncConnection, namespace: Namespace, since_epoch: str, entries: Sequence[Entry]
) -> list[bool]:
    """Return whether each entry of a write is outdated. `since_epoch` must not be the current epoch.

    Conditions on time are ignored, because it is not known when a result was tuned.
    """
    start = await history.start_of_epoch(connection, namespace, since_epoch, skip_undone=True)
    if start is None:
        return [True] * len(entries)
    matching = await _matching_filters(connection, namespace, start, entries)
    return [any(groups) for groups in matching]


async def still_invalid(
    connection: AsyncConnection, namespace: Namespace, sequence: int, entries: Sequence[Entry]
) -> list[bool]:
    """Return whether an invalidation after `sequence` matches each entry."""
    matching = await _matching_filters(connection, namespace, sequence, entries)
    return [
        any(_matches_time(entry_filter, entry) for entry_filter in chain(*groups))
        for entry, groups in zip(entries, matching, strict=True)
    ]


async def _matching_filters(
    connection: AsyncConnection, namespace: Namespace, sequence: int, entries: Sequence[Entry]
) -> list[tuple[list[EntryFilter], list[EntryFilter]]]:
    """Return the filters that match each entry, whatever its time: those with its digest, and the others."""
    shared_facets = list(map(facets.shared_by_similar_entries, entries))
    # Entries with the same shared facets match the same filters, so only one of them is compared.
    samples = dict(zip(shared_facets, entries, strict=True))
    wanted = {facets.of_digest(entry.digest) for entry in entries}.union(*samples)
    by_facet = await history.filters_after(connection, namespace, sequence, list(wanted))

    def matching(entry: Entry, facet: str) -> list[EntryFilter]:
        return [entry_filter for entry_filter in by_facet.get(facet, ()) if _matches(entry_filter, entry)]

    of_samples = {
        shared: [entry_filter for facet in shared for entry_filter in matching(sample, facet)]
        for shared, sample in samples.items()
    }
    return [
        (matching(entry, facets.of_digest(entry.digest)), of_samples[shared])
        for entry, shared in zip(entries, shared_facets, strict=True)
    ]


def _matches(entry_filter: EntryFilter, entry: Entry) -> bool:
    if entry.key is not None:
        if entry_filter.devices and entry.key.device not in entry_filter.devices:
            return False
        if entry_filter.version not in (None, str(entry.key.version)):
            return False
    return (
        entry_filter.kind in (None, entry.kind)
        and entry_filter.writer in (None, entry.provenance.writer)
        and entry_filter.labels.items() <= entry.provenance.labels.items()
    )


def _matches_time(entry_filter: EntryFilter, entry: Entry) -> bool:
    created_at = entry.provenance.created_at
    return (entry_filter.since is None or created_at >= entry_filter.since) and (
        entry_filter.until is None or created_at < entry_filter.until
    )
