"""The route that shows the audit log."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from tunecache.api.auth import Admin
from tunecache.api.dependencies import ReplicaDep
from tunecache.api.schemas import Input
from tunecache.core.validation import check_name

router = APIRouter(tags=["tokens"])


class AuditQuery(Input):
    """The filter and page of an audit log request."""

    namespace: str | None = Field(
        None, description="The default is every namespace that the caller's token covers."
    )
    limit: int = Field(100, ge=1, le=1000)
    cursor: str | None = Field(
        None, pattern=r"^[0-9]{1,9}$", description="The `next_cursor` of the previous page."
    )


class EventOut(BaseModel):
    """One event in the audit log."""

    id: int = Field(description="The id by which a bump or an invalidation can be undone.")
    created_at: datetime
    namespace: str = Field(description="The namespace, or `*` for a token that covers every namespace.")
    action: str = Field(
        description="One of `bump`, `invalidate`, `replace`, `dismiss`, `undo`, `restore`, `reject`, "
        "`token_create` and `token_revoke`."
    )
    actor: str = Field(description="The name of the token that made the change.")
    reason: str | None
    details: dict[str, Any] = Field(
        description="Details of the action, such as `version`, `entries`, `filters` or `token`."
    )


class AuditOut(BaseModel):
    """One page of the audit log."""

    events: list[EventOut]
    next_cursor: str | None = Field(description="The cursor of the next page, or null on the last page.")


@router.get("/audit")
async def list_audit_events(
    query: Annotated[AuditQuery, Query()], caller: Admin, replica: ReplicaDep
) -> AuditOut:
    """List bumps, invalidations, replacements, undos and token changes, newest first."""
    namespace_name = caller.namespace if query.namespace is None else check_name("namespace", query.namespace)
    caller.require("admin", namespace_name)
    before = int(query.cursor) if query.cursor else None
    events, next_before = await replica.audit.page(namespace_name, before=before, limit=query.limit)
    return AuditOut(
        events=[EventOut(id=audit_id, **event._asdict()) for audit_id, event in events.items()],
        next_cursor=str(next_before) if next_before else None,
    )
