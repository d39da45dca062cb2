"""The audit log page, and the page that previews and confirms an undo."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import RedirectResponse

from tunecache.api.dependencies import ReplicaDep
from tunecache.core.validation import check_reason
from tunecache.dashboard.context import PageContextDep
from tunecache.dashboard.forms import read_form
from tunecache.dashboard.rendering import PageRoute, render
from tunecache.service.audit import MAX_AUDIT_ID

router = APIRouter(route_class=PageRoute)

_PAGE_SIZE = 50

_AuditId = Annotated[int, Path(ge=1, le=MAX_AUDIT_ID)]


@router.get("/audit")
async def audit_page(
    request: Request,
    context: PageContextDep,
    replica: ReplicaDep,
    before: Annotated[int | None, Query(ge=1, le=MAX_AUDIT_ID)] = None,
) -> Response:
    context.viewer.require("admin")
    events, next_before = await replica.audit.page(context.viewer.namespace, before=before, limit=_PAGE_SIZE)
    return render(
        request,
        "audit.html",
        events=events,
        undo_states=await replica.audit.undo_states(events),
        next_url=next_before and context.url("/audit", before=next_before),
    )


@router.get("/audit/{audit_id}/undo")
async def undo_page(
    request: Request, context: PageContextDep, replica: ReplicaDep, audit_id: _AuditId
) -> Response:
    context.viewer.require("admin")
    undo = await replica.undo.preview(context.namespace_name, audit_id)
    return render(request, "undo.html", undo=undo, names=undo.device_names)


@router.post("/audit/{audit_id}/undo")
async def undo_form(
    request: Request, context: PageContextDep, replica: ReplicaDep, audit_id: _AuditId
) -> Response:
    context.viewer.require("admin")
    reason = check_reason((await read_form(request)).get("reason"))
    await replica.undo.undo(context.namespace_name, audit_id, actor=context.viewer.name, reason=reason)
    return RedirectResponse(context.url("/audit"), 303)
