"""Asks the server which artifacts this job may load, and remembers its answers for an outage."""

import json
import math
import sqlite3
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import islice

from tunecache.agent.local.eviction import UNUSED_SECONDS
from tunecache.agent.parts import Parts
from tunecache.client import artifacts
from tunecache.core.artifacts import Artifact, ArtifactKey, Found

_ANSWER_SECONDS = 1.0  # Code that has been retired may be loaded for this long.
_STATE_SECONDS = 10.0  # A bump may take this long to reach the frameworks' own caches in a running job.
_KEYS_AHEAD = 200  # A lookup also asks for this many of the keys that the job is expected to need.


@dataclass(frozen=True, slots=True)
class _Answer:
    artifacts: Sequence[Artifact]
    epoch: str | None
    asked_at: float


class Lookups:
    """One job's questions about artifacts. Every change that retires one ends the namespace's epoch."""

    def __init__(self, parts: Parts) -> None:
        self._local = parts.local
        self._remote = parts.remote
        self._snapshot = parts.job.config.snapshot
        self._lock = threading.Lock()
        self._answers: dict[ArtifactKey, _Answer] = {}
        self._expected: dict[ArtifactKey, None] = {}
        self._last: Found | None = None
        self._last_asked = -math.inf, parts.remote.token
        self._code_epoch_fact = f"code epoch {parts.remote.server}"

    @property
    def last(self) -> Found | None:
        """The server's last response, if it has given one."""
        return self._last

    def state(self) -> Found | None:
        """Return a recent response of the server, or None in an outage."""
        with self._lock:
            asked_at, token = self._last_asked
            is_recent = time.monotonic() < asked_at + _STATE_SECONDS and token == self._remote.token
            if not (is_recent and self._last and self._last.epoch == self._remote.epoch):
                self._ask([])
            return self._last if self._remote.is_up else None

    def code_epoch(self) -> str | None:
        """Return the last code epoch that this machine has seen."""
        return self._last.code_epoch if self._last else self._local.database.fact(self._code_epoch_fact)

    def expect(self, keys: Iterable[ArtifactKey]) -> None:
        with self._lock:
            self._expected.update(dict.fromkeys(keys))

    def find(self, key: ArtifactKey) -> Sequence[Artifact]:
        """Return the artifacts that the job is about to try."""
        with self._lock:
            self._expected.pop(key, None)
            answer = self._answers.get(key)
            if not (answer and self._holds(answer) and time.monotonic() < answer.asked_at + _ANSWER_SECONDS):
                self._ask([key, *islice(self._expected, _KEYS_AHEAD)])
            if self._remote.is_refused:
                return ()
            if (answer := self._answers.get(key)) and (self._remote.is_up or self._holds(answer)):
                return answer.artifacts
            return self._remembered(key)

    def look_ahead(self, keys: Sequence[ArtifactKey]) -> list[Artifact]:
        """Return artifacts to download early. None is loaded unless `find` returns it too."""
        with self._lock:
            self._ask(keys)
            answers = filter(None, map(self._answers.get, keys))
            return [artifact for answer in answers for artifact in answer.artifacts]

    def save(self) -> None:
        """Leave the answers for later jobs with this token."""
        remote, now = self._remote, time.time()
        owner = remote.server, remote.token
        rows = [
            (*owner, *key, answer.epoch, json.dumps(list(map(asdict, answer.artifacts))), now)
            for key, answer in list(self._answers.items())
            if self._holds(answer) and self._snapshot is None
        ]

        def write(connection: sqlite3.Connection) -> None:
            connection.executemany("REPLACE INTO artifacts VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
            connection.execute(
                "DELETE FROM artifacts WHERE answer = '[]' OR asked_at < ? OR ? AND server = ? AND token = ?",
                (now - UNUSED_SECONDS, remote.is_refused, *owner),
            )

        if rows or remote.is_refused:
            self._local.database.write(write)

    def _holds(self, answer: _Answer) -> bool:
        return answer.epoch == self._remote.epoch and self._last_asked[1] == self._remote.token

    def _ask(self, keys: Sequence[ArtifactKey]) -> None:
        remote = self._remote
        if not remote.is_up:
            return
        with remote.reading("Code is compiled without the cache."):
            asked_at = time.monotonic()
            found = artifacts.find(remote.api, keys, self._snapshot)
            if not found.is_enabled or self._last_asked[1] != remote.token:
                self._answers.clear()
            self._answers |= {
                key: _Answer(found.artifacts.get(key, ()), found.epoch, asked_at) for key in keys
            }
            if self._last is None or (self._last.epoch, self._last.is_enabled) != (
                found.epoch,
                found.is_enabled,
            ):
                self._record(found)
            self._last, self._last_asked = found, (asked_at, remote.token)
            remote.epoch = found.epoch

    def _record(self, found: Found) -> None:
        """Save at once what retires the machine's copies, since the job may be killed."""
        database, server = self._local.database, self._remote.server
        database.set_fact(self._code_epoch_fact, found.code_epoch)
        self._local.set_last_epoch(server, found.epoch)
        if not found.is_enabled and database.select(
            "SELECT 1 FROM artifacts WHERE server = ? LIMIT 1", server
        ):
            database.write(lambda rows: rows.execute("DELETE FROM artifacts WHERE server = ?", (server,)))

    def _remembered(self, key: ArtifactKey) -> Sequence[Artifact]:
        """Return what the server has told an earlier job, unless the machine has seen a change since."""
        remote = self._remote
        rows = self._local.database.select(
            "SELECT answer FROM artifacts WHERE (server, token, kind, key, epoch) = (?, ?, ?, ?, ?)",
            *(remote.server, remote.token, *key, remote.epoch),
        )
        with suppress(ValueError, TypeError):  # The row may be damaged.
            if rows and self._snapshot is None:
                return [Artifact(**fields) for fields in json.loads(rows[0][0])]
        return ()
