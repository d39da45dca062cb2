"""Routes that bump and invalidate."""

from fastapi import APIRouter, Request
from pydantic import Field

from tunecache.api import problems, request_body
from tunecache.api.auth import Admin
from tunecache.api.dependencies import LimitsDep, NamespaceName, ReplicaDep
from tunecache.api.schemas import Change, LinkFilters, NamespaceOut, Time, Version, parse_filter
from tunecache.core.keys import MAX_VERSION
from tunecache.core.validation import check_reason

router = APIRouter(tags=["invalidation"], responses=problems.documented(404, 413))


class BumpIn(Change):
    """The options of a bump."""

    to: int | None = Field(
        None,
        ge=1,
        le=MAX_VERSION,
        description="The new version. The default is the current version plus one.",
    )
    if_version: int | None = Field(
        None,
        ge=1,
        le=MAX_VERSION,
        description="Bump only if this is the current version, so that a retry does not bump twice.",
    )


class InvalidateIn(Change, LinkFilters):
    """The entries to invalidate. At least one filter is required, and an entry must match them all."""

    digests: list[str] | None = None
    device: str | None = Field(
        None,
        description="Match this device or GPU model. A classic device string also matches its fingerprint.",
    )
    version: Version | None = None
    kind: str | None = None
    writer: str | None = None
    labels: dict[str, str] = Field({}, description="Match entries that have all of these labels.")
    since: Time | None = Field(
        None, description="Match entries written at or after this time. The default time zone is UTC."
    )
    until: Time | None = Field(None, description="Match entries written before this time.")
    include_digest_only: bool = Field(
        False, description="Let entries known only by digest match any `device` and `version`."
    )
    dry_run: bool = Field(False, description="Count the matching entries without invalidating them.")
    record_if_empty: bool = Field(
        False,
        description="Start a new epoch even if no entry matches, so that the matching results of jobs that "
        "are already running become `outdated`.",
    )


class InvalidateOut(NamespaceOut):
    """The outcome of an invalidation."""

    invalidated: int = Field(
        description="The number of entries that were invalidated, or would be in a dry run."
    )
    digest_only_kept: int = Field(
        description="The number of entries known only by digest that stay valid, because they have no "
        "key to match."
    )
    conflicts: int = Field(
        description="The number of conflicting results that are deleted from entries that stay valid."
    )
    artifacts: int = Field(
        description="The number of artifacts that are retired. A filter on `writer` retires them all."
    )
    dry_run: bool


@router.post(
    "/bump", responses=problems.documented(409), openapi_extra=request_body.documented(BumpIn, required=False)
)
async def bump(
    request: Request, namespace_name: NamespaceName, caller: Admin, replica: ReplicaDep, limits: LimitsDep
) -> NamespaceOut:
    """Raise the namespace's version and invalidate all of its entries and artifacts.

    The call returns once no replica can serve an older entry.
    """
    body = await request_body.read_model(request, limits, BumpIn)
    return NamespaceOut.of(
        await replica.invalidation.bump(
            namespace_name,
            to=body.to,
            if_version=body.if_version,
            actor=caller.name,
            reason=check_reason(body.reason),
        )
    )


@router.post("/invalidate", openapi_extra=request_body.documented(InvalidateIn))
async def invalidate(
    request: Request, namespace_name: NamespaceName, caller: Admin, replica: ReplicaDep, limits: LimitsDep
) -> InvalidateOut:
    """Invalidate the matching entries and artifacts. The call returns once no replica can serve them."""
    body = await request_body.read_model(request, limits, InvalidateIn)
    limits.check_count(len(body.digests or ()))
    outcome = await replica.invalidation.invalidate(
        namespace_name,
        await replica.devices.resolve(namespace_name, parse_filter(vars(body)), with_artifacts=True),
        dry_run=body.dry_run,
        record_if_empty=body.record_if_empty,
        actor=caller.name,
        reason=check_reason(body.reason),
    )
    return InvalidateOut(
        **NamespaceOut.of(outcome.namespace).model_dump(),
        invalidated=outcome.entries,
        digest_only_kept=outcome.digest_only_kept,
        conflicts=outcome.conflicts,
        artifacts=outcome.artifacts,
        dry_run=body.dry_run,
    )
