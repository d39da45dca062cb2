"""A feed is the local copy of the entries that match one filter. This is the only follower of `/changes`.

A page and its cursor are applied in one transaction, and only if no other process has moved the cursor since
the request. Any number of processes can therefore follow one feed, and any of them can be killed.
"""

import base64
import hashlib
import json
import time
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from sqlite3 import Connection
from typing import Any, NamedTuple

from tunecache.client.api import ApiClient, Fields
from tunecache.client.mirror.database import Database
from tunecache.core.errors import TunecacheError
from tunecache.core.keys import XLA, XLA_FINGERPRINT
from tunecache.kinds.xla.paths import check_served_path

# Of the variants that XLA could find at one path, the one with the highest preference is used, and then the
# newest.
USED_BY_TOOLCHAIN, TUNED_HERE, OTHER_VARIANT, REFUSED_BY_XLA = 2, 1, 0, -1

_USE_RECORDED_SECONDS = 600  # The time of a feed's last use is this coarse, so that most jobs write nothing.
_OFFLINE_USE_RECORDED_SECONDS = 24 * 3600  # In a container, a write copies the database into a new layer.
_ATTEMPTS = 3
_SELECT = (
    "SELECT preference, sequence, digest, path, body, seconds, checksum FROM entries WHERE feed = ? AND "
)


class Entry(NamedTuple):
    """An entry as a machine keeps it. Entries sort from the worst variant to the best."""

    preference: int
    sequence: int
    digest: str
    path: str  # This is the entry's file in XLA's directory. It is empty if no directory can hold the entry.
    body: bytes  # This is the content of that file, or a plugin's result.
    seconds: float | None = None  # This is how long tuning took.


@dataclass(frozen=True, slots=True)
class Filter:
    """Which entries a feed holds, and which variants it prefers. Without a kind, it holds XLA's two."""

    devices: tuple[str, ...] = ()
    toolchain: str | None = None
    kind: str | None = None
    version: str | None = None
    cudnn: str | None = None  # This is the version that XLA has loaded, which may not be that of a package.

    @property
    def is_for_xla(self) -> bool:
        return self.kind in (None, XLA, XLA_FINGERPRINT)


class Snapshot(NamedTuple):
    """A pinned snapshot. Its name alone may be used again after it has expired."""

    name: str
    expires_at: str


def short_hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]


class Feed:
    """One process's view of a feed. Only one thread at a time may use it."""

    def __init__(
        self, database: Database, server: str, wanted: Filter, snapshot: Snapshot | None = None
    ) -> None:
        self.database = database
        self.server = server
        self.filter = wanted
        self.name = short_hash(server, asdict(wanted), snapshot)
        self.was_damaged = False  # If so, it has been deleted, and is empty until it is followed again.
        self._snapshot = snapshot
        self._epoch: str | None = None  # The server has confirmed the copy in this epoch.
        self._loaded: tuple[str | None, dict[str, Entry]] = None, {}  # This is a cursor with its entries.

    def follow(
        self,
        api: ApiClient,
        on_page: Callable[[Fields], object],
        *,
        is_enough: Callable[[], bool] = lambda: False,
        **options: object,
    ) -> Fields:
        """Apply the server's changes, and return the last page. `options` are more parameters of the query.

        Once `is_enough` returns true, later entries may be left for the next call, but no removal is.
        """
        wanted = self.filter
        query = {
            "device": wanted.devices,
            "toolchain": wanted.toolchain,
            "kind": wanted.kind,
            "version": wanted.version,
            "snapshot": self._snapshot and self._snapshot.name,
            "removals": True,
            **options,
        }
        while True:
            cursor, used_at = self.database.read(self._position)
            page: Fields = api.list_changes({**query, "cursor": cursor})
            on_page(page)
            if (
                page["cursor"] != cursor
                or page["reset"]
                or abs(time.time() - used_at) > _USE_RECORDED_SECONDS
            ):
                changes = list(map(self._parse, page["results"]))
                if not self.apply(cursor, changes, page["cursor"], reset=page["reset"]):
                    continue
            self._epoch, self.was_damaged = _epoch_of(page["cursor"]), False
            if not page["more"] or (self._epoch == page["epoch"] and is_enough()):
                return page

    def apply(
        self, old_cursor: str | None, changes: Iterable[Entry | str], cursor: str | None, *, reset: bool
    ) -> bool:
        """Store entries and remove digests, in order, unless the feed is no longer at `old_cursor`."""
        last_changes = {change if isinstance(change, str) else change.digest: change for change in changes}
        removed = [(self.name, digest) for digest, change in last_changes.items() if change == digest]
        fetched_by = _sequence_of(cursor)
        # SQLite inserts rows a third faster in the order of their keys.
        rows = [
            (self.name, *change, self._checksum(change), fetched_by)
            for _, change in sorted(last_changes.items())
            if isinstance(change, Entry)
        ]
        described = self.name, self.server, json.dumps(asdict(self.filter)), self._snapshot is not None

        def store(connection: Connection) -> bool:
            if self._position(connection)[0] != old_cursor:
                return False
            if reset:
                delete(connection, self.name)
            connection.executemany("DELETE FROM entries WHERE feed = ? AND digest = ?", removed)
            connection.executemany(
                "REPLACE INTO entries (feed, preference, sequence, digest, path, body, seconds, checksum, "
                "fetched_by) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                rows,
            )
            connection.execute(
                "REPLACE INTO feeds VALUES (?, ?, ?, ?, ?, ?, ?)",
                (*described, cursor, short_hash(self.name, cursor), time.time()),
            )
            return True

        return self.database.write(store)

    def current_entries(self, follow: Callable[[], object]) -> Mapping[str, Entry]:
        """Call `follow`, and return the entries by digest. A damaged feed is downloaded again."""
        for _ in range(_ATTEMPTS):
            follow()
            cursor, entries, is_whole = self.database.read(self._load)
            if not is_whole:
                self.database.write(partial(delete, name=self.name))
            elif _epoch_of(cursor) == self._epoch:
                return entries
        raise TunecacheError(f"the entries in {self.database.path} keep changing. Is its disk failing?")

    def stored_entries(self) -> Mapping[str, Entry]:
        """Return the entries that are not damaged, however old they are."""
        return self.database.read(self._load)[1]

    def record_offline_use(self) -> None:
        """Keep the feed from being evicted."""
        if abs(time.time() - self.database.read(self._position)[1]) > _OFFLINE_USE_RECORDED_SECONDS:
            statement = "UPDATE feeds SET used_at = ? WHERE name = ?"
            self.database.write(lambda connection: connection.execute(statement, (time.time(), self.name)))

    def stored_epoch(self) -> str | None:
        return _epoch_of(self.database.read(self._position)[0])

    def get(self, digest: str) -> Entry | None:
        """Return one entry, if the feed has it and is still in the epoch in which it was last followed."""

        def find(connection: Connection) -> Any:
            is_current = _epoch_of(self._position(connection)[0]) == self._epoch
            return is_current and connection.execute(f"{_SELECT}digest = ?", (self.name, digest)).fetchone()

        row = self.database.read(find)
        entry = self._checked(row) if row else None
        if row and entry is None:
            self.database.write(partial(delete, name=self.name))
            self.was_damaged = True
        return entry

    def _position(self, connection: Connection) -> tuple[str | None, float]:
        """Return the feed's cursor, and the time of its last use."""
        query = "SELECT cursor, checksum, CAST(used_at AS REAL) FROM feeds WHERE name = ?"
        cursor, checksum, used_at = connection.execute(query, (self.name,)).fetchone() or (None, None, 0)
        is_whole = isinstance(cursor, str) and checksum == short_hash(self.name, cursor)
        return cursor if is_whole else None, used_at or 0

    def _load(self, connection: Connection) -> tuple[str | None, dict[str, Entry], bool]:
        """Return the cursor, the entries, and whether none was damaged."""
        cursor, _ = self._position(connection)
        loaded_cursor, entries = self._loaded
        if cursor is None:
            return None, {}, True
        if cursor == loaded_cursor:
            return cursor, entries, True
        # Nothing is removed within an epoch, so only the new rows are read.
        if _epoch_of(cursor) != _epoch_of(loaded_cursor):
            loaded_cursor, entries = None, {}
        rows = connection.execute(f"{_SELECT}fetched_by > ?", (self.name, _sequence_of(loaded_cursor)))
        checked = list(map(self._checked, rows))
        entries = entries | {entry.digest: entry for entry in checked if entry}
        if is_whole := all(checked):
            self._loaded = cursor, entries
        return cursor, entries, is_whole

    def _checked(self, row: Sequence[Any]) -> Entry | None:
        entry = Entry._make(row[:-1])
        return entry if isinstance(entry.body, bytes) and self._checksum(entry) == row[-1] else None

    def _checksum(self, entry: Entry) -> int:
        preference, sequence, digest, path, body, seconds = entry
        fields = f"{self.name} {preference} {sequence} {digest} {path} {seconds}"
        return zlib.crc32(body, zlib.crc32(fields.encode()))

    def _parse(self, change: Fields) -> Entry | str:
        """Return a change's entry, or the digest that it removes."""
        if "removed" in change:
            return str(change["digest"])
        path, body = "", b""
        preference = USED_BY_TOOLCHAIN if change["preferred"] else OTHER_VARIANT
        if not self.filter.is_for_xla:
            body = change["result"].encode()
        elif file := change["file"]:
            path, body = file["path"], base64.b64decode(file["content_base64"])
            check_served_path(path)
            if self.filter.cudnn and change["kind"] == XLA_FINGERPRINT:
                from tunecache.kinds.xla import fingerprint  # It loads protobuf, which most runs do not need.

                if fingerprint.needed_cudnn(body) not in (None, self.filter.cudnn):
                    preference = REFUSED_BY_XLA
        return Entry(
            preference, change["sequence"], change["digest"], path, body, change.get("tuning_seconds")
        )


def stored_feeds(database: Database) -> list[Feed]:
    """Return the feeds other than those of snapshots, the most recently used first."""
    feeds = []
    query = "SELECT name, server, filter FROM feeds WHERE NOT snapshot ORDER BY used_at DESC"
    for name, server, text in database.select(query):
        try:
            fields = json.loads(text)
            feed = Feed(database, server, Filter(**fields | {"devices": tuple(fields["devices"])}))
        except (ValueError, TypeError, KeyError):
            continue
        if feed.name == name:  # The name is a hash of the other columns, so it shows any damage to them.
            feeds.append(feed)
    return feeds


def delete(connection: Connection, name: str) -> None:
    connection.execute("DELETE FROM entries WHERE feed = ?", (name,))
    connection.execute("DELETE FROM feeds WHERE name = ?", (name,))


def _epoch_of(cursor: str | None) -> str | None:
    return cursor and cursor.partition(".")[0]


def _sequence_of(cursor: str | None) -> int:
    return int(cursor.partition(".")[2]) if cursor else -1
