"""Facets index the filters of invalidations, so that a write reads only those that could match its entries.

A filter is recorded under the facets of its narrowest condition. An entry that the filter matches always has
one of them. The facets are stored, so their format cannot change.
"""

from tunecache.core.artifacts import Upload
from tunecache.core.entries import Entry, EntryFilter

_ANY_ENTRY = "all"
_DIGEST_ONLY = "digest only"  # An entry that is known only by its digest could be of any device and version.


def of_filter(entry_filter: EntryFilter) -> set[str]:
    if entry_filter.digests is not None:
        return set(map(of_digest, entry_filter.digests))
    if entry_filter.labels:
        name, value = min(entry_filter.labels.items())
        return {f"label {name}={value}"}
    if entry_filter.writer is not None:
        return {f"writer {entry_filter.writer}"}
    if entry_filter.devices:
        return {_DIGEST_ONLY, *(f"device {device}" for device in entry_filter.devices)}
    if entry_filter.version is not None:
        return {_DIGEST_ONLY, f"version {entry_filter.version}"}
    if entry_filter.kind is not None:
        return {f"kind {entry_filter.kind}"}
    return {_ANY_ENTRY}


def of_digest(digest: str) -> str:
    return f"digest {digest}"


def of_artifact(upload: Upload) -> list[str]:
    labels = (f"label {name}={value}" for name, value in upload.labels.items())
    return [_ANY_ENTRY, f"device {upload.device}", *labels]


def shared_by_similar_entries(entry: Entry) -> frozenset[str]:
    """Return all of an entry's facets except that of its digest."""
    of_key = (f"device {entry.key.device}", f"version {entry.key.version}") if entry.key else (_DIGEST_ONLY,)
    labels = (f"label {name}={value}" for name, value in entry.provenance.labels.items())
    return frozenset(
        (_ANY_ENTRY, f"kind {entry.kind}", f"writer {entry.provenance.writer}", *of_key, *labels)
    )
