"""Routes that list and resolve conflicts."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field

from tunecache.api import problems, request_body
from tunecache.api.auth import Admin
from tunecache.api.dependencies import LimitsDep, NamespaceName, ReplicaDep
from tunecache.api.routes.listing import PageOut, PageQuery, read_page
from tunecache.api.routes.reads import EntryOut, WrittenResult
from tunecache.api.schemas import Change
from tunecache.core.entries import entry_fields, result_and_provenance_fields
from tunecache.core.keys import check_digest
from tunecache.core.validation import check_reason

router = APIRouter(tags=["entries"])


class RivalOut(WrittenResult):
    """A result that was submitted for a key whose winner has a different config."""

    id: str = Field(description="The id to pass to `POST /promote` to make this result the winner.")


class Conflict(BaseModel):
    """An entry and the results that conflict with it."""

    entry: EntryOut
    rivals: list[RivalOut] = Field(
        description="The first few different configs that were submitted for the key."
    )


class ConflictsOut(PageOut):
    """One page of conflicts."""

    conflicts: list[Conflict]


class PromoteIn(Change):
    """The conflicting result that should become an entry's winner."""

    digest: str
    id: str = Field(description="The `id` of one of the entry's conflicting results.")


class DismissIn(Change):
    """The conflicting results to delete."""

    digest: str
    id: str | None = Field(
        None, description="The `id` of one conflicting result. The default is all of them."
    )


class DismissOut(BaseModel):
    """The number of conflicting results that were deleted."""

    dismissed: int


@router.get("/conflicts", response_model_exclude_unset=True)
async def list_conflicts(
    namespace_name: NamespaceName, query: Annotated[PageQuery, Query()], replica: ReplicaDep
) -> ConflictsOut:
    """List the valid entries for which a later writer submitted a different config.

    A conflicting result may match `writer`, `label`, `since` and `until` in the winner's place.
    """
    page, fields = await read_page(replica, namespace_name, query, has_conflicts=True)
    conflicts = [
        Conflict(
            entry=EntryOut(**entry_fields(entry)),
            rivals=[
                RivalOut(
                    id=conflict.result.id,
                    **result_and_provenance_fields(conflict.result, conflict.provenance),
                )
                for conflict in conflicting
            ],
        )
        for entry, conflicting in page.entries
    ]
    return ConflictsOut(**fields, conflicts=conflicts)


@router.post(
    "/promote",
    response_model_exclude_unset=True,
    responses=problems.documented(404, 413),
    openapi_extra=request_body.documented(PromoteIn),
)
async def promote(
    request: Request, namespace_name: NamespaceName, caller: Admin, replica: ReplicaDep, limits: LimitsDep
) -> EntryOut:
    """Make a conflicting result the winner.

    The call returns once no replica can serve the old winner. It is safe to retry.
    """
    body = await request_body.read_model(request, limits, PromoteIn)
    entry = await replica.conflicts.promote(
        namespace_name,
        check_digest(body.digest),
        body.id,
        actor=caller.name,
        reason=check_reason(body.reason),
    )
    return EntryOut(**entry_fields(entry))


@router.post(
    "/dismiss", responses=problems.documented(404, 413), openapi_extra=request_body.documented(DismissIn)
)
async def dismiss(
    request: Request, namespace_name: NamespaceName, caller: Admin, replica: ReplicaDep, limits: LimitsDep
) -> DismissOut:
    """Delete conflicting results of an entry. The winner stays, and the call is safe to retry."""
    body = await request_body.read_model(request, limits, DismissIn)
    dismissed = await replica.conflicts.dismiss(
        namespace_name,
        check_digest(body.digest),
        body.id,
        actor=caller.name,
        reason=check_reason(body.reason),
    )
    return DismissOut(dismissed=dismissed)
