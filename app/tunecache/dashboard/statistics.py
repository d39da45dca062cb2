"""The overview page, and the pages that break its statistics down by device and by label."""

from collections.abc import Sequence

from fastapi import APIRouter, Request, Response

from tunecache.api.dependencies import FlushedReplicaDep
from tunecache.core.entries import EntryFilter
from tunecache.core.statistics import TIERS, Counts, KeyDimensions
from tunecache.dashboard.context import PageContext, PageContextDep
from tunecache.dashboard.filters import percent
from tunecache.dashboard.rendering import PageRoute, render
from tunecache.service.replica import Replica
from tunecache.service.statistics.query import MAX_GROUPS, StatsQuery, StatsResult

router = APIRouter(route_class=PageRoute)


async def _statistics_of_window(
    replica: Replica, context: PageContext, group_by: Sequence[str]
) -> StatsResult:
    query = StatsQuery(
        EntryFilter(since=context.since), group_by, context.window.step, most_misses_first=True
    )
    return await replica.statistics.query(context.namespace_name, query)


@router.get("/")
async def overview(request: Request, context: PageContextDep, replica: FlushedReplicaDep) -> Response:
    statistics = await _statistics_of_window(replica, context, ["kind"])
    inventory = await replica.listing.inventory(context.namespace_name)
    points = {start: statistics.traffic.series.get(start, Counts()) for start in statistics.window.starts}
    chart = {
        "step": statistics.window.step,
        "starts": list(points),
        "rates": [counts.hit_rate for counts in points.values()],
        "percents": [percent(counts.hit_rate) for counts in points.values()],
        "hits": [counts.hits for counts in points.values()],
        "misses": [counts.misses for counts in points.values()],
        "marks": [
            {"at": at.timestamp(), "bump": action == "bump"} for at, action, _ in statistics.invalidations
        ],
    }
    return render(
        request,
        "overview.html",
        statistics=statistics,
        total=statistics.traffic.total,
        points=points,
        chart=chart,
        tiers=TIERS,
        entries=sum(inventory.entries.values()),
        quota=replica.settings.quota(context.namespace_name),
        address=str(request.base_url).rstrip("/"),
        needs_token=replica.authenticator.enabled,
    )


@router.get("/devices")
async def devices_page(request: Request, context: PageContextDep, replica: FlushedReplicaDep) -> Response:
    statistics = await _statistics_of_window(replica, context, KeyDimensions._fields)
    inventory = await replica.listing.inventory(context.namespace_name)
    traffic = {
        KeyDimensions(*(value or "" for value in group.values())): group_traffic.total
        for group, group_traffic in statistics.groups
    }
    idle = sorted(inventory.entries.keys() - traffic, key=lambda group: -inventory.entries[group])
    groups = [*traffic, *idle]
    return render(
        request,
        "devices.html",
        rows=[
            (group, inventory.entries.get(group, 0), traffic.get(group, Counts()))
            for group in groups[:MAX_GROUPS]
        ],
        more=statistics.more_groups or len(groups) > MAX_GROUPS,
        names={**statistics.device_names, **inventory.device_names},
    )


@router.get("/labels")
async def labels_page(
    request: Request, context: PageContextDep, replica: FlushedReplicaDep, label: str = ""
) -> Response:
    labels = await replica.statistics.label_names(context.namespace_name, int(context.since.timestamp()))
    label = label or ("project" if "project" in labels else next(iter(labels), ""))
    statistics = await _statistics_of_window(replica, context, [f"label:{label}"]) if label else None
    return render(request, "labels.html", labels=labels, label=label, statistics=statistics)
