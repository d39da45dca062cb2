"""Uploads the results that earlier runs left waiting, without delaying the command."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tunecache.agent import outbox, slots, uploads
from tunecache.agent.messages import describe
from tunecache.agent.outbox import Outbox, WaitingBatch
from tunecache.client.api import ApiClient
from tunecache.core.limits import MIB

_MAX_BYTES_BEFORE_COMMAND = MIB
_UNKNOWN_SERVER_SECONDS = 7 * 24 * 3600


class Backlog:
    """The waiting results that belong to one run's server and token."""

    def __init__(self, waiting: Outbox, server: str, token: str) -> None:
        self._server = server
        self._token = token
        self._outbox = waiting
        self._tried: set[Path] = set()
        self.notes: list[str] = []
        self.uploaded = 0
        self.failure: str | None = None

    def send_newest(self, api: ApiClient, epoch: str | None) -> bool:
        """Upload one small batch now, and return whether that changed anything.

        The newest batch is often from an earlier attempt at the same command, which can then reuse it.
        """
        with self._recording_failure():
            for path in self._outbox.waiting(self._token)[:1]:
                with suppress(FileNotFoundError):
                    if path.stat().st_size <= _MAX_BYTES_BEFORE_COMMAND:
                        return self._send(api, path, epoch)
        return False

    def send_all(self, api: ApiClient, epoch: str | None, own_batch_prefix: str) -> None:
        """Upload the remaining batches, oldest first."""
        with self._recording_failure():
            for path in reversed(self._outbox.waiting(self._token)):
                if not (self.failure or path in self._tried or path.name.startswith(own_batch_prefix)):
                    self._send(api, path, epoch)

    def _send(self, api: ApiClient, path: Path, epoch: str | None) -> bool:
        self._tried.add(path)
        with suppress(FileNotFoundError):
            # Runs that start together share the work: each skips the batches that another is uploading.
            if (lock := slots.try_lock(path, os.O_RDWR)) is not None:
                try:
                    return self._send_locked(api, path, epoch)
                finally:
                    slots.unlock(lock)
        return False

    def _send_locked(self, api: ApiClient, path: Path, epoch: str | None) -> bool:
        batch = outbox.load(path)
        if batch is None:
            path.unlink()
            self.notes.append("dropped results of an earlier run, since their file is damaged.")
            return False
        job = batch.job
        # Epochs are random, so an equal one proves that another URL leads to the same server.
        same_server = job.server == self._server or (epoch is not None and job.epoch == epoch)
        if not same_server and job.server is not None:
            return False
        if job.token is None and api.is_read_only():
            return False  # The first release did not record the token, which may have been able to write.
        if not same_server and job.epoch is not None:
            self._drop_if_expired(batch)
            return False
        upload = uploads.send(api, batch)
        self.uploaded += upload.shared
        if upload.all_outdated and same_server:
            self._drop_as_outdated(batch)
        elif upload.all_outdated:
            self._drop_if_expired(batch)
        elif upload.outdated:
            self.notes.append("dropped some results of an earlier run, since an invalidation matches them.")
        if upload.problem:
            self.notes.append(f"warning: {upload.problem}")
        return upload.shared > 0

    def _drop_if_expired(self, batch: WaitingBatch) -> None:
        """Drop a week-old batch that names no server, and that the current server would refuse.

        Until then, a run for another server may still upload it.
        """
        if time.time() - batch.path.stat().st_mtime > _UNKNOWN_SERVER_SECONDS:
            self._drop_as_outdated(batch)

    def _drop_as_outdated(self, batch: WaitingBatch) -> None:
        batch.delete()
        self.notes.append(
            "dropped results of an earlier run, since entries may have been invalidated after it began."
        )

    @contextmanager
    def _recording_failure(self) -> Iterator[None]:
        """Record an error instead of raising it. A server that refuses writes may still serve this run."""
        try:
            yield
        except Exception as error:
            self.failure = f"{describe(error)} Results of earlier runs are still waiting."
