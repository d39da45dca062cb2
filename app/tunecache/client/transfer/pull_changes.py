"""Updates a pulled directory from the server's changes, so that only what has changed is downloaded."""

import base64
import hashlib
import json
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tunecache.client.api import ApiClient, Fields
from tunecache.client.atomic_files import atomic_write
from tunecache.client.schemas import ChangeOut, ChangesOut, RemovalOut
from tunecache.client.transfer import pull_directory
from tunecache.core.keys import XLA, XLA_FINGERPRINT

_FORMAT = 1
_STATE_FILE = f"{pull_directory.STATE_FOLDER}/changes.json"
_FILTERS = ("device", "version", "kind", "toolchain")


class _KnownEntry(NamedTuple):
    """An entry that the server has sent. Of two variants, the first two fields decide which gets the file."""

    preferred: bool
    sequence: int
    path: str | None  # This is None if a directory cannot hold the result.
    content_hash: str


@dataclass(slots=True)
class _Copy:
    """The entries that were valid at a cursor. This says nothing about which files are on disk."""

    cursor: str | None = None
    entries: dict[str, _KnownEntry] = field(default_factory=dict)
    contents: dict[str, bytes] = field(default_factory=dict)  # These were downloaded by this pull, by hash.

    def apply(self, change: ChangeOut | RemovalOut) -> int:
        """Apply one change, and return the size of its file."""
        if "removed" in change:
            self.entries.pop(change["digest"], None)
            return 0
        file = change["file"]
        content = base64.b64decode(file["content_base64"]) if file else b""
        content_hash = hashlib.sha256(content).hexdigest()
        self.contents[content_hash] = content
        self.entries[change["digest"]] = _KnownEntry(
            change["preferred"], change["sequence"], file["path"] if file else None, content_hash
        )
        return len(content)


def can_follow(options: Fields) -> bool:
    """Return whether the changes can be filtered as these parameters of an export ask."""
    others = (value for name, value in options.items() if name not in _FILTERS)
    return options.get("kind") in (None, XLA, XLA_FINGERPRINT) and all(
        value in (None, False, ()) for value in others
    )


def pull(api: ApiClient, root: Path, options: Fields, on_progress: Callable[[int], object]) -> dict[str, Any]:
    """Bring the directory up to date, and return the same report as for an export."""
    query = {name: options.get(name) for name in _FILTERS} | {"device": sorted(options.get("device") or ())}
    try:
        return _update(api, root, query, _load(root, query), on_progress)
    except pull_directory.MissingContentError:
        return _update(api, root, query, _Copy(), on_progress)


def _update(
    api: ApiClient, root: Path, query: Fields, copy: _Copy, on_progress: Callable[[int], object]
) -> dict[str, Any]:
    saved_cursor = copy.cursor
    page = _follow(api, query, copy, on_progress)
    with_file = sorted(entry for entry in copy.entries.values() if entry.path)
    hashes = {str(entry.path): entry.content_hash for entry in with_file}
    synced = pull_directory.sync_by_hash(root, hashes, copy.contents)
    if copy.cursor != saved_cursor:
        state = {"format": _FORMAT, "query": query, "cursor": copy.cursor, "entries": copy.entries}
        with atomic_write(root / _STATE_FILE) as file:
            file.write(json.dumps(state).encode())
    left_out = Counter(
        other_kind=page.get("other_kinds") or 0,
        unknown_fields=len(copy.entries) - len(with_file),
        other_variant=len(with_file) - len(hashes),
    )
    return {
        "entries": len(hashes),
        "left_out": dict(+left_out),
        "toolchain_known": page["toolchain_known"],
        "namespace_exists": page["namespace_exists"],
        "version": page["version"],
        "epoch": page["epoch"],
        **asdict(synced),
    }


def _follow(api: ApiClient, query: Fields, copy: _Copy, on_progress: Callable[[int], object]) -> ChangesOut:
    """Apply all the changes after the copy's cursor, and return the last page."""
    while True:
        page = api.list_changes({**query, "cursor": copy.cursor, "removals": True, "count_other_kinds": True})
        if page["reset"]:
            copy.entries.clear()
        on_progress(sum(map(copy.apply, page["results"])))
        copy.cursor = page["cursor"]
        if not page["more"]:
            return page


def _load(root: Path, query: Fields) -> _Copy:
    """Return what the last pull with this query knew. Without that, everything is downloaded again."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        state = json.loads((root / _STATE_FILE).read_bytes())
        if state["format"] == _FORMAT and state["query"] == query:
            entries = {digest: _KnownEntry._make(entry) for digest, entry in state["entries"].items()}
            return _Copy(state["cursor"], entries)
    return _Copy()
