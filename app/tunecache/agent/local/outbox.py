"""The results that a machine has tuned and the server does not have, each with the job that it came from."""

import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from sqlite3 import Connection
from typing import NamedTuple

from tunecache.client import entries
from tunecache.client.api import Fields
from tunecache.client.mirror.database import Database
from tunecache.core.entries import Submission
from tunecache.core.keys import digest_of
from tunecache.core.limits import MIB

# Waiting results are bounded by size and not by age, because a wrong clock must not delete them.
MAX_BYTES = 256 * MIB
UNKNOWN = ""  # This stands for a server or a token that was not recorded.


@dataclass(frozen=True, slots=True)
class Origin:
    """Who tuned a result, for which server, and when its job began. These names are stored."""

    server: str
    token: str  # This is an id. The secret is never written to disk.
    epoch: str | None  # This is the last epoch that the machine had seen.
    epoch_confirmed: bool  # This is true if the job is known to have begun in that epoch.
    started_at: float
    boot_id: str | None
    uptime: float | None
    toolchain: str | None
    labels: dict[str, str]

    def to_json(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__slots__}


class Waiting(NamedTuple):
    """One result in the outbox."""

    digest: str
    fields: Fields  # This is the entry as `POST /entries` takes it.
    origin: Origin

    def known_to_begin_in(self, epoch: str | None) -> "Waiting":
        return self._replace(origin=replace(self.origin, epoch=epoch, epoch_confirmed=True))

    @classmethod
    def of(cls, result: Submission, origin: Origin) -> "Waiting":
        return cls(digest_of(result.key), entries.entry_fields(result), origin)


def epoch_fact(server: str) -> str:
    """Return the name under which the database has the last epoch seen of a server."""
    return f"epoch {server}"


def save(database: Database, results: Iterable[Waiting]) -> None:
    """Store results. Each takes the place of an earlier one with the same token, server and key."""
    statement = "REPLACE INTO outbox VALUES (?, ?, ?, ?, ?)"
    if rows := list(map(_row, results)):
        database.write(lambda connection: connection.executemany(statement, rows))


def delete(database: Database, results: Iterable[Waiting]) -> None:
    statement = "DELETE FROM outbox WHERE token = ? AND server = ? AND digest = ?"
    if keys := [(result.origin.token, result.origin.server, result.digest) for result in results]:
        database.write(lambda connection: connection.executemany(statement, keys))


def load(database: Database, token: str) -> tuple[list[Waiting], int]:
    """Return the results that this token may have tuned, oldest first, and how many more were damaged."""
    query = "SELECT rowid, CAST(content AS BLOB), checksum FROM outbox WHERE token IN (?, ?) ORDER BY rowid"
    results, damaged = [], []
    for row_id, content, checksum in database.select(query, token, UNKNOWN):
        if content and zlib.crc32(content) == checksum:
            digest, fields, origin = json.loads(content)
            results.append(Waiting(digest, fields, Origin(**origin)))
        else:
            damaged.append((row_id,))
    if damaged:
        database.write(
            lambda connection: connection.executemany("DELETE FROM outbox WHERE rowid = ?", damaged)
        )
    return results, len(damaged)


def counts(database: Database) -> dict[tuple[str, str], int]:
    """Count the results of each token and server."""
    rows = database.select("SELECT token, server, count(*) FROM outbox GROUP BY token, server")
    return {(token, server): count for token, server, count in rows}


def trim(database: Database) -> int:
    """Delete the oldest results that are past the size limit, and return how many those were."""
    if (database.select("SELECT sum(length(content)) FROM outbox")[0][0] or 0) <= MAX_BYTES:
        return 0
    totals = "SELECT rowid, sum(length(content)) OVER (ORDER BY rowid DESC) AS total FROM outbox"

    def delete_oldest(connection: Connection) -> int:
        statement = f"DELETE FROM outbox WHERE rowid IN (SELECT rowid FROM ({totals}) WHERE total > ?)"
        return connection.execute(statement, (MAX_BYTES,)).rowcount

    return database.write(delete_oldest)


def _row(result: Waiting) -> tuple[str, str, str, bytes, int]:
    content = json.dumps([result.digest, result.fields, result.origin.to_json()]).encode()
    return result.origin.token, result.origin.server, result.digest, content, zlib.crc32(content)
