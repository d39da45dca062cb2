"""The route that reports hit rates."""

from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from tunecache.api.dependencies import FlushedReplicaDep, NamespaceName
from tunecache.api.schemas import KeyFilters, Time, parse_filter
from tunecache.core.keys import parse_version
from tunecache.core.statistics import REASONS, TIERS, Counts, Reason, Tier
from tunecache.service.statistics.query import StatsQuery, Traffic, Window

router = APIRouter(tags=["statistics"])


class StatisticsQuery(KeyFilters):
    """The window, filters and grouping of a statistics request."""

    label: list[str] = Field([], description="Count only the traffic with this label, given as `NAME=VALUE`.")
    since: Time | None = Field(
        None, description="The start of the window. The default is 24 hours before `until`."
    )
    until: Time | None = Field(None, description="The end of the window. The default is now.")
    group_by: list[str] = Field(
        [], description="Group by any of `device`, `version` and `kind`, or by one `label:NAME`."
    )
    step: int | None = Field(
        None, ge=1, description="The number of seconds that each point of a series covers."
    )


class _Rates(BaseModel):
    hits: int
    misses: int
    hit_rate: float | None = Field(
        description="The hit rate from 0 to 1, which excludes `unrated_misses`. It is null if there was "
        "no traffic."
    )
    writes: int = Field(description="The number of entries that were stored or replaced.")
    conflicts: int = Field(
        description="The number of submitted results whose config differed from the winner's."
    )


class Point(_Rates):
    """The counts for one step of a time series."""

    start: datetime


class Warming(BaseModel):
    """The hits and misses of jobs that warm the cache."""

    hits: int
    misses: int


class _Totals(_Rates):
    tiers: dict[Tier, int] = Field(
        description="The hits by the tier that served them. `local` is a job's own cache."
    )
    reasons: dict[Reason, int] = Field(description="The misses by reason.")
    saved_seconds: float = Field(description="The sum of `tuning_seconds` over the entries that hit.")
    untimed_hits: int = Field(description="The hits whose entries have no `tuning_seconds`.")
    artifacts_reused: int = Field(description="The number of compiles that an artifact replaced in jobs.")
    artifacts_shared: int = Field(description="The number of artifacts that jobs built and shared.")
    compile_saved_seconds: float = Field(
        description="The compile time that the reused artifacts saved. It is not in `saved_seconds`."
    )
    unrated_misses: int = Field(
        description="The misses of jobs that could not count their hits. They are included in `misses`."
    )
    warming: Warming = Field(
        description="The traffic of cache-warming jobs, which is not included in `hits` and `misses`."
    )


class GroupOut(_Totals):
    """The counts for one group."""

    group: dict[str, int | str | None] = Field(
        description="The group's value for each part of `group_by`, or null if it is not known."
    )
    series: list[Point] = Field(
        description="The points that had traffic. The list is empty if there are more than 20 groups."
    )


class InvalidationOut(BaseModel):
    """A bump, invalidation, replacement, undo or restore."""

    at: datetime
    action: str
    version: int


class StatisticsOut(_Totals):
    """The counts for a window, in total, over time and by group."""

    namespace_exists: bool
    pulled: int = Field(
        description="The number of entries that exports and `/changes` sent. They are not counted as hits."
    )
    refused: int = Field(description="The number of entries in writes that were rejected by the quota.")
    since: datetime = Field(
        description="The start of the window. Like `until`, it is rounded outwards to a minute, hour or day."
    )
    until: datetime
    step: int
    series: list[Point]
    groups: list[GroupOut] = Field(description="The 200 groups with the most lookups.")
    more_groups: bool
    device_names: dict[str, str] = Field(description="Readable names for the groups' device fingerprints.")
    invalidations: list[InvalidationOut] = Field(
        description="The last 100 invalidations in the window. If there are more, bumps are kept first."
    )


@router.get("/stats")
async def get_statistics(
    namespace_name: NamespaceName, query: Annotated[StatisticsQuery, Query()], replica: FlushedReplicaDep
) -> StatisticsOut:
    """Get the hits, misses, writes and conflicts in a window, summed over all replicas."""
    group_by = [part.strip() for value in query.group_by for part in value.split(",")]
    entry_filter = await replica.devices.resolve(namespace_name, parse_filter(vars(query)))
    result = await replica.statistics.query(namespace_name, StatsQuery(entry_filter, group_by, query.step))
    window = result.window
    total = result.traffic.total
    return StatisticsOut(
        **_totals(total),
        namespace_exists=result.namespace_exists,
        pulled=total.by_name["pulled"],
        refused=total.by_name["refused"],
        since=_time(window.since),
        until=_time(window.until),
        step=window.step,
        series=_series(result.traffic, window),
        groups=[_group(group, traffic) for group, traffic in result.groups],
        more_groups=result.more_groups,
        device_names=dict(result.device_names),
        invalidations=[
            InvalidationOut(at=at, action=action, version=version)
            for at, action, version in result.invalidations
        ],
    )


def _time(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _rates(counts: Counts) -> dict[str, Any]:
    others = {name: counts.by_name[name] for name in ("writes", "conflicts")}
    return {"hits": counts.hits, "misses": counts.misses, "hit_rate": counts.hit_rate, **others}


def _totals(counts: Counts) -> dict[str, Any]:
    return {
        **_rates(counts),
        "tiers": {tier: counts.by_name[tier] for tier in TIERS},
        "reasons": {reason: counts.by_name[reason] for reason in REASONS},
        "saved_seconds": counts.saved_seconds,
        "untimed_hits": counts.untimed_hits,
        "artifacts_reused": counts.by_name["artifacts_reused"],
        "artifacts_shared": counts.by_name["artifacts_shared"],
        "compile_saved_seconds": counts.compile_saved_seconds,
        "unrated_misses": counts.by_name["unrated_misses"],
        "warming": Warming(hits=counts.by_name["warm_hits"], misses=counts.by_name["warm_misses"]),
    }


def _series(traffic: Traffic, window: Window) -> list[Point]:
    return [
        Point(start=_time(start), **_rates(traffic.series.get(start, Counts()))) for start in window.starts
    ]


def _group(group: dict[str, str | None], traffic: Traffic) -> GroupOut:
    return GroupOut(
        **_totals(traffic.total),
        group={
            part: parse_version(value) if value and part == "version" else value
            for part, value in group.items()
        },
        series=[
            Point(start=_time(start), **_rates(traffic.series[start])) for start in sorted(traffic.series)
        ],
    )
