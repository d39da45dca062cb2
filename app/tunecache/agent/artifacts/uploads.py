"""Uploads the artifacts that a job has built, each after the tuning results that are built into it."""

import shutil
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tunecache.agent import threads
from tunecache.agent.artifacts.blobs import Blobs
from tunecache.agent.artifacts.transfers import Transfers
from tunecache.agent.parts import Parts
from tunecache.client import artifacts, entries
from tunecache.core.artifacts import (
    MAX_ARTIFACT_BYTES,
    MAX_DEPENDENCIES,
    ArtifactKey,
    Dependency,
    Upload,
    UploadStatus,
)
from tunecache.core.entries import Submission
from tunecache.core.keys import digest_of

_THREADS = 4  # Most artifacts are small, so a distant server's round trips take longer than their bytes.
_POLL_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class Built:
    """Code that a process has built. Its files are in `folder`, which is removed after the upload."""

    key: ArtifactKey
    variant: str
    name: str
    device: str
    folder: Path
    seconds: float
    choices: Sequence[Submission]
    replaces: str | None


class Uploads:
    """One job's queue of artifacts. It is not kept for later jobs, since code can be built again."""

    def __init__(self, parts: Parts, blobs: Blobs, is_pending: Callable[[str], bool]) -> None:
        """`is_pending` says whether a result, given by its digest, has yet to reach the uploader."""
        self._parts = parts
        self._blobs = blobs
        self._is_pending = is_pending
        self._transfers = Transfers(parts, "Some compiled code is not shared.")
        self._changed = threading.Condition()
        self._queue: deque[Built] = deque()
        self._running = 0
        self._is_finishing = False

    def add(self, built: Built) -> None:
        with self._changed:
            self._queue.append(built)
            if self._running < _THREADS:
                threads.start(self._work)
                self._running += 1

    def finish(self) -> None:
        """Wait for every upload. The job's results must have had their last chance."""
        with self._changed:
            self._is_finishing = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._running)

    def _work(self) -> None:
        while built := self._take():
            status = None
            with self._transfers.attempt():
                status = self._upload(built)
            self._parts.artifact_usage.add_upload(built.key, status)
            shutil.rmtree(built.folder, ignore_errors=True)

    def _take(self) -> Built | None:
        """Return the next artifact that is ready, or None once the queue is empty, which ends the thread."""
        with self._changed:
            while self._queue:
                if built := next(filter(self._is_ready, self._queue), None):
                    self._queue.remove(built)
                    return built
                self._changed.wait(_POLL_SECONDS)
            self._running -= 1
            self._changed.notify_all()
        return None

    def _is_ready(self, built: Built) -> bool:
        outcomes = self._parts.uploader.outcomes
        digests = (digest_of(choice.key) for choice in built.choices)
        return self._is_finishing or not any(
            self._is_pending(digest) or outcomes.get(digest) == "waiting" for digest in digests
        )

    def _upload(self, built: Built) -> UploadStatus | None:
        parts = self._parts
        if not self._transfers.are_possible:
            return None
        sha256 = self._blobs.pack(built.folder)
        path = self._blobs.path(sha256)
        size = path.stat().st_size
        dependencies = _dependencies(built.choices)
        if size > MAX_ARTIFACT_BYTES or len(dependencies) > MAX_DEPENDENCIES:
            path.unlink()
            return "too_large"
        parts.remote.epoch = parts.remote.epoch or entries.create_namespace(parts.remote.api)
        upload = Upload(
            key=built.key,
            variant=built.variant,
            name=built.name,
            device=built.device,
            sha256=sha256,
            size=size,
            build_seconds=built.seconds,
            dependencies=dependencies,
            labels=parts.job.origin.labels,
            since_epoch=parts.epochs.of(parts.job.origin),
            replaces=built.replaces,
        )
        status = artifacts.upload(parts.remote.api, upload, path, parts.local.progress.record)
        if status == "stored":
            parts.artifact_usage.add_uploaded_bytes(size)
        return status


def _dependencies(choices: Sequence[Submission]) -> list[Dependency]:
    if not choices:
        return []
    from tunecache.kinds import registry  # It loads protobuf, which most jobs do not need.

    return sorted(
        {
            Dependency(digest_of(choice.key), registry.config_id(choice.kind, choice.result))
            for choice in choices
        }
    )
