"""Routes that list, show and compare jobs."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from tunecache.api import problems
from tunecache.api.dependencies import NamespaceName, ReplicaDep
from tunecache.api.routes.job_reports import JobCounts, JobDescription
from tunecache.api.schemas import Input, Time
from tunecache.core.jobs import JobStatus, KernelOutcome, UploadOutcome
from tunecache.core.keys import MAX_DEVICE_BYTES
from tunecache.core.statistics import Reason
from tunecache.core.validation import check_text, parse_labels
from tunecache.service.jobs.comparison import compare
from tunecache.service.jobs.records import JobFilter, JobRow, Position, RankRow

router = APIRouter(tags=["jobs"])

_UNIX_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)


class JobsQuery(Input):
    """The filters and position of one page of jobs."""

    label: list[str] = Field([], description="Match jobs that have this label, given as `NAME=VALUE`.")
    device: str | None = Field(None, description="Match jobs that used this device or GPU model.")
    status: JobStatus | None = None
    since: Time | None = Field(None, description="Match jobs that began at or after this time.")
    until: Time | None = Field(None, description="Match jobs that began before this time.")
    limit: int = Field(100, ge=1, le=1000)
    cursor: str | None = Field(
        None, pattern=r"^[0-9]{1,16}\.[0-9a-f]{20}$", description="The `next_cursor` of the previous page."
    )

    def to_filter(self) -> JobFilter:
        device = self.device and check_text("device", self.device, MAX_DEVICE_BYTES)
        return JobFilter(parse_labels(self.label), device, self.status, self.since, self.until)

    def position(self) -> Position | None:
        microseconds, _, job_id = (self.cursor or "").partition(".")
        return Position(_UNIX_EPOCH + int(microseconds) * _MICROSECOND, job_id) if job_id else None


def cursor_of(position: Position | None) -> str | None:
    return f"{(position.started_at - _UNIX_EPOCH) // _MICROSECOND}.{position.id}" if position else None


class RankOut(BaseModel):
    """One `run` or `enable()` of a job."""

    id: str
    status: JobStatus
    exit_status: int | None
    started_at: datetime
    updated_at: datetime = Field(description="The time of the last report, which is the end if it has ended.")
    description: JobDescription
    counts: JobCounts


class JobOut(RankOut):
    """A job, with the sums of its ranks' counts."""

    reporter: str = Field(description="The name of the token that reported the job.")
    rank_count: int


class JobsOut(BaseModel):
    """One page of jobs."""

    jobs: list[JobOut]
    next_cursor: str | None = Field(
        description="The cursor of the next page, or null on the last. A page may be short before the last."
    )


class NearestEntry(BaseModel):
    """The entry that explained a miss when it happened."""

    digest: str
    device: str
    version: str


class JobKernelOut(BaseModel):
    """A key that a job looked up."""

    digest: str
    name: str
    kind: str
    device: str | None
    version: str | None
    outcome: KernelOutcome
    config: str | None
    tuning_seconds: float | None = Field(description="The time that a hit saved, or that tuning took.")
    upload: UploadOutcome | None
    hlo: str | None = Field(description="This is null for a hit, and if the text is too long to keep.")
    classic_hlo: str | None
    reason: Reason | None
    nearest: NearestEntry | None


class JobRecordOut(JobOut):
    """A job, with its ranks and kernels."""

    ranks: list[RankOut] = Field(description="Up to 256 ranks. Those that failed or did not end come first.")
    kernels: list[JobKernelOut] = Field(description="The keys of the `ranks_merged` ranks with most misses.")
    ranks_merged: int
    device_names: dict[str, str]


class SetupDifferenceOut(BaseModel):
    """A device, release, option or label that differs between two jobs."""

    name: str
    first: str
    second: str


class KernelPair(BaseModel):
    """One kernel, as each of two jobs had it."""

    first: JobKernelOut
    second: JobKernelOut


class ComparisonOut(BaseModel):
    """How two jobs differ."""

    setup: list[SetupDifferenceOut]
    different_configs: list[KernelPair]
    different_outcomes: list[KernelPair] = Field(description="The other kernels whose outcomes differ.")
    only_in_first: list[JobKernelOut]
    only_in_second: list[JobKernelOut]
    same: int = Field(description="The number of kernels that do not differ.")


@router.get("/jobs")
async def list_jobs(
    namespace_name: NamespaceName, query: Annotated[JobsQuery, Query()], replica: ReplicaDep
) -> JobsOut:
    """List jobs, newest first."""
    page = await replica.jobs.page(
        namespace_name, query.to_filter(), before=query.position(), limit=query.limit
    )
    return JobsOut(
        jobs=[JobOut(**_job_fields(job, status)) for job, status in page.jobs],
        next_cursor=cursor_of(page.next_before),
    )


@router.get("/jobs/{job_id}", responses=problems.documented(404))
async def get_job(namespace_name: NamespaceName, job_id: str, replica: ReplicaDep) -> JobRecordOut:
    """Get a job's record, with the reason for each miss and what became of each upload."""
    record = await replica.jobs.record(namespace_name, job_id)
    return JobRecordOut(
        **_job_fields(record.job, record.status),
        ranks=[RankOut(**_rank_fields(rank, status)) for rank, status in record.ranks],
        kernels=[JobKernelOut(**kernel._asdict()) for kernel in record.kernels],
        ranks_merged=record.ranks_merged,
        device_names=dict(record.device_names),
    )


@router.get("/jobs/{job_id}/comparison/{other_id}", responses=problems.documented(404))
async def compare_jobs(
    namespace_name: NamespaceName, job_id: str, other_id: str, replica: ReplicaDep
) -> ComparisonOut:
    """Find the kernels, configs, devices and releases in which two jobs differ."""
    comparison = compare(
        await replica.jobs.record(namespace_name, job_id), await replica.jobs.record(namespace_name, other_id)
    )
    return ComparisonOut.model_validate(comparison, from_attributes=True)


def _rank_fields(row: JobRow | RankRow, status: JobStatus) -> dict[str, Any]:
    # A job keeps the 0 of a rank that has ended, although others have not.
    exit_status = row.exit_status or (0 if status == "succeeded" else None)
    return {**row._asdict(), "status": status, "exit_status": exit_status}


def _job_fields(job: JobRow, status: JobStatus) -> dict[str, Any]:
    fields = _rank_fields(job, status)
    fields["rank_count"] = fields.pop("ranks")
    return fields
