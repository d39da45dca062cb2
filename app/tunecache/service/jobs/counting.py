"""Derives the statistics from the reports of jobs.

A job reads its own copy of the entries, so only the job can say what hit and what missed. Each report has the
rank's totals, and the statistics get what those have grown by. The growth is attributed to the kernels that
the report lists last, because those were looked up last.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from operator import sub
from typing import NamedTuple

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.durations import milliseconds
from tunecache.core.jobs import JobKernel
from tunecache.core.statistics import KeyDimensions
from tunecache.kinds import registry
from tunecache.service.jobs.kernels import ReportedKernel
from tunecache.service.statistics import misses
from tunecache.service.statistics.rollups import CounterDeltas, TrafficSource
from tunecache.store.queries import counted_ranks
from tunecache.store.queries.counted_ranks import RankIdentity, Totals

_MAX_AGE = timedelta(days=30)
# Each time that a report is counted at takes rows of its own, so its period is cut into this many steps.
_TIME_STEPS = 32
_UNLISTED = KeyDimensions()


class Increase(NamedTuple):
    """What a report adds to a rank's totals, and those of its kernels that account for that."""

    totals: Totals
    hits: Sequence[ReportedKernel]
    misses: Sequence[ReportedKernel]


class _Count(NamedTuple):
    at: datetime
    group: KeyDimensions
    counter: str
    amount: int = 1


async def advance(
    connection: AsyncConnection,
    rank: RankIdentity,
    *,
    recorded: Mapping[str, float],
    reported: Mapping[str, float],
    kernels: Sequence[ReportedKernel],
    now: datetime,
) -> tuple[dict[str, float], Increase]:
    """Raise the rank's counted totals to the reported ones. Return the counts to record, and the increase.

    `recorded` are the counts in the rank's record, which have all been counted. The caller must add the
    increase to the statistics in the same transaction.
    """
    counted = _totals(recorded)
    if any(new > old for new, old in zip(_totals(reported), counted, strict=True)):
        counted = await counted_ranks.create_and_lock(connection, rank, counted, now)
    totals = Totals._make(map(max, counted, _totals(reported)))
    if totals != counted:
        await counted_ranks.save(connection, rank, totals)
    added = Totals._make(map(sub, totals, counted))
    hits = [listed for listed in kernels if listed.kernel.outcome == "hit"]
    missed = [listed for listed in kernels if listed.kernel.outcome != "hit"]
    counts = {
        **reported,
        "hits": totals.hits,
        "misses": totals.misses,
        "timed_hits": totals.timed_hits,
        "saved_seconds": totals.saved_milliseconds / 1000,
        "artifacts_reused": totals.artifacts_reused,
        "artifacts_shared": totals.artifacts_shared,
        "compile_saved_seconds": totals.compile_saved_milliseconds / 1000,
    }
    return counts, Increase(added, _last(added.hits, hits), _last(added.misses, missed))


def _totals(counts: Mapping[str, float]) -> Totals:
    return Totals(
        hits=int(counts.get("hits", 0)),
        misses=int(counts.get("misses", 0)),
        timed_hits=int(counts.get("timed_hits", 0)),
        saved_milliseconds=milliseconds(counts.get("saved_seconds", 0)),
        artifacts_reused=int(counts.get("artifacts_reused", 0)),
        artifacts_shared=int(counts.get("artifacts_shared", 0)),
        compile_saved_milliseconds=milliseconds(counts.get("compile_saved_seconds", 0)),
    )


def _last(count: int, kernels: list[ReportedKernel]) -> list[ReportedKernel]:
    return kernels[-count:] if count else []


def deltas_by_time(
    source: TrafficSource, increase: Increase, *, warm: bool, hits_known: bool, now: datetime
) -> dict[datetime, CounterDeltas]:
    """Return what an increase adds to the statistics, by the time of its lookups."""
    counts = list(_hit_counts(increase, "warm_hits" if warm else "local", now))
    for missed in _miss_counts(increase, now):
        counts.append(missed._replace(counter="warm_misses") if warm else missed)
        # Only XLA's hits can go uncounted, so the misses of the other kinds still have a hit rate.
        if not (warm or hits_known) and missed.group.kind in (*registry.XLA_KINDS, _UNLISTED.kind):
            counts.append(missed._replace(counter="unrated_misses"))
    totals = increase.totals
    counts.append(_Count(now, _UNLISTED, "artifacts_shared", totals.artifacts_shared))
    if not warm:
        counts += _savings(increase, now)
        counts.append(_Count(now, _UNLISTED, "artifacts_reused", totals.artifacts_reused))
        counts.append(_Count(now, _UNLISTED, "compile_saved_milliseconds", totals.compile_saved_milliseconds))

    counts = [count for count in counts if count.amount]
    ages = [min(now - count.at, _MAX_AGE) for count in counts]
    step = max([timedelta(seconds=1), *ages]) / _TIME_STEPS
    deltas = defaultdict[datetime, CounterDeltas](CounterDeltas)
    for count, age in zip(counts, ages, strict=True):
        minute = (now - round(age / step) * step).replace(second=0, microsecond=0)
        deltas[minute][source, count.group, count.counter] += count.amount
    return deltas


def _hit_counts(increase: Increase, counter: str, now: datetime) -> Iterator[_Count]:
    for hit in increase.hits:
        yield _Count(hit.at, _group(hit.kernel), counter)
    yield _Count(now, _UNLISTED, counter, increase.totals.hits - len(increase.hits))


def _miss_counts(increase: Increase, now: datetime) -> Iterator[_Count]:
    for missed in increase.misses:
        yield _Count(missed.at, _group(missed.kernel), missed.kernel.reason or "unknown")
    yield _Count(now, _UNLISTED, "unknown", increase.totals.misses - len(increase.misses))


def _savings(increase: Increase, now: datetime) -> Iterator[_Count]:
    """Divide the time saved among the listed hits. The totals decide, in case those times do not add up."""
    timed_hits, saved = increase.totals.timed_hits, increase.totals.saved_milliseconds
    at, group = now, _UNLISTED
    for hit in increase.hits:
        if timed_hits and hit.kernel.tuning_seconds is not None:
            at, group = hit.at, _group(hit.kernel)
            share = min(milliseconds(hit.kernel.tuning_seconds), saved)
            yield _Count(at, group, "timed_hits")
            yield _Count(at, group, "saved_milliseconds", share)
            timed_hits -= 1
            saved -= share
    # If every timed hit was listed, any time that is left comes from rounding, and goes to the last of them.
    if timed_hits:
        at, group = now, _UNLISTED
    yield _Count(at, group, "timed_hits", timed_hits)
    yield _Count(at, group, "saved_milliseconds", saved)


def _group(kernel: JobKernel) -> KeyDimensions:
    return KeyDimensions(kernel.kind, kernel.device or "", kernel.version or "")


def wanted_keys(source: TrafficSource, increase: Increase) -> list[misses.CountedMiss]:
    """Return the new misses that belong in the list of the most wanted keys."""
    return [
        misses.CountedMiss(misses.to_record(source.namespace, missed.miss, missed.cause), source.labels)
        for missed in increase.misses
        if missed.cause and _has_true_digest(missed)
    ]


def _has_true_digest(missed: ReportedKernel) -> bool:
    """Return whether a write of the key would have the kernel's digest, and so would take it off the list."""
    if missed.kernel.device and missed.kernel.version is None:
        return False
    key = missed.miss.key
    return key is None or key.digest == missed.kernel.digest
