"""The route that reverses a bump or an invalidation."""

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from tunecache.api import problems, request_body
from tunecache.api.auth import Admin
from tunecache.api.dependencies import LimitsDep, NamespaceName, ReplicaDep
from tunecache.api.routes.audit import EventOut
from tunecache.api.schemas import Change, NamespaceOut
from tunecache.core.keys import parse_version
from tunecache.core.validation import check_reason
from tunecache.service.audit import MAX_AUDIT_ID
from tunecache.service.entries.undo import MAX_GROUPS_SHOWN

router = APIRouter(tags=["invalidation"], responses=problems.documented(404, 409, 413))


class UndoIn(Change):
    """The change to undo."""

    audit_id: int | None = Field(
        None,
        ge=1,
        le=MAX_AUDIT_ID,
        description="The change's `id` in the audit log. The default is the last bump, or the last "
        "invalidation that removed an entry, whichever came later.",
    )
    dry_run: bool = Field(False, description="Report what would come back, and change nothing.")


class RestoredOut(BaseModel):
    """The number of restored entries of one kind, device and version."""

    kind: str
    device: str | None = Field(description="This is null for entries known only by digest.")
    version: int | str | None
    entries: int


class UndoOut(NamespaceOut):
    """The outcome of an undo, or what it would be in a dry run."""

    event: EventOut = Field(description="The bump or invalidation that is undone.")
    restored: int = Field(description="The number of entries that come back.")
    restored_version: int = Field(description="The namespace's version after the undo.")
    groups: list[RestoredOut] = Field(description=f"The {MAX_GROUPS_SHOWN} largest groups of those entries.")
    device_names: dict[str, str] = Field(description="A readable name for each device fingerprint.")
    displaced: int = Field(
        description="The number of winners, written since the change, that give way to a restored entry. "
        "Each becomes a conflict, unless its config is the same."
    )
    moved: int = Field(
        description="The number of other entries, written without a version since a bump, that get the "
        "restored version."
    )
    still_invalid: int = Field(
        description="The number of entries that stay invalid, because a later invalidation may match them."
    )
    dry_run: bool


@router.post("/undo", openapi_extra=request_body.documented(UndoIn, required=False))
async def undo(
    request: Request, namespace_name: NamespaceName, caller: Admin, replica: ReplicaDep, limits: LimitsDep
) -> UndoOut:
    """Restore the entries that a bump or an invalidation removed in the last 7 days.

    The call returns once every replica serves them. A change can be undone only once, so a retry gets a 409.
    """
    body = await request_body.read_model(request, limits, UndoIn)
    reason = check_reason(body.reason)
    if body.dry_run:
        outcome = await replica.undo.preview(namespace_name, body.audit_id)
    else:
        outcome = await replica.undo.undo(namespace_name, body.audit_id, actor=caller.name, reason=reason)
    return UndoOut(
        **NamespaceOut.of(outcome.namespace).model_dump(),
        event=EventOut(id=outcome.audit_id, **outcome.event._asdict()),
        restored=outcome.restored.total(),
        restored_version=outcome.restored_version,
        groups=[
            RestoredOut(
                kind=group.kind,
                device=group.device or None,
                version=parse_version(group.version) if group.version else None,
                entries=count,
            )
            for group, count in outcome.largest_groups
        ],
        device_names=outcome.device_names,
        displaced=outcome.displaced,
        moved=outcome.moved,
        still_invalid=outcome.still_invalid,
        dry_run=body.dry_run,
    )
