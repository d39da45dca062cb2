"""Records what the agents of jobs report."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.errors import QuotaError
from tunecache.core.jobs import MAX_DEVICES, JobKernel
from tunecache.core.keys import Key, parse_version
from tunecache.core.tokens import Token
from tunecache.service import threads
from tunecache.service.devices import device_names
from tunecache.service.jobs import facets, kernels, retention
from tunecache.service.settings import Settings
from tunecache.service.statistics import miss_reasons
from tunecache.service.statistics.miss_reasons import Miss
from tunecache.store.database import Database
from tunecache.store.queries import jobs
from tunecache.store.queries.jobs import JobRow, RankRow

MAX_RANKS = 20_000

# These estimate what rows and their indexes take on disk, apart from their text.
_RANK_BYTES = 1024
_FACET_BYTES = 200


@dataclass(frozen=True, slots=True)
class JobReport:
    """One report of a rank. Its counts are totals, and its kernels are those that have changed."""

    rank_id: str
    group: str | None
    number: int
    age_seconds: float
    ended: bool
    exit_status: int | None
    description: Mapping[str, Any]
    counts: Mapping[str, float]
    kernels: Sequence[tuple[JobKernel, float]]  # Each comes with the seconds since it was looked up.


class JobReportService:
    """Stores job reports, within each token's budget."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._settings = settings

    async def record(self, namespace_name: str, caller: Token, report: JobReport) -> str:
        """Store a report unless a later one has arrived, and return the job's id."""
        job_id = _job_id(namespace_name, caller, report)
        now = datetime.now(UTC)
        await retention.make_room(self._database, caller, self._settings, keep=job_id)
        async with self._database.connect() as connection:
            reported = await _with_reasons(connection, namespace_name, report.kernels, now)
            devices = report.description["devices"]
            names = await device_names(connection, namespace_name, devices)
        described = {**report.description, "devices": list({names.get(name, name): None for name in devices})}
        report = replace(report, description=described)
        async with self._database.transaction() as connection:
            job = await jobs.find(connection, job_id, lock=True)
            if job is None:
                new_job = JobRow(
                    id=job_id,
                    namespace=namespace_name,
                    reporter=caller.name,
                    started_at=now - timedelta(seconds=report.age_seconds),
                    updated_at=now,
                    ranks=0,
                    running_ranks=0,
                    exit_status=None,
                    description=described,
                    counts={},
                    bytes=0,
                )
                job = await jobs.create_and_lock(connection, new_job)
            await _apply(connection, job, report, reported, now)
        return job_id


def _job_id(namespace_name: str, caller: Token, report: JobReport) -> str:
    """Derive the id from the token, so that no token can reach another's job, or take its id first."""
    identity = [
        namespace_name,
        caller.name,
        caller.id,
        report.group,
        None if report.group else report.rank_id,
    ]
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:20]


async def _with_reasons(
    connection: AsyncConnection,
    namespace_name: str,
    reported: Sequence[tuple[JobKernel, float]],
    now: datetime,
) -> list[JobKernel]:
    """Classify the misses now, since the entries that explain them may be gone by the time anyone looks."""
    hits = [kernel for kernel, _ in reported if kernel.outcome == "hit"]
    missed = [(kernel, now - timedelta(seconds=age)) for kernel, age in reported if kernel.outcome != "hit"]
    if not missed:
        return hits
    misses = [
        Miss(kernel.digest, key_of(kernel), used_default_version=kernel.version is None, at=at)
        for kernel, at in missed
    ]
    causes = await miss_reasons.find_causes(connection, namespace_name, misses)
    return hits + [
        kernel._replace(reason=cause.reason, nearest=cause.nearest_fields)
        for (kernel, _), cause in zip(missed, causes, strict=True)
    ]


def key_of(kernel: JobKernel) -> Key | None:
    if not (kernel.device and kernel.hlo):
        return None
    return Key(kernel.device, kernel.hlo, kernel.version and parse_version(kernel.version), kernel.kind)


async def _apply(
    connection: AsyncConnection, job: JobRow, report: JobReport, reported: Sequence[JobKernel], now: datetime
) -> None:
    old = await jobs.find_rank(connection, job.id, report.rank_id)
    if old and (old.ended or old.number >= report.number):
        return
    if old is None and job.ranks >= MAX_RANKS:
        raise QuotaError(f"a job may have {MAX_RANKS:,} ranks, and this one has that many.")
    added_bytes = 0 if old else _RANK_BYTES
    packed = None
    if reported:
        stored = await jobs.kernels_of(connection, job.id, report.rank_id)
        packed = await threads.run(kernels.merge, stored, reported)
        added_bytes += len(packed) - len(stored or b"")
    new_facets = _facets(report.description) - (_facets(old.description) if old else set())
    added_bytes += sum(_FACET_BYTES + 2 * len(facet.encode()) for facet in new_facets)
    added_bytes += 2 * (
        len(json.dumps(report.description)) - (len(json.dumps(old.description)) if old else 0)
    )
    rank = RankRow(
        job_id=job.id,
        id=report.rank_id,
        number=report.number,
        started_at=old.started_at if old else now - timedelta(seconds=report.age_seconds),
        updated_at=now,
        ended=report.ended,
        exit_status=report.exit_status,
        description=report.description,
        counts=report.counts,
        bytes=(old.bytes if old else 0) + added_bytes,
        misses=int(report.counts["misses"]),
    )
    await jobs.save_rank(connection, rank, packed)

    updated = _with_rank(job, old, rank)
    await jobs.save(connection, updated)
    if updated.running_ranks and not job.running_ranks:
        new_facets.add(facets.UNFINISHED)
    if job.running_ranks and not updated.running_ranks:
        await jobs.remove_facet(connection, job, facets.UNFINISHED)
    if rank.exit_status:
        new_facets.add(facets.FAILED)
    await jobs.add_facets(connection, job, new_facets)
    if added_bytes:
        await jobs.add_to_totals(connection, job, new_jobs=int(job.ranks == 0), new_bytes=added_bytes)


def _facets(description: Mapping[str, Any]) -> set[str]:
    return facets.of_rank(description["labels"], description["devices"])


def _with_rank(job: JobRow, old: RankRow | None, new: RankRow) -> JobRow:
    """Return a job's sums after one of its ranks has changed. `old` had not ended."""
    old_counts = old.counts if old else {}
    description = {name: job.description.get(name) or value for name, value in new.description.items()}
    description["devices"] = list(dict.fromkeys([*job.description["devices"], *new.description["devices"]]))
    del description["devices"][MAX_DEVICES:]
    return job._replace(
        updated_at=new.updated_at,
        ranks=job.ranks + (old is None),
        running_ranks=job.running_ranks + (old is None) - new.ended,
        exit_status=job.exit_status if job.exit_status or new.exit_status is None else new.exit_status,
        description=description,
        counts={
            name: round(job.counts.get(name, 0) - old_counts.get(name, 0) + count, 3)
            for name, count in new.counts.items()
        },
        bytes=job.bytes + new.bytes - (old.bytes if old else 0),
    )
