"""Records what the agents of jobs report, and adds it to the statistics."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.errors import QuotaError
from tunecache.core.jobs import MAX_DEVICES
from tunecache.core.tokens import Token
from tunecache.service import threads
from tunecache.service.devices import device_names
from tunecache.service.jobs import counting, facets, kernels, retention
from tunecache.service.jobs.kernels import ReportedKernel
from tunecache.service.settings import Settings
from tunecache.service.statistics import miss_reasons, rollups
from tunecache.service.statistics.recorder import StatsRecorder, TrafficSource
from tunecache.store.database import Database
from tunecache.store.queries import jobs
from tunecache.store.queries.counted_ranks import RankIdentity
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
    kernels: Sequence[ReportedKernel]  # These are in the order of their lookups.
    received_at: datetime

    @property
    def started_at(self) -> datetime:
        return self.received_at - timedelta(seconds=self.age_seconds)


class JobReportService:
    """Stores job reports within each token's budget, and counts their hits and misses."""

    def __init__(self, database: Database, recorder: StatsRecorder, settings: Settings) -> None:
        self._database = database
        self._recorder = recorder
        self._settings = settings

    async def record(self, namespace_name: str, caller: Token, report: JobReport) -> str:
        """Store and count a report unless a later one has arrived, and return the job's id.

        If there is no room for the record, the report is still counted before QuotaError is raised.
        """
        rank = RankIdentity(_job_id(namespace_name, caller, report), report.rank_id, caller.name)
        async with self._database.connect() as connection:
            classified = await _with_reasons(connection, namespace_name, report.kernels)
            devices = report.description["devices"]
            names = await device_names(connection, namespace_name, devices)
        described = {**report.description, "devices": list({names.get(name, name): None for name in devices})}
        report = replace(report, description=described, kernels=classified)
        try:
            await retention.make_room(self._database, caller, self._settings, keep=rank.job_id)
            await self._store(namespace_name, rank, report, with_record=True)
        except QuotaError:
            await self._store(namespace_name, rank, report, with_record=False)
            raise
        return rank.job_id

    async def _store(
        self, namespace_name: str, rank: RankIdentity, report: JobReport, *, with_record: bool
    ) -> None:
        """Update the record and the statistics in one transaction.

        Every job of a namespace adds to the same rows of the statistics, and every job of a token to the same
        row of totals, so those are locked last.
        """
        now = report.received_at
        warm = "warm" in report.description["options"]
        async with self._database.transaction() as connection:
            job = await _lock_job(connection, namespace_name, rank, report) if with_record else None
            old = await jobs.find_rank(connection, rank.job_id, rank.rank_id)
            if old and (old.ended or old.number >= report.number):
                return
            counts, increase = await counting.advance(
                connection,
                rank,
                recorded=old.counts if old else {},
                reported=report.counts,
                kernels=report.kernels,
                now=now,
            )
            report = replace(report, counts=counts)
            added_bytes = await _update_record(connection, job, old, report) if job else 0
            source = TrafficSource(namespace_name, _labels_for_statistics(report), rank.reporter)
            if any(increase.totals):
                hits_known = not counts["ranks_with_unknown_hits"]
                to_deltas = partial(counting.deltas_by_time, warm=warm, hits_known=hits_known, now=now)
                await rollups.add(connection, await threads.run(to_deltas, source, increase))
            if job and added_bytes:
                await jobs.add_to_totals(connection, job, new_jobs=int(job.ranks == 0), new_bytes=added_bytes)
        # Many ranks may report the same misses at once, so their list is written later, in one batch.
        if increase.misses and not warm:
            self._recorder.add_wanted(source, await threads.run(counting.wanted_keys, source, increase))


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
    connection: AsyncConnection, namespace_name: str, reported: Sequence[ReportedKernel]
) -> list[ReportedKernel]:
    """Classify the misses now, since the entries that explain them may be gone by the time anyone looks."""
    classified = list(reported)
    to_explain = {}
    for index, listed in enumerate(reported):
        if listed.kernel.outcome == "hit":
            continue
        if listed.in_outage:  # Such a miss does not show that the entry was missing.
            classified[index] = listed._replace(kernel=listed.kernel._replace(reason="unknown"))
        else:
            to_explain[index] = listed.miss
    if to_explain:
        causes = await miss_reasons.find_causes(connection, namespace_name, list(to_explain.values()))
        for index, cause in zip(to_explain, causes, strict=True):
            kernel = reported[index].kernel._replace(reason=cause.reason, nearest=cause.nearest_fields)
            classified[index] = reported[index]._replace(kernel=kernel, cause=cause)
    return classified


def _labels_for_statistics(report: JobReport) -> tuple[tuple[str, str], ...]:
    labels = dict(report.description["labels"])
    if "frozen" in report.description["options"] and report.counts["misses"]:
        labels["frozen"] = "failed"
    return tuple(labels.items())


async def _lock_job(
    connection: AsyncConnection, namespace_name: str, rank: RankIdentity, report: JobReport
) -> JobRow:
    if job := await jobs.find(connection, rank.job_id, lock=True):
        return job
    new_job = JobRow(
        id=rank.job_id,
        namespace=namespace_name,
        reporter=rank.reporter,
        started_at=report.started_at,
        updated_at=report.received_at,
        ranks=0,
        running_ranks=0,
        exit_status=None,
        description=report.description,
        counts={},
        bytes=0,
    )
    return await jobs.create_and_lock(connection, new_job)


async def _update_record(
    connection: AsyncConnection, job: JobRow, old: RankRow | None, report: JobReport
) -> int:
    """Apply a report to the locked job, and return the bytes by which its record has grown."""
    if old is None and job.ranks >= MAX_RANKS:
        raise QuotaError(f"a job may have {MAX_RANKS:,} ranks, and this one has that many.")
    added_bytes = 0 if old else _RANK_BYTES
    packed = None
    if report.kernels:
        stored = await jobs.kernels_of(connection, job.id, report.rank_id)
        packed = await threads.run(kernels.merge, stored, [listed.kernel for listed in report.kernels])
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
        started_at=old.started_at if old else report.started_at,
        updated_at=report.received_at,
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
    return added_bytes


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
