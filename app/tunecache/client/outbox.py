"""Results that wait on disk to go up, each with the epoch that it was tuned under."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from tunecache.client import entries
from tunecache.client.connection import Connection
from tunecache.client.files import replacing
from tunecache.core.entries import Submission
from tunecache.core.errors import ForbiddenError, InvalidInputError, PreconditionError

_KEPT_SECONDS = 7 * 24 * 3600
_CLOCK_MARGIN_SECONDS = 5  # between the server's replicas

Fate = Literal["shared", "outdated", "read-only", "unreadable"]


@dataclass(frozen=True, slots=True)
class Job:
    """What is known of a command before it starts."""

    id: str
    started_at: float
    epoch: str | None  # the last one seen
    epoch_confirmed: bool  # whether the server gave it at the start
    toolchain: str | None
    labels: dict[str, str]
    dump: str | None
    multi_process: bool


class Outbox:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, job: Job, results: Sequence[Submission]) -> None:
        self._folder.mkdir(exist_ok=True)
        batch = {"job": asdict(job), "entries": list(map(entries.entry_fields, results))}
        with replacing(self._folder / f"{job.id}.json") as file:
            file.write(json.dumps(batch).encode())

    def waiting(self) -> list[str]:
        """The ids of the jobs whose results are here, oldest first. Any run on this machine may send them."""
        ages = {}
        for path in self._folder.glob("*.json"):
            with suppress(FileNotFoundError):
                if path.is_file() and (age := time.time() - path.stat().st_mtime) < _KEPT_SECONDS:
                    ages[path.stem] = age
                elif path.is_file():
                    path.unlink()
        return sorted(ages, key=ages.__getitem__, reverse=True)

    def send(self, connection: Connection, job_id: str) -> Fate:
        """The results stay here only if an error is raised that a later try may not meet."""
        path = self._folder / f"{job_id}.json"
        try:
            batch = json.loads(path.read_bytes())
            job, results = Job(**batch["job"]), list(batch["entries"])
        except FileNotFoundError:
            return "shared"  # by another run
        except (ValueError, KeyError, TypeError):
            path.unlink(missing_ok=True)
            return "unreadable"
        if connection.is_read_only():
            path.unlink(missing_ok=True)
            return "read-only"
        fate: Fate = "shared"
        try:
            options = {
                "if_epoch": _epoch_of(job, connection),
                "labels": job.labels,
                "toolchain": job.toolchain,
            }
            entries.write(connection, results, options)
        except PreconditionError:
            fate = "outdated"
        except ForbiddenError:
            fate = "read-only"
        except InvalidInputError:
            path.unlink(missing_ok=True)
            raise
        path.unlink(missing_ok=True)
        return fate


def _epoch_of(job: Job, connection: Connection) -> str:
    """A job that could not ask for the epoch ran under today's, if today's began before the job did."""
    if job.epoch and job.epoch_confirmed:
        return job.epoch
    now = connection.call("GET", "changes", params={"limit": 1})
    if now["epoch"] is None:
        entries.make_namespace(connection)
        now = connection.call("GET", "changes", params={"limit": 1})
    age = now["epoch_age_seconds"]
    if now["epoch"] == job.epoch or age is None or age > time.time() - job.started_at + _CLOCK_MARGIN_SECONDS:
        return str(now["epoch"])
    raise PreconditionError("entries were invalidated after the job began.")
