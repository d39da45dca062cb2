"""The conflicts page, and the forms that promote and dismiss a conflicting result."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from tunecache.api.dependencies import ReplicaDep
from tunecache.core.keys import check_digest
from tunecache.core.validation import check_reason
from tunecache.dashboard import search
from tunecache.dashboard.context import PageContextDep
from tunecache.dashboard.forms import query_fields, read_form
from tunecache.dashboard.rendering import PageRoute, render
from tunecache.dashboard.search import Before, Seen

router = APIRouter(route_class=PageRoute)

_PAGE_SIZE = 20


@router.get("/conflicts")
async def conflicts_page(
    request: Request,
    context: PageContextDep,
    replica: ReplicaDep,
    before: Before = None,
    seen: Seen = 0,
) -> Response:
    form = query_fields(request, "q", "writer", "label")
    found = await search.run(
        replica,
        context,
        "/conflicts",
        form,
        page_size=_PAGE_SIZE,
        before=before,
        seen=seen,
        has_conflicts=True,
    )
    page = found.page
    return render(request, "conflicts.html", search=found, page=page, form=form, names=page.device_names)


@router.post("/entries/{digest}/promote")
async def promote_form(
    request: Request, context: PageContextDep, replica: ReplicaDep, digest: str
) -> Response:
    context.viewer.require("admin")
    form = await read_form(request)
    reason = check_reason(form.get("reason"))
    await replica.conflicts.promote(
        context.namespace_name,
        check_digest(digest),
        form.get("id", ""),
        actor=context.viewer.name,
        reason=reason,
    )
    return RedirectResponse(context.url(f"/entries/{digest}"), 303)


@router.post("/entries/{digest}/dismiss")
async def dismiss_form(
    request: Request, context: PageContextDep, replica: ReplicaDep, digest: str
) -> Response:
    context.viewer.require("admin")
    form = await read_form(request)
    await replica.conflicts.dismiss(
        context.namespace_name,
        check_digest(digest),
        form.get("id", ""),
        actor=context.viewer.name,
        reason=check_reason(form.get("reason")),
    )
    return RedirectResponse(context.url(f"/entries/{digest}"), 303)
