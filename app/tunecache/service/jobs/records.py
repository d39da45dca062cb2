"""Lists jobs, and reads the record of one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.errors import NotFoundError, excerpt
from tunecache.core.hlo_summary import summarize_hlo
from tunecache.core.jobs import JobKernel, JobStatus
from tunecache.core.validation import check_name
from tunecache.service import threads
from tunecache.service.devices import device_names
from tunecache.service.jobs import facets, kernels, retention
from tunecache.store.database import Database
from tunecache.store.queries import jobs, namespaces, similarity
from tunecache.store.queries.jobs import JobRow as JobRow
from tunecache.store.queries.jobs import Position as Position
from tunecache.store.queries.jobs import RankRow as RankRow

_MAX_RANKS_SHOWN = 256
_MAX_RANKS_MERGED = 16
_MAX_KERNELS_MERGED = 10_000
_SEARCH_BATCH_JOBS = 1000
_SEARCH_BATCHES = 10  # A page stops after this many, if its filters are each common but seldom hold together.


@dataclass(frozen=True, slots=True)
class JobFilter:
    """Selects jobs. Every given field must match, and the times apply to a job's start."""

    labels: Mapping[str, str] = field(default_factory=dict)
    device: str | None = None
    status: JobStatus | None = None
    since: datetime | None = None
    until: datetime | None = None


class JobPage(NamedTuple):
    """One page of jobs, newest first. A page may be short, or empty, and still have a next one."""

    jobs: list[tuple[JobRow, JobStatus]]
    next_before: Position | None


@dataclass(frozen=True, slots=True)
class JobRecord:
    """A job with its ranks and kernels."""

    job: JobRow
    status: JobStatus
    ranks: list[tuple[RankRow, JobStatus]]
    kernels: list[JobKernel]  # Each key is listed once, and counts as a miss if any rank missed it.
    ranks_merged: int  # The kernels come from this many of the ranks.
    device_names: Mapping[str, str]

    def require_kernel(self, digest: str) -> JobKernel:
        for kernel in self.kernels:
            if kernel.digest == digest:
                return kernel
        raise NotFoundError(f"the record of job {self.job.id} has no such kernel.")


class JobService:
    """Reads job records."""

    def __init__(self, database: Database, lost_seconds: float) -> None:
        self._database = database
        self._lost_after = timedelta(seconds=lost_seconds)

    async def page(
        self, namespace_name: str, job_filter: JobFilter, *, before: Position | None, limit: int
    ) -> JobPage:
        first, *others = facets.of_filter(job_filter.labels, job_filter.device, job_filter.status)
        before = before or (Position(job_filter.until, "") if job_filter.until else None)
        listed: list[tuple[JobRow, JobStatus]] = []
        async with self._database.connect() as connection:
            for size in (limit + 1, *[_SEARCH_BATCH_JOBS] * _SEARCH_BATCHES):
                positions = await jobs.positions(
                    connection, namespace_name, first, since=job_filter.since, before=before, limit=size
                )
                for job in await jobs.with_facets(
                    connection, [position.id for position in positions], others
                ):
                    status = self._status(job.running_ranks > 0, job.updated_at, job.exit_status)
                    if job_filter.status in (None, status):
                        listed.append((job, status))
                if len(listed) > limit:
                    last, _ = listed[limit - 1]
                    return JobPage(listed[:limit], Position(last.started_at, last.id))
                if len(positions) < size:
                    return JobPage(listed, None)
                before = positions[-1]
        return JobPage(listed, before)

    async def record(self, namespace_name: str, job_id: str) -> JobRecord:
        async with self._database.connect() as connection:
            job = await jobs.find(connection, check_name("job", job_id))
            if job is None or job.namespace != namespace_name:
                raise NotFoundError(
                    f"there is no job {excerpt(job_id)} in namespace {namespace_name}. "
                    f"A job's record is kept for up to {retention.KEPT_FOR.days} days."
                )
            ranks = await jobs.ranks_of(connection, job_id, _MAX_RANKS_SHOWN)
            merged, ranks_merged = await _merged_kernels(connection, ranks)
            devices = {kernel.device for kernel in merged}
            devices |= {kernel.nearest["device"] for kernel in merged if kernel.nearest}
            return JobRecord(
                job=job,
                status=self._status(job.running_ranks > 0, job.updated_at, job.exit_status),
                ranks=[
                    (rank, self._status(not rank.ended, rank.updated_at, rank.exit_status)) for rank in ranks
                ],
                kernels=await _with_linked_names(connection, namespace_name, merged),
                ranks_merged=ranks_merged,
                device_names=await device_names(connection, namespace_name, devices),
            )

    def _status(self, is_unfinished: bool, updated_at: datetime, exit_status: int | None) -> JobStatus:
        if is_unfinished and datetime.now(UTC) - updated_at < self._lost_after:
            return "running"
        if exit_status:
            return "failed"
        if is_unfinished:
            return "lost"
        return "ended" if exit_status is None else "succeeded"


async def _merged_kernels(connection: AsyncConnection, ranks: list[RankRow]) -> tuple[list[JobKernel], int]:
    merged: dict[str, JobKernel] = {}
    count = 0
    for rank in sorted(ranks, key=lambda rank: -rank.misses)[:_MAX_RANKS_MERGED]:
        if len(merged) >= _MAX_KERNELS_MERGED:
            break
        count += 1
        packed = await jobs.kernels_of(connection, rank.job_id, rank.id)
        for kernel in await threads.run(kernels.unpack, packed):
            earlier = merged.setdefault(kernel.digest, kernel)
            if (earlier.outcome == "hit" and kernel.outcome != "hit") or kernel.upload == "stored":
                merged[kernel.digest] = kernel
    return list(merged.values()), count


async def _with_linked_names(
    connection: AsyncConnection, namespace_name: str, listed: list[JobKernel]
) -> list[JobKernel]:
    """Name each kernel that the job knew only by its fingerprint, if a link has supplied its HLO."""
    namespace = await namespaces.find(connection, namespace_name)
    if namespace is None:
        return listed
    texts = await similarity.texts_of_fingerprints(connection, namespace, {kernel.name for kernel in listed})
    return [
        kernel._replace(name=summarize_hlo(text)) if (text := texts.get(kernel.name)) else kernel
        for kernel in listed
    ]
