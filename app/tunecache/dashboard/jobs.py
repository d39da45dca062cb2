"""The pages that list, show and compare jobs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from tunecache.api.dependencies import ReplicaDep
from tunecache.api.routes.jobs import JobsQuery, cursor_of
from tunecache.core.entries import Entry
from tunecache.core.errors import InvalidInputError
from tunecache.core.jobs import STATUSES, JobKernel, id_in
from tunecache.dashboard.context import PageContextDep
from tunecache.dashboard.rendering import PageRoute, render
from tunecache.kinds import registry
from tunecache.service.explain.explanations import ExplainRequest
from tunecache.service.jobs.comparison import compare
from tunecache.service.jobs.kernels import key_of
from tunecache.service.replica import Replica

router = APIRouter(route_class=PageRoute)

_JOBS_PER_PAGE = 50
_KERNELS_PER_PAGE = 100
_MAX_NEIGHBOUR_SEARCHES = 25  # Each takes several queries. A kernel's own page has the others.
_MAX_DIFFERENCES_SHOWN = 500


@router.get("/jobs")
async def jobs_page(
    request: Request,
    context: PageContextDep,
    replica: ReplicaDep,
    label: str = "",
    device: str = "",
    status: str = "",
    cursor: str | None = None,
) -> Response:
    form = {"label": label.strip(), "device": device.strip(), "status": status}
    given = {"label": [form["label"]] if form["label"] else [], "cursor": cursor}
    try:
        query = JobsQuery.model_validate(given | {"device": form["device"] or None, "status": status or None})
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None
    job_filter = replace(query.to_filter(), since=context.since)
    page = await replica.jobs.page(
        context.namespace_name, job_filter, before=query.position(), limit=_JOBS_PER_PAGE
    )
    return render(
        request,
        "jobs.html",
        jobs=page.jobs,
        form=form,
        statuses=STATUSES,
        is_first_page=cursor is None,
        next_url=page.next_before and context.url("/jobs", **form, cursor=cursor_of(page.next_before)),
    )


@router.get("/jobs/compare")
async def comparison_page(
    request: Request,
    context: PageContextDep,
    replica: ReplicaDep,
    job: Annotated[Sequence[str], Query()] = (),
) -> Response:
    ids = [id_in(text.strip()) for text in job]
    if len(ids) != 2:
        raise InvalidInputError("choose exactly two jobs to compare.")
    records = [await replica.jobs.record(context.namespace_name, job_id) for job_id in ids]
    first, second = sorted(records, key=lambda record: record.job.started_at)
    return render(
        request,
        "comparison.html",
        first=first,
        second=second,
        comparison=compare(first, second),
        limit=_MAX_DIFFERENCES_SHOWN,
    )


@router.get("/jobs/{job_id}")
async def job_page(
    request: Request,
    context: PageContextDep,
    replica: ReplicaDep,
    job_id: str,
    show: Literal["misses", "hits"] | None = None,
    skip: Annotated[int, Query(ge=0, le=10**6)] = 0,
) -> Response:
    record = await replica.jobs.record(context.namespace_name, job_id)
    by_outcome = {
        "misses": [kernel for kernel in record.kernels if kernel.outcome != "hit"],
        "hits": [kernel for kernel in record.kernels if kernel.outcome == "hit"],
    }
    show = show or ("misses" if by_outcome["misses"] else "hits")
    kernels = sorted(by_outcome[show], key=lambda kernel: -(kernel.tuning_seconds or 0))
    shown = kernels[skip : skip + _KERNELS_PER_PAGE]
    has_more = len(kernels) > skip + _KERNELS_PER_PAGE
    return render(
        request,
        "job.html",
        record=record,
        names=record.device_names,
        show=show,
        listed={outcome: len(listed) for outcome, listed in by_outcome.items()},
        kernels=shown,
        neighbours=await _neighbours(replica, context.namespace_name, shown),
        next_url=has_more and context.url(f"/jobs/{job_id}", show=show, skip=skip + _KERNELS_PER_PAGE),
    )


@router.get("/jobs/{job_id}/misses/{digest}")
async def job_miss_page(
    request: Request, context: PageContextDep, replica: ReplicaDep, job_id: str, digest: str
) -> Response:
    record = await replica.jobs.record(context.namespace_name, job_id)
    kernel = record.require_kernel(digest)
    neighbours = await _neighbours(replica, context.namespace_name, [kernel])
    return render(
        request,
        "job_miss.html",
        record=record,
        names=record.device_names,
        kernel=kernel,
        neighbours=neighbours,
    )


async def _neighbours(
    replica: Replica, namespace_name: str, kernels: Sequence[JobKernel]
) -> dict[str, tuple[Entry, str] | None]:
    """Find the most similar entry for new kernels of XLA. Any other miss was stored with its nearest."""
    requests = {
        kernel.digest: ExplainRequest(key, kernel.classic_hlo)
        for kernel in kernels
        if kernel.reason == "new_hlo" and kernel.kind in registry.XLA_KINDS and (key := key_of(kernel))
    }
    digests = list(requests)[:_MAX_NEIGHBOUR_SEARCHES]
    nearest = await replica.explanations.nearest(namespace_name, [requests[digest] for digest in digests])
    return dict(zip(digests, nearest, strict=True))
