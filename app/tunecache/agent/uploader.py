"""Uploads a job's results as they appear. They wait on disk until the server has taken them."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from tunecache.agent import outbox, uploads
from tunecache.agent.messages import Messages
from tunecache.agent.outbox import Job, Outbox, WaitingBatch
from tunecache.agent.remote import Backoff, Remote
from tunecache.client.models import Written
from tunecache.core.entries import Submission
from tunecache.core.errors import TunecacheError, UnavailableError
from tunecache.core.jobs import UploadOutcome
from tunecache.core.keys import digest_of
from tunecache.core.limits import MIB

_PAUSE_AFTER_REFUSAL_SECONDS = 10.0

UploadStatus = Literal["shared", "outdated", "read-only", "waiting", "frozen"]
# The keys are a result's own status or, if it has none, that of its batch.
_OUTCOMES: Mapping[str, UploadOutcome] = {
    "stored": "stored",
    "exists": "exists",
    "conflict": "conflict",
    "outdated": "outdated",
    "read-only": "read_only",
    "shared": "refused",
}


class Uploader:
    """One job's queue of results."""

    def __init__(
        self, job: Job, waiting: Outbox, remote: Remote, messages: Messages, *, frozen: bool
    ) -> None:
        self._job = job
        self._outbox = waiting
        self._remote = remote
        self._messages = messages
        self._frozen = frozen
        self._sending = threading.Lock()
        self._backoff = Backoff(_PAUSE_AFTER_REFUSAL_SECONDS)
        self._queue: list[WaitingBatch] = []
        self._digests: dict[Path, list[str]] = {}  # These are the digests in each batch of the queue.
        self._status: UploadStatus = "frozen" if frozen else "shared"
        self.shared: set[str] = set()  # These are the digests of the results that the server has taken.
        self.outcomes: dict[str, UploadOutcome] = {}
        self.has_problem = False

    @property
    def status(self) -> UploadStatus:
        """What became of the results that are not in `shared`."""
        return "waiting" if self._queue else self._status

    @property
    def has_unsaved_results(self) -> bool:
        return not all(batch.path.exists() for batch in self._queue)

    def add(
        self, results: Sequence[Submission], *, toolchain: str | None = None, labels: Mapping[str, str] = {}
    ) -> None:
        """Save results, so that a later job uploads them if this one cannot."""
        digests = [digest_of(result.key) for result in results]
        for digest in digests:
            self.outcomes.setdefault(digest, "frozen" if self._frozen else "waiting")
        if self._frozen or not results:
            return
        job = replace(self._job, toolchain=toolchain, labels=dict(labels or self._job.labels))
        batch = self._outbox.new_batch(job, results)
        with suppress(OSError):  # On a full disk, they can still be uploaded from memory.
            batch.save()
            if deleted := self._outbox.trim(keep=batch.path):
                self._messages.note(
                    f"dropped the waiting results of {deleted:,} earlier jobs, "
                    f"since more than {outbox.MAX_BYTES // MIB} MiB were waiting."
                )
        self._digests[batch.path] = digests
        self._queue.append(batch)

    def put(self, result: Submission, digest: str) -> Written | None:
        """Upload a result now. Return its outcome, or None if it has to wait."""
        with self._sending:
            self.add([result])
            return self._send_queue().get(digest)

    def send(self) -> None:
        with self._sending:
            self._send_queue()

    def send_at_exit(self) -> None:
        """Try once more, even after a failure."""
        self._backoff.record_success()
        self._remote.is_up |= bool(self._queue)
        self.send()

    def _send_queue(self) -> dict[str, Written]:
        outcomes: dict[str, Written] = {}
        try:
            while self._queue and self._remote.is_up and self._backoff.is_due:
                outcomes |= {written.digest: written for written in self._send(self._queue[0])}
                del self._queue[0]
                self._backoff.record_success()
        except TunecacheError as error:
            # A server that refuses writes may still serve reads.
            if isinstance(error, UnavailableError):
                self._remote.mark_down()
            else:
                self._backoff.record_failure()
            self._messages.fail(str(error), "New results will be uploaded later.")
        return outcomes

    def _send(self, batch: WaitingBatch) -> list[Written]:
        job = replace(batch.job, epoch=self._job.epoch, epoch_confirmed=self._job.epoch_confirmed)
        upload = uploads.send(self._remote.api, replace(batch, job=job))
        if upload.epoch:
            self._job = replace(self._job, epoch=upload.epoch, epoch_confirmed=True)
        if upload.all_outdated:
            batch.delete()
        if upload.status != "shared":
            self._status = upload.status
        if upload.problem:
            self.has_problem = True
            self._messages.warn(upload.problem)
        self.shared.update(written.digest for written in upload.written if written.status != "outdated")
        statuses = {written.digest: written.status for written in upload.written}
        for digest in self._digests.pop(batch.path):
            # A result may be uploaded again once its key is known, and then finds itself stored.
            if self.outcomes[digest] == "waiting":
                self.outcomes[digest] = _OUTCOMES[statuses.get(digest, upload.status)]
        return upload.written
