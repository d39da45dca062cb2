"""Downloads artifacts, and unpacks them into the job's folder."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from tunecache.agent import threads
from tunecache.agent.artifacts.blobs import Blobs
from tunecache.agent.artifacts.transfers import Transfers
from tunecache.agent.parts import Parts
from tunecache.client import artifacts
from tunecache.core.artifacts import Artifact


class Downloads:
    """The artifacts that a job has unpacked. Each is fetched by one thread, however many processes wait."""

    def __init__(self, parts: Parts, blobs: Blobs, folder: Path) -> None:
        self._parts = parts
        self._blobs = blobs
        self._folder = folder
        self._transfers = Transfers(parts, "Some code is compiled instead of downloaded.")
        self._lock = threading.Lock()
        self._threads: dict[str, threading.Thread] = {}
        self._unpacked: dict[str, Path] = {}

    def unpack(self, wanted: Sequence[Artifact]) -> dict[str, Path]:
        """Return each artifact's folder by its id. One that takes longer than its compile is left out."""
        started = time.monotonic()
        for artifact, thread in [(artifact, self._start(artifact)) for artifact in wanted]:
            deadline = started + max(artifact.build_seconds, self._parts.job.config.timeout)
            thread.join(max(deadline - time.monotonic(), 0))
        return {
            artifact.id: self._unpacked[artifact.id] for artifact in wanted if artifact.id in self._unpacked
        }

    def prefetch(self, artifact: Artifact) -> None:
        """A machine that has the blob has run the program before, and may have the framework's own copy."""
        if not self._blobs.path(artifact.sha256).exists():
            self._start(artifact).join()

    def _start(self, artifact: Artifact) -> threading.Thread:
        with self._lock:
            thread = self._threads.get(artifact.id)
            if thread is None or not (thread.is_alive() or artifact.id in self._unpacked):
                thread = self._threads[artifact.id] = threads.start(partial(self._fetch, artifact))
            return thread

    def _fetch(self, artifact: Artifact) -> None:
        unpack = partial(self._blobs.unpack, artifact.sha256, self._folder)
        with self._transfers.attempt():
            if not (folder := unpack()) and self._transfers.are_possible:
                with self._parts.local.taking_turns(self._blobs.path(artifact.sha256).name) as record_step:
                    if not self._blobs.path(artifact.sha256).exists():
                        self._download(artifact, record_step)
                folder = unpack()
            if folder:
                self._unpacked[artifact.id] = folder

    def _download(self, artifact: Artifact, on_progress: Callable[[], None]) -> None:
        with self._blobs.new_file(artifact.size) as file:
            if artifacts.download(self._parts.remote.api, artifact, file, on_progress):
                self._blobs.keep(file, artifact.sha256)
                self._parts.artifact_usage.add_download(artifact.size)
            else:
                self._parts.messages.note(
                    "some shared code is not loaded, since it is damaged or has just gone."
                )
