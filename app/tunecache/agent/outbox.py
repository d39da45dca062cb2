"""Results that wait on disk to be uploaded, each with the server, token and epoch of its job."""

import json
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from tunecache.agent import slots
from tunecache.client import entries
from tunecache.client.api import Fields
from tunecache.client.atomic_files import atomic_write
from tunecache.core.entries import Submission
from tunecache.core.limits import MIB

# Waiting results are bounded by size and not by age, because a wrong clock must not delete them.
MAX_BYTES = 256 * MIB


@dataclass(frozen=True, slots=True)
class Job:
    """What is known about a command before it starts.

    The fields are stored in TUNECACHE_DIR under these names. The first release did not write the optional
    ones.
    """

    id: str
    started_at: float
    epoch: str | None  # The last epoch that this machine saw.
    epoch_confirmed: bool  # This is true if the job is known to have run in that epoch.
    toolchain: str | None
    labels: dict[str, str]
    dump: str | None
    multi_process: bool
    server: str | None = None
    token: str | None = None  # This is `identity.token_id`. The secret is never written to disk.
    boot_id: str | None = None
    uptime: float | None = None
    shares_xla_results: bool = True


@dataclass(frozen=True, slots=True)
class WaitingBatch:
    """One job's waiting results, and the file that holds them."""

    path: Path
    job: Job
    entries: Sequence[Fields]

    def save(self) -> None:
        with atomic_write(self.path) as file:
            file.write(json.dumps({"job": asdict(self.job), "entries": self.entries}).encode())

    def delete(self) -> None:
        with suppress(OSError):  # It may never have been saved.
            self.path.unlink()


def load(path: Path) -> WaitingBatch | None:
    """Read a batch, or return None if its file is damaged."""
    try:
        stored = json.loads(path.read_bytes())
        return WaitingBatch(path, Job(**stored["job"]), list(map(dict, stored["entries"])))
    except (ValueError, KeyError, TypeError):
        return None


class Outbox:
    """One user's waiting results for one namespace, in a folder for each token."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def new_batch(self, job: Job, results: Sequence[Submission]) -> WaitingBatch:
        """Return a batch that is not saved yet.

        Its name is new each time, since collecting a job again after a crash may find fewer results, and
        must not overwrite the earlier batch.
        """
        folder = self._folder(job.token)
        with suppress(OSError):  # Saving reports the error.
            folder.mkdir(exist_ok=True)
        path = folder / f"{job.id}-{secrets.token_hex(4)}.json"
        return WaitingBatch(path, job, list(map(entries.entry_fields, results)))

    def waiting(self, token: str) -> list[Path]:
        """Return the batches that this token may upload, newest first."""
        folders = (self._folder(token), self._folder(None))
        return [path for path in self.all_batches() if path.parent in folders]

    def all_batches(self) -> list[Path]:
        """Return the batches of every token, newest first."""
        times = {}
        for path in self._directory.glob("outbox*/*.json"):
            with suppress(FileNotFoundError):
                if path.is_file() and slots.is_own(path):
                    times[path] = path.stat().st_mtime_ns
        return sorted(times, key=times.__getitem__, reverse=True)

    def trim(self, keep: Path) -> int:
        """Delete the oldest batches that are past the size limit, and return how many those were."""
        total = deleted = 0
        for path in self.all_batches():
            with suppress(FileNotFoundError):
                total += path.stat().st_size
                if total > MAX_BYTES and path != keep:
                    path.unlink()
                    deleted += 1
        return deleted

    def _folder(self, token: str | None) -> Path:
        return self._directory / (f"outbox-{token}" if token else "outbox")
