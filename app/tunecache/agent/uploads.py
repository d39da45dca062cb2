"""Uploads this job's results and earlier jobs' in batches, and then removes them from the outbox."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from tunecache.agent.job import Job, StartEpochs
from tunecache.agent.local import outbox
from tunecache.agent.local.outbox import Origin, Waiting
from tunecache.agent.local.state import LocalState
from tunecache.agent.messages import Messages
from tunecache.agent.remote import Backoff, Remote
from tunecache.client import entries
from tunecache.client.api import Fields
from tunecache.client.models import Written
from tunecache.core.entries import GPU_LABEL, Submission
from tunecache.core.errors import (
    AccessDeniedError,
    GatewayError,
    InvalidInputError,
    TunecacheError,
    UnavailableError,
)
from tunecache.core.jobs import UploadOutcome

OUTDATED = "entries were invalidated after this process began. Its matching results are not shared."
EARLIER_OUTDATED = (
    "dropped results of an earlier run, since entries may have been invalidated after it began."
)

_BATCH_RESULTS = 1000
_PAUSE_AFTER_REFUSAL_SECONDS = 10.0
_CONTENT_TOO_LARGE = 413
_OUTCOMES: Mapping[str, UploadOutcome] = {
    "stored": "stored",
    "exists": "exists",
    "conflict": "conflict",
    "outdated": "outdated",
}


@dataclass(slots=True)
class _Upload:
    """The outcome of uploading one batch."""

    written: dict[str, Written] = field(default_factory=dict)
    refused: dict[str, TunecacheError] = field(default_factory=dict)  # These results are dropped.
    blocked: set[str] = field(default_factory=set)  # These are too large for a proxy, and stay on disk.


class Uploader:
    """One job's queue of results, and the queue of those that earlier jobs with its token have left."""

    def __init__(
        self, job: Job, local: LocalState, remote: Remote, epochs: StartEpochs, messages: Messages
    ) -> None:
        self._job = job
        self._local = local
        self._remote = remote
        self._epochs = epochs
        self._messages = messages
        self._backoff = Backoff(_PAUSE_AFTER_REFUSAL_SECONDS)
        self._sending = threading.Lock()
        self._queue_lock = threading.Lock()
        # The queue is in memory too, so that the job can upload its results whatever happens to the disk.
        self._queue: dict[str, Waiting] = {}
        self.outcomes: dict[str, UploadOutcome] = {}
        self.earlier_uploaded = 0
        self.has_shared = False
        self.has_problem = False

    @property
    def is_refused(self) -> bool:
        """Whether the server has just refused an upload, although it answers."""
        return not self._backoff.is_due

    @property
    def has_unsaved_results(self) -> bool:
        return bool(self._queue) and self._local.database.path is None

    def add(self, results: Sequence[Submission], origin: Origin) -> list[Waiting]:
        """Save results, so that a later job uploads them if this one cannot."""
        frozen = self._job.config.frozen
        added = [Waiting.of(result, replace(origin, token=self._remote.token)) for result in results]
        for result in added:
            self.outcomes.setdefault(result.digest, "frozen" if frozen else "waiting")
        if added and not frozen:
            outbox.save(self._local.database, added)
            with self._queue_lock:
                self._queue.update((result.digest, result) for result in added)
        return added

    def put(self, result: Submission, origin: Origin) -> Written | None:
        """Upload a result now. Return its outcome, or None if it has to wait."""
        with self._sending:
            (added,) = self.add([result], origin)
            return self._send_own().get(added.digest)

    def send(self, *, retry: bool = False) -> None:
        """With `retry`, this tries even after a recent failure."""
        with self._sending:
            if retry and self._queue and not self._job.config.offline:
                self._backoff.record_success()
                self._remote.is_up = True
            self._send_own()

    def send_earlier(self, results: Mapping[str, Waiting]) -> None:
        """Upload earlier jobs' results. A failure is none of this job's."""
        try:
            self._drain(dict(results), {})
        except TunecacheError as error:
            if not self._messages.has_failure:
                self._messages.note(f"warning: {error} Results of earlier runs are still waiting.")

    def switch_token(self) -> None:
        """Give the waiting results to the token that the job has from now on."""
        with self._sending, self._queue_lock:
            earlier = list(self._queue.values())
            for result in earlier:
                origin = replace(result.origin, token=self._remote.token)
                self._queue[result.digest] = result._replace(origin=origin)
            outbox.delete(self._local.database, earlier)
            outbox.save(self._local.database, self._queue.values())
            self._backoff.record_success()

    def _send_own(self) -> dict[str, Written]:
        written: dict[str, Written] = {}
        try:
            if self._backoff.is_due:
                self._drain(self._queue, written)
                self._backoff.record_success()
        except TunecacheError as error:
            # A server that refuses writes may still serve reads.
            if isinstance(error, UnavailableError) or type(error) is AccessDeniedError:
                self._remote.mark_down(error)
            else:
                self._backoff.record_failure()
            self._messages.fail(str(error), "New results will be uploaded later.")
        return written

    def _drain(self, queue: dict[str, Waiting], written: dict[str, Written]) -> None:
        while queue and self._remote.is_up:
            with self._queue_lock:
                oldest = list(islice(queue.values(), _BATCH_RESULTS))
            if self._remote.api.is_read_only():
                # They stay in the outbox, where later jobs with this token find them.
                self._settle(queue, oldest, dict.fromkeys((result.digest for result in oldest), "read_only"))
                continue
            self._remote.epoch = self._remote.epoch or entries.create_namespace(self._remote.api)
            for (since_epoch, _, _), batch in self._batches(oldest).items():
                written |= self._send(queue, batch, since_epoch)

    def _batches(self, results: Iterable[Waiting]) -> dict[tuple[str, str | None, str | None], list[Waiting]]:
        """Group results by what a write has only once. The server names a device after its label."""
        batches = defaultdict(list)
        for result in results:
            origin = result.origin
            batches[self._epochs.of(origin), origin.toolchain, origin.labels.get(GPU_LABEL)].append(result)
        return batches

    def _send(self, queue: dict[str, Waiting], batch: list[Waiting], since_epoch: str) -> dict[str, Written]:
        first = batch[0].origin
        labels = {
            name: value
            for name, value in first.labels.items()
            if all(result.origin.labels.get(name) == value for result in batch)
        }
        upload = _Upload()
        options = {"since_epoch": since_epoch, "labels": labels, "toolchain": first.toolchain}
        self._write_or_halve(batch, options, upload)
        outbox.delete(
            self._local.database, (result for result in batch if result.digest not in upload.blocked)
        )
        # With their epoch, these can be uploaded through another URL of this server.
        blocked = (
            result.known_to_begin_in(since_epoch) for result in batch if result.digest in upload.blocked
        )
        outbox.save(self._local.database, blocked)
        outcomes = {digest: _OUTCOMES[written.status] for digest, written in upload.written.items()}
        self._settle(queue, batch, outcomes)
        self._report(upload, is_own=queue is self._queue)
        return upload.written

    def _write_or_halve(self, batch: Sequence[Waiting], options: Fields, upload: _Upload) -> None:
        """Write a batch. A write is all or nothing, so a refused one is halved to find the bad entries."""
        fields = [
            result.fields
            if result.origin.labels == options["labels"]
            else {**result.fields, "labels": result.origin.labels}
            for result in batch
        ]
        try:
            receipt = entries.write(
                self._remote.api, fields, options, lambda _: self._local.progress.record()
            )
        except (InvalidInputError, GatewayError) as error:
            if isinstance(error, GatewayError) and error.status != _CONTENT_TOO_LARGE:
                raise
            if len(batch) > 1:
                self._write_or_halve(batch[: len(batch) // 2], options, upload)
                self._write_or_halve(batch[len(batch) // 2 :], options, upload)
                return
            if not (upload.written or upload.refused or upload.blocked):
                entries.write(self._remote.api, [], options)  # If this fails too, the entry is not the cause.
            if isinstance(error, GatewayError):
                upload.blocked.add(batch[0].digest)
            else:
                upload.refused[batch[0].digest] = error
            return
        self._remote.epoch = receipt.epoch
        upload.written.update(zip((result.digest for result in batch), receipt.written, strict=True))

    def _settle(
        self, queue: dict[str, Waiting], batch: Iterable[Waiting], outcomes: Mapping[str, UploadOutcome]
    ) -> None:
        with self._queue_lock:
            for result in batch:
                # A result is added again once its key is known, and that upload finds it stored.
                if queue.get(result.digest) is result:
                    del queue[result.digest]
                if queue is self._queue and self.outcomes[result.digest] == "waiting":
                    self.outcomes[result.digest] = outcomes.get(result.digest, "refused")

    def _report(self, upload: _Upload, *, is_own: bool) -> None:
        outdated = sum(written.status == "outdated" for written in upload.written.values())
        if is_own:
            self.has_shared |= len(upload.written) > outdated
        else:
            self.earlier_uploaded += len(upload.written) - outdated
        if outdated:
            self._messages.note(OUTDATED if is_own else EARLIER_OUTDATED)
        self.has_problem |= is_own and bool(upload.refused or upload.blocked)
        if upload.refused:
            self._messages.warn(
                f"the server refused {len(upload.refused):,} of a job's results, which are dropped: "
                f"{next(iter(upload.refused.values()))}"
            )
        if upload.blocked:
            self._messages.warn(
                f"a proxy refused {len(upload.blocked):,} of a job's results as too large. "
                "They wait on disk until its limit on request bodies is raised."
            )
