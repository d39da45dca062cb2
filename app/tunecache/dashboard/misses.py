"""The pages that say why keys missed."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from tunecache.api.dependencies import FlushedReplicaDep
from tunecache.api.schemas import parse_filter
from tunecache.core.entries import EntryFilter
from tunecache.core.errors import NotFoundError
from tunecache.core.keys import check_digest
from tunecache.core.statistics import Reason
from tunecache.dashboard.context import PageContextDep
from tunecache.dashboard.forms import query_fields
from tunecache.dashboard.rendering import PageRoute, render
from tunecache.service.explain.explanations import ExplainRequest
from tunecache.service.statistics.query import StatsQuery

router = APIRouter(route_class=PageRoute)

_PAGE_SIZE = 25


@router.get("/misses")
async def misses_page(
    request: Request,
    context: PageContextDep,
    replica: FlushedReplicaDep,
    reason: Reason | None = None,
    skip: Annotated[int, Query(ge=0, le=10**6)] = 0,
) -> Response:
    selection = query_fields(request, "device", "version", "kind", "label")
    given = {name: value for name, value in selection.items() if value}
    entry_filter = await replica.devices.resolve(
        context.namespace_name, parse_filter({**given, "since": context.since})
    )
    statistics = await replica.statistics.query(
        context.namespace_name,
        StatsQuery(entry_filter, ["device"] if "device" in given else [], context.window.step),
    )
    page = await replica.misses.most_missed(
        context.namespace_name, entry_filter, reason, skip=skip, limit=_PAGE_SIZE
    )
    next_url = context.url("/misses", **selection, reason=reason, skip=skip + _PAGE_SIZE)
    return render(
        request,
        "misses.html",
        total=statistics.traffic.total,
        page=page,
        names={**statistics.device_names, **page.device_names},
        reason=reason,
        selection=selection,
        next_url=next_url if page.has_more else None,
    )


@router.get("/misses/{digest}")
async def miss_page(
    request: Request, context: PageContextDep, replica: FlushedReplicaDep, digest: str
) -> Response:
    page = await replica.misses.most_missed(
        context.namespace_name, EntryFilter(digests=[check_digest(digest)]), reason=None, skip=0, limit=1
    )
    if not page.misses:
        raise NotFoundError(
            "no miss is recorded for this key. It has been written since, or has not missed in 7 days."
        )
    miss = page.misses[0]
    names = page.device_names
    explained = await replica.explanations.explain(context.namespace_name, [ExplainRequest(digest)])
    return render(
        request,
        "miss.html",
        miss=miss,
        explanation=explained.explanations[0],
        unindexed=explained.unindexed,
        names={**names, **explained.device_names},
        page=page,
    )
