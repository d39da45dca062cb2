"""Uploads a batch of waiting results, and decides which of them may be deleted."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal

from tunecache.agent import uptime
from tunecache.agent.outbox import Job, WaitingBatch
from tunecache.client import entries
from tunecache.client.api import ApiClient, Fields
from tunecache.client.models import Written
from tunecache.core.errors import GatewayError, InvalidInputError, TunecacheError

_CLOCK_MARGIN_SECONDS = 5  # The clocks of the server's replicas may differ by this much.
_CONTENT_TOO_LARGE = 413


@dataclass(slots=True)
class Upload:
    """The outcome of uploading a batch."""

    status: Literal["shared", "outdated", "read-only"] = "shared"
    epoch: str | None = None  # The epoch in which the job is known to have begun.
    written: list[Written] = field(default_factory=list)
    # This is true if the server took none of the results, which is also what another server would do.
    all_outdated: bool = False
    # The server refused these results, so they are deleted.
    refused: list[TunecacheError] = field(default_factory=list)
    # These results are too large for a proxy, so they are kept.
    blocked: list[Fields] = field(default_factory=list)

    @property
    def outdated(self) -> int:
        return sum(written.status == "outdated" for written in self.written)

    @property
    def shared(self) -> int:
        return len(self.written) - self.outdated

    @property
    def problem(self) -> str | None:
        """A message about the results that were left out of the upload, or None if there are none."""
        sentences = []
        if self.refused:
            sentences.append(
                f"the server refused {len(self.refused):,} of a job's results, which are dropped: "
                f"{self.refused[0]}"
            )
        if self.blocked:
            sentences.append(
                f"a proxy refused {len(self.blocked):,} of a job's results as too large. "
                "They wait on disk until its limit on request bodies is raised."
            )
        return " Also, ".join(sentences) or None


def send(api: ApiClient, batch: WaitingBatch) -> Upload:
    """Upload a batch. If this raises an error, the batch's file stays as it was.

    A batch that is all outdated is not deleted here, since it may belong to another server.
    """
    if api.is_read_only():
        batch.delete()
        return Upload("read-only")
    job = replace(batch.job, epoch=_epoch_of(batch.job, api), epoch_confirmed=True)
    upload = Upload(epoch=job.epoch)
    if job.epoch is not None:
        options = {"since_epoch": job.epoch, "labels": job.labels, "toolchain": job.toolchain}
        _write_or_bisect(api, batch.entries, options, upload)
    if job.epoch is None or upload.outdated == len(batch.entries):
        return replace(upload, status="outdated", all_outdated=True)
    if upload.outdated:
        upload.status = "outdated"
    if upload.blocked:
        with suppress(OSError):
            replace(batch, job=job, entries=upload.blocked).save()
    else:
        batch.delete()
    return upload


def _write_or_bisect(api: ApiClient, results: Sequence[Fields], options: Fields, upload: Upload) -> None:
    """Write `results`. A write is all or nothing, so a refused one is bisected to find the bad entries."""
    try:
        upload.written += entries.write(api, results, options).written
        return
    except (InvalidInputError, GatewayError) as error:
        if isinstance(error, GatewayError) and error.status != _CONTENT_TOO_LARGE:
            raise
        refusal = error
    if len(results) > 1:
        middle = len(results) // 2
        _write_or_bisect(api, results[:middle], options, upload)
        _write_or_bisect(api, results[middle:], options, upload)
        return
    if not (upload.written or upload.refused or upload.blocked):
        entries.write(api, [], options)  # If this fails too, the entry is not the cause.
    if isinstance(refusal, GatewayError):
        upload.blocked += results
    else:
        upload.refused.append(refusal)


def _epoch_of(job: Job, api: ApiClient) -> str | None:
    """Return the epoch in which a job began or an earlier one, or None if no such epoch is known.

    If the job could not ask the server, that is the current epoch, provided that it began before the job did.
    Otherwise it is the last epoch that the machine had seen.
    """
    if job.epoch and job.epoch_confirmed:
        return job.epoch
    current = api.list_changes({"limit": 1})
    if current["epoch"] is None:
        entries.create_namespace(api)
        current = api.list_changes({"limit": 1})
    epoch_age = current["epoch_age_seconds"]
    # The age is measured after the response, so that a slow response can only make the job seem older.
    job_age = uptime.max_seconds_since(job.boot_id, job.uptime, job.started_at)
    if (
        current["epoch"] == job.epoch
        or epoch_age is None
        or (job_age is not None and epoch_age > job_age + _CLOCK_MARGIN_SECONDS)
    ):
        return str(current["epoch"])
    return job.epoch
