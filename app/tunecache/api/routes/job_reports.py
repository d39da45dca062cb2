"""The route through which an agent keeps its job's record, and the statistics, up to date."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from tunecache.api import problems, request_body
from tunecache.api.auth import Reader
from tunecache.api.dependencies import LimitsDep, NamespaceName, ReplicaDep
from tunecache.api.schemas import Body, Version
from tunecache.core import jobs
from tunecache.core.durations import MAX_TUNING_SECONDS, check_tuning_seconds
from tunecache.core.errors import InvalidInputError, check_each
from tunecache.core.jobs import JobKernel, KernelOutcome, UploadOutcome
from tunecache.core.keys import MAX_DEVICE_BYTES, check_digest
from tunecache.core.limits import MIB
from tunecache.core.validation import check_labels, check_name, check_text
from tunecache.kinds import registry
from tunecache.service.jobs.kernels import ReportedKernel
from tunecache.service.jobs.reports import JobReport

router = APIRouter(tags=["jobs"], responses=problems.documented(413, 507))

_MAX_BYTES = 2 * MIB
_REPORTS_BEFORE_LOST = 4

_MAX_COUNT = 2**40  # This applies to one rank, and not to the sums of a job.
_MAX_KEYS = 1_000_000  # Any reader may report, and the statistics add up every report for ever.
_MAX_COMPILE_SAVED_SECONDS = 365 * 24 * 3600
_Count = Annotated[int, Field(ge=0)]
_Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Age = Annotated[float, Field(ge=0, le=3650 * 24 * 3600)]


class JobCounts(Body):
    """What a job, or one of its ranks, has done so far. A rank counts each key once."""

    hits: _Count = 0
    misses: _Count = 0
    tuned: _Count = 0
    shared: _Count = 0
    timed_hits: _Count = Field(0, description="The number of the hits whose entries had `tuning_seconds`.")
    saved_seconds: _Seconds = Field(0, description="The sum of those `tuning_seconds`.")
    tuning_seconds: _Seconds = Field(0, description="The measured time of the job's own tuning.")
    unshared_seconds: _Seconds = Field(0, description="The time of the tuning that cannot be shared.")
    tuning_compiles: _Count = Field(0, description="The number of JAX's compiles that tuned a kernel.")
    tuning_compile_seconds: _Seconds = 0
    other_compiles: _Count = Field(0, description="The number of JAX's compiles that tuned nothing.")
    other_compile_seconds: _Seconds = 0
    ranks_with_unknown_hits: _Count = Field(
        0, description="The ranks that could not count all of their hits."
    )
    artifacts_reused: _Count = Field(0, description="The number of compiles that an artifact replaced.")
    artifacts_built: _Count = Field(0, description="The number of artifacts that the job compiled itself.")
    artifacts_shared: _Count = Field(0, description="The number of those that the server now has.")
    artifact_bytes_downloaded: _Count = 0
    artifact_bytes_uploaded: _Count = 0
    compile_saved_seconds: _Seconds = Field(
        0, description="The time that the reused artifacts took to build, less the time to load them."
    )
    compile_seconds: _Seconds = Field(0, description="The time spent building artifacts, without tuning.")
    artifact_load_seconds: _Seconds = Field(0, description="The time spent loading the reused artifacts.")

    def validated_fields(self) -> dict[str, float]:
        counts = self.model_dump()
        if max(counts.values()) > _MAX_COUNT:
            raise InvalidInputError(f"counts: each must be at most {_MAX_COUNT:,}.")
        if max(self.hits, self.misses) > _MAX_KEYS:
            raise InvalidInputError(f"counts: a rank may have at most {_MAX_KEYS:,} hits or misses.")
        if self.timed_hits > self.hits or self.saved_seconds > self.timed_hits * MAX_TUNING_SECONDS:
            raise InvalidInputError("counts: timed_hits must be among hits, and account for saved_seconds.")
        if max(self.artifacts_reused, self.artifacts_built, self.artifacts_shared) > _MAX_KEYS:
            raise InvalidInputError(f"counts: a rank may reuse, build or share {_MAX_KEYS:,} artifacts.")
        if self.compile_saved_seconds > (_MAX_COMPILE_SAVED_SECONDS if self.artifacts_reused else 0):
            raise InvalidInputError(
                "counts: compile_saved_seconds needs artifacts_reused, and must be at most a year."
            )
        return counts


class JobDescription(Body):
    """What ran, and where."""

    program: str = Field("", description="The program's name, without its arguments.")
    labels: dict[str, str] = Field({})
    devices: list[str] = Field([], max_length=jobs.MAX_DEVICES, description="The devices' readable names.")
    toolchain: str | None = None
    driver: str | None = Field(None, description="The version of the GPU's driver.")
    options: list[Literal["frozen", "strict", "warm", "snapshot", "write-lock"]] = Field([], max_length=5)

    def validated_fields(self) -> dict[str, object]:
        for name in ("program", "toolchain", "driver"):
            check_text(name, getattr(self, name) or "")
        check_labels(self.labels)
        check_each("devices", self.devices, lambda device: check_text("device", device, MAX_DEVICE_BYTES))
        return self.model_dump()


class JobKernelIn(Body):
    """A key that the job has looked up. Sending it again replaces what was sent before."""

    digest: str
    kernel_id: str = Field(description="An id that is equal for keys with the same kind and hlo.")
    name: str
    kind: str
    device: str | None = None
    version: Version | None = None
    outcome: KernelOutcome
    config: str | None = None
    tuning_seconds: float | None = Field(None, description="The time that a hit saved, or that tuning took.")
    upload: UploadOutcome | None = None
    hlo: str | None = Field(None, description="With this, the server finds the reason for a miss.")
    classic_hlo: str | None = Field(None, description="The HLO text behind a fingerprint.")
    age_seconds: _Age = Field(0, description="How many seconds ago the key was looked up.")
    in_outage: bool = Field(
        False,
        description="Whether the key missed while the job could not reach the server.",
    )

    def to_kernel(self, now: datetime) -> ReportedKernel:
        def text(name: str, max_bytes: int) -> str | None:
            value = getattr(self, name)
            return None if value is None else check_text(name, str(value), max_bytes)

        is_miss = self.outcome != "hit"
        kernel = JobKernel(
            digest=check_digest(self.digest),
            kernel_id=check_name("kernel_id", self.kernel_id),
            name=check_text("name", self.name),
            kind=registry.named(self.kind).name,
            device=text("device", MAX_DEVICE_BYTES),
            version=text("version", 256),
            outcome=self.outcome,
            config=text("config", jobs.MAX_CONFIG_BYTES),
            tuning_seconds=None if self.tuning_seconds is None else check_tuning_seconds(self.tuning_seconds),
            upload=self.upload,
            hlo=text("hlo", jobs.MAX_HLO_BYTES) if is_miss else None,
            classic_hlo=text("classic_hlo", jobs.MAX_HLO_BYTES) if is_miss else None,
        )
        return ReportedKernel(kernel, now - timedelta(seconds=self.age_seconds), self.in_outage)


class JobReportIn(Body):
    """One rank's report on a job."""

    rank_id: str = Field(description="An id that is unique to the reporting agent.")
    group: str | None = Field(None, description="The ranks that give one group and one token form one job.")
    number: int = Field(ge=1, lt=2**31, description="A report is ignored unless its number is a new highest.")
    age_seconds: _Age = Field(0, description="How many seconds ago the rank began.")
    ended: bool = False
    exit_status: int | None = Field(None, ge=0, le=255, description="The exit status of a rank that ended.")
    description: JobDescription = JobDescription()
    counts: JobCounts = JobCounts()
    kernels: list[JobKernelIn] = Field(
        [],
        max_length=jobs.MAX_KERNELS_PER_REPORT,
        description="In the order of their lookups. New hits and misses are attributed to the last ones.",
    )


class JobReportOut(BaseModel):
    """The job that a report was recorded under."""

    id: str
    report_within_seconds: float = Field(description="Report this often, or the job will show as lost.")


@router.post("/jobs", openapi_extra=request_body.documented(JobReportIn))
async def report_job(
    request: Request, namespace_name: NamespaceName, caller: Reader, replica: ReplicaDep, limits: LimitsDep
) -> JobReportOut:
    """Create or update a job's record, and add the rank's new hits and misses to the statistics.

    It is safe to retry, and cannot reach another token's job. A 507 refuses only the record, and the report
    is still counted.
    """

    def convert(body: JobReportIn) -> JobReport:
        now = datetime.now(UTC)
        return JobReport(
            rank_id=check_name("rank_id", body.rank_id),
            group=body.group and check_name("group", body.group),
            number=body.number,
            age_seconds=body.age_seconds,
            ended=body.ended,
            exit_status=body.exit_status if body.ended else None,
            description=body.description.validated_fields(),
            counts=body.counts.validated_fields(),
            kernels=check_each("kernels", body.kernels, lambda kernel: kernel.to_kernel(now)),
            received_at=now,
        )

    limits = replace(limits, max_body_bytes=min(limits.max_body_bytes, _MAX_BYTES))
    report = await request_body.read_json(request, limits, JobReportIn, convert)
    return JobReportOut(
        id=await replica.job_reports.record(namespace_name, caller, report),
        report_within_seconds=replica.settings.job_lost_seconds / _REPORTS_BEFORE_LOST,
    )
