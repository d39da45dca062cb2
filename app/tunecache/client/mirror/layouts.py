"""Arranges entries as the files of XLA's cache directory, whose layout depends on the release.

A classic entry always has a file of its own. A fingerprint entry has one up to JAX 0.12.1. From 0.12.2 on,
all fingerprint entries of a device share one file.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from operator import attrgetter
from typing import Literal

from tunecache.client.mirror.feed import OTHER_VARIANT, Entry
from tunecache.kinds.xla import releases
from tunecache.kinds.xla.paths import CLASSIC_FILE, DEVICE_FILE, device_path, fingerprint_path
from tunecache.kinds.xla.proto import wire

Layout = Literal["file for each entry", "file for each device", "both"]

_FIRST_JAX_WITH_DEVICE_FILES = (0, 12, 2)
_DEVICE_FIELD, _ENTRIES_FIELD = 1, 3  # These are fields of XLA's message AutotuneCache.


def for_jax(jax: tuple[int, ...] | None) -> Layout:
    """Return the layout that a release reads. Every release ignores the other layout's files."""
    if jax is None or jax > releases.NEWEST_JAX:
        return "both"
    return "file for each device" if jax >= _FIRST_JAX_WITH_DEVICE_FILES else "file for each entry"


def select(entries: Collection[Entry], layout: Layout) -> list[Entry]:
    """Return the entries that a directory can hold. A file for one entry holds only the best variant."""
    if layout == "file for each device":
        return [entry for entry in entries if entry.path]
    best = {entry.path: entry for entry in entries if entry.path}
    if len(best) < len(entries):
        best = {entry.path: entry for entry in sorted(entries) if entry.path}
    return list(best.values())


def files(selected: Collection[Entry], layout: Layout) -> dict[str, bytes]:
    """Return the content of each file."""
    if layout == "file for each entry":
        return {entry.path: entry.body for entry in selected}
    own_files = {entry.path: entry.body for entry in selected if layout == "both" or "/" not in entry.path}
    by_device = defaultdict(list)
    # XLA takes the first variant that it can use, even if a later one would match exactly.
    best_first = sorted((entry for entry in selected if "/" in entry.path), reverse=True)
    for entry in sorted(best_first, key=attrgetter("path")):
        by_device[device_path(entry.path)].append(entry.body)
    return own_files | {
        path: wire.record(_DEVICE_FIELD, path.partition("/")[0].encode()) + device_file(bodies)
        for path, bodies in by_device.items()
    }


def device_file(bodies: Iterable[bytes]) -> bytes:
    return b"".join([wire.record(_ENTRIES_FIELD, body) for body in bodies])


def bodies_in(path: str, content: bytes) -> list[bytes]:
    """Split a file into its entries. This raises InvalidInputError if a device's file is damaged."""
    if not DEVICE_FILE.fullmatch(path):
        return [content]
    records = wire.records(content)
    return [body for number, body in records if number == _ENTRIES_FIELD and isinstance(body, bytes)]


def entry_in(path: str, body: bytes) -> Entry:
    """Identify one of a file's entries. This raises InvalidInputError if it has no valid key."""
    if classic := CLASSIC_FILE.fullmatch(path):
        return Entry(OTHER_VARIANT, 0, classic[1], path, body)
    from tunecache.kinds.xla import fingerprint  # It loads protobuf, which most runs do not need.

    key = fingerprint.key_of_entry(body)
    return Entry(OTHER_VARIANT, 0, key.digest, fingerprint_path(key), body)


def entries_in(contents: Mapping[str, bytes]) -> dict[str, Entry]:
    """Reverse `files`. The variants keep their order."""
    entries = (
        entry_in(path, body) for path, content in contents.items() for body in bodies_in(path, content)
    )
    return {entry.digest: entry._replace(sequence=-position) for position, entry in enumerate(entries)}
