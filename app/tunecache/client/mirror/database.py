"""The local SQLite database. No failure of it reaches the caller, who goes on with a database in memory."""

import os
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from tunecache.client.atomic_files import atomic_write

FILE_NAME = "cache.db"

_BUSY_SECONDS = 5.0  # A transaction takes milliseconds, so a longer wait means that its process is paused.
# These errors say that the file cannot be used now. Any other says that it is damaged.
_UNUSABLE = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
)
# The journal is not a write-ahead log, which works neither on NFS nor in a read-only folder.
_SETTINGS = "PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = NORMAL"
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS feeds (name TEXT PRIMARY KEY, server, filter, snapshot, cursor, checksum, used_at);
CREATE TABLE IF NOT EXISTS entries (
    feed TEXT, digest TEXT, preference, sequence, path, body, seconds, checksum, fetched_by,
    PRIMARY KEY (feed, digest)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS outbox (
    token TEXT, server TEXT, digest TEXT, content, checksum, UNIQUE (token, server, digest)
);
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value);
CREATE TABLE IF NOT EXISTS artifacts (
    server TEXT, token TEXT, kind TEXT, key TEXT, epoch, answer, asked_at,
    PRIMARY KEY (server, token, kind, key)
);
PRAGMA user_version = 2;
COMMIT;
"""

T = TypeVar("T")


class Database:
    """One connection, which threads take turns to use. Without a path, the database is in memory."""

    def __init__(self, path: Path | None, warn: Callable[[str], None] = lambda message: None) -> None:
        self.path = path  # This becomes None once the file cannot be used.
        self._warn = warn
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def read(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Call `work` in a transaction. After a failure it is called again, and may find other rows."""
        return self._run("BEGIN", work)

    def write(self, work: Callable[[sqlite3.Connection], T]) -> T:
        return self._run("BEGIN IMMEDIATE", work)

    def select(self, query: str, *parameters: object) -> list[sqlite3.Row]:
        return self.read(lambda connection: connection.execute(query, parameters).fetchall())

    def fact(self, name: str) -> str | None:
        rows = self.select("SELECT value FROM facts WHERE name = ?", name)
        return str(rows[0][0]) if rows else None

    def set_fact(self, name: str, value: str) -> None:
        if self.fact(name) != value:
            self.write(
                lambda connection: connection.execute("REPLACE INTO facts VALUES (?, ?)", (name, value))
            )

    def save_as(self, path: Path) -> None:
        """Try to write a database that is in memory to a file."""
        with suppress(OSError), atomic_write(path) as file:
            file.write(self.read(sqlite3.Connection.serialize))

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _run(self, begin: str, work: Callable[[sqlite3.Connection], T]) -> T:
        with self._lock:
            was_emptied = False
            while True:
                try:
                    self._connection = self._connection or _connect(self.path)
                    with self._connection as connection:
                        connection.execute(begin)
                        return work(connection)
                # SQLite's message about a damaged schema quotes its bytes, which may not be text.
                except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                    if code not in _UNUSABLE and not was_emptied:
                        self._empty()
                        was_emptied = True
                    elif self.path is None:
                        raise
                    else:
                        self._move_to_memory(error)
                        was_emptied = False

    def _empty(self) -> None:
        self.close()
        if self.path:
            self._warn(f"{self.path} was damaged, so it was emptied, with any results that waited in it.")
            # A new file would share the name of its journal with the old one, which other jobs have open.
            with suppress(OSError):
                os.truncate(self.path, 0)

    def _move_to_memory(self, cause: Exception) -> None:
        self._warn(f"{self.path} cannot be used ({cause}), so this job keeps nothing for later ones.")
        memory = _connect(None)
        if self._connection:
            with suppress(sqlite3.DatabaseError):
                # A backup would wait for its lock for ever, so the lock is taken first.
                self._connection.executescript("PRAGMA busy_timeout = 0; BEGIN; SELECT 1 FROM feeds")
                self._connection.backup(memory)
        self.close()
        self.path, self._connection = None, memory


def _connect(path: Path | None) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path or ":memory:", timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )
    try:
        connection.executescript(_SETTINGS)
        if connection.execute("PRAGMA user_version").fetchone()[0] < 2:
            connection.executescript(_SCHEMA)
    except BaseException:
        connection.close()
        raise
    return connection
