"""Decides what a job may do with compiled code, and serves its processes' calls for it."""

import shutil
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tunecache.agent import threads
from tunecache.agent.artifacts import prefetch
from tunecache.agent.artifacts.blobs import Blobs
from tunecache.agent.artifacts.downloads import Downloads
from tunecache.agent.artifacts.lookups import Lookups
from tunecache.agent.artifacts.prefetch import Prefetch, Program
from tunecache.agent.artifacts.uploads import Built, Uploads
from tunecache.agent.local import folders
from tunecache.agent.parts import Parts
from tunecache.core.artifacts import Artifact, ArtifactKey
from tunecache.core.entries import Submission
from tunecache.core.validation import shortened
from tunecache.plugins.protocol.transport import Message

_WORTH_SHARING_SECONDS = 1.0
_WHY_NOT_STORED = {
    "outdated": "the cache was invalidated after this job began",
    "other_choices": "it has tuning results built in that are not the fleet's",
    "too_large": "it is larger than the server's limit",
}


@dataclass(frozen=True, slots=True)
class _Storage:
    """The parts that need a disk."""

    folder: Path  # This holds the job's unpacked artifacts, and those that wait for their upload.
    downloads: Downloads
    uploads: Uploads


class Artifacts:
    """One job's use of compiled code."""

    def __init__(self, parts: Parts, is_pending: Callable[[str], bool]) -> None:
        """`is_pending` says whether a result, given by its digest, has yet to reach the uploader."""
        self._parts = parts
        self._config = parts.job.config
        self._usage = parts.artifact_usage
        self._lookups = Lookups(parts)
        self._storage = _open_storage(parts, is_pending)
        self._lock = threading.Lock()
        self._stamp: str | None = None
        self._prefetch: Prefetch | None = None
        self._found: dict[ArtifactKey, Sequence[Artifact]] = {}
        self._by_id: dict[str, Artifact] = {}
        self._shared: dict[ArtifactKey, None] = {}

    def status(self) -> Message:
        """Return the fields of `plugins/common/artifacts.py:Status`."""
        state, code_epoch = self._lookups.state(), self._lookups.code_epoch()
        if self._stamp is None:  # What the job builds later may contain code that it has loaded by then.
            self._stamp = code_epoch or ""
        loads = self._may_load() and (state is None or state.is_enabled)
        publishes = self._may_publish() and state is not None
        return {
            "loads": loads,
            "publishes": publishes,
            "skips_own_cache": publishes and self._config.warm,
            "code_epoch": code_epoch,
            "stamp": self._stamp,
        }

    def start_prefetch(self, process_id: int | None) -> None:
        """The first process that imports a framework stands for the job's program."""
        with self._lock, suppress(OSError):
            if self._storage and self._prefetch is None and self._may_load() and self._parts.remote.is_up:
                program = Program.of(process_id, self._parts.job.origin.toolchain)
                self._prefetch = Prefetch(program, self._lookups, self._storage.downloads)
                threads.start(self._prefetch.run)

    def find(self, key: ArtifactKey) -> list[Message]:
        """Return the fields of each `plugins/common/artifacts.py:Artifact` that a process may load now."""
        last = self._lookups.last
        if not (self._storage and self._may_load()) or (last and not last.is_enabled):
            return []
        found = self._found[key] = self._lookups.find(key)
        self._by_id.update((artifact.id, artifact) for artifact in found)
        unpacked = self._storage.downloads.unpack(found)
        if self._parts.remote.is_refused:
            return []
        return [
            {"id": artifact.id, "variant": artifact.variant, "folder": str(unpacked[artifact.id])}
            for artifact in found
            if artifact.id in unpacked
        ]

    def count_reuse(self, artifact_id: str, load_seconds: float) -> None:
        self._usage.add_reuse(self._by_id[artifact_id], load_seconds)

    def offer(self, seconds: float) -> Path | None:
        """Count code that a process has built. If it is to be shared, return where to put its files."""
        if self._storage is None:
            return None
        state = self._lookups.state()
        if state and state.is_enabled:
            self._usage.add_build(seconds)
        if state and self._may_publish() and folders.has_room(self._storage.folder, size=0):
            return self._storage.folder
        return None

    def share(
        self, key: Sequence[str], variant: str, folder: Path, seconds: float, choices: Sequence[Submission]
    ) -> None:
        """Queue an upload. `key` has the fields of `plugins/common/artifacts.py:Key`."""
        kind, digest, name, device = key
        stored_under = ArtifactKey(kind, digest)
        # The job has built this although it was offered one, which therefore did not work.
        offered = (found.id for found in self._found.get(stored_under, ()) if found.variant == variant)
        self._shared[stored_under] = None
        self._queue(
            Built(
                stored_under, variant, shortened(name), device, folder, seconds, choices, next(offered, None)
            )
        )

    def finish(self) -> None:
        """Wait for the uploads, and remove the job's unpacked code."""
        if self._storage:
            with suppress(OSError):
                self._share_keys(self._storage.folder)
            self._storage.uploads.finish()
            shutil.rmtree(self._storage.folder, ignore_errors=True)
        self._lookups.save()
        self._explain()

    def _queue(self, built: Built) -> None:
        if not (self._storage and self._may_publish() and built.folder.parent == self._storage.folder):
            raise ValueError("the agent has not asked for this artifact")
        self._storage.uploads.add(built)

    def _may_load(self) -> bool:
        remote = self._parts.remote
        return self._storage is not None and not remote.is_refused and remote.why_code_is_not_loaded is None

    def _may_publish(self) -> bool:
        last = self._lookups.last
        return bool(
            self._storage and last and last.is_enabled and last.can_publish and not self._config.frozen
        )

    def _share_keys(self, parent: Path) -> None:
        """Leave the job's keys for the next one, unless the stored list has them all."""
        guess, keys = self._prefetch, list(self._found | self._shared)
        if not (guess and self._may_publish() and (self._shared or self._by_id)):
            return
        if guess.own_list and set(keys) <= set(guess.expected):
            return
        folder = Path(tempfile.mkdtemp(dir=parent))
        prefetch.write_list(keys, folder)
        program, replaces = guess.program, guess.own_list.id if guess.own_list else None
        self._queue(
            Built(program.key, program.variant, shortened(program.name), "any", folder, 0, (), replaces)
        )

    def _explain(self) -> None:
        """Say why code was not loaded or shared, if the job warms the cache or has compiled for a while."""
        last, messages = self._lookups.last, self._parts.messages
        counts = self._usage.counts()
        is_worth_sharing = self._config.warm or counts["compile_seconds"] >= _WORTH_SHARING_SECONDS
        if counts["artifacts_built"] and is_worth_sharing and last:
            if reason := self._parts.remote.why_code_is_not_loaded:
                messages.note(f"no shared compiled code is loaded, since {reason}.")
            if not (last.can_publish or self._config.frozen):
                messages.note(
                    "this job's compiled code is not shared, since its token lacks the role publish."
                )
        for status, reason in _WHY_NOT_STORED.items():
            if status in self._usage.statuses:
                messages.note(f"some compiled code is not shared, since {reason}.")


def _open_storage(parts: Parts, is_pending: Callable[[str], bool]) -> _Storage | None:
    """Return None if the job uses no artifacts. A lock file promises that nothing else is used."""
    config, job_folder = parts.job.config, parts.local.folder
    if config.no_artifacts or config.locked or config.write_lock or job_folder is None:
        return None
    folder = job_folder.path / folders.CODE
    try:
        folders.remove(folder)  # A job that was killed has left it.
        folder.mkdir()
    except OSError:
        return None
    blobs = Blobs(job_folder.root / folders.ARTIFACTS, parts.local.progress.record)
    return _Storage(folder, Downloads(parts, blobs, folder), Uploads(parts, blobs, is_pending))
