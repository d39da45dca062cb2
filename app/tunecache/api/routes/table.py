"""Assembles the routes that need a token, and the OpenAPI schemas that FastAPI cannot discover."""

from typing import Any

from fastapi import APIRouter, Depends
from pydantic.json_schema import models_json_schema

from tunecache.api import auth, problems
from tunecache.api.routes import (
    audit,
    changes,
    claims,
    conflicts,
    explanations,
    exports,
    invalidation,
    job_reports,
    jobs,
    keys,
    limits,
    links,
    listing,
    metrics,
    misses,
    reads,
    snapshots,
    statistics,
    tokens,
    undo,
    writes,
)

# The routes read and write these bodies themselves, so FastAPI does not know about them.
_BODY_MODELS = (
    reads.LookupIn,
    writes.WriteIn,
    invalidation.BumpIn,
    invalidation.InvalidateIn,
    undo.UndoIn,
    conflicts.PromoteIn,
    conflicts.DismissIn,
    job_reports.JobReportIn,
    claims.ReleaseIn,
    snapshots.SnapshotIn,
    tokens.TokenIn,
    tokens.RevokeIn,
    explanations.ExplainIn,
    links.LinksIn,
    keys.KeysIn,
    problems.Problem,
)
_NAMESPACE_FEATURES = (
    reads,
    writes,
    exports,
    invalidation,
    undo,
    conflicts,
    changes,
    snapshots,
    claims,
    job_reports,
    jobs,
    statistics,
    misses,
    explanations,
    links,
)


def body_schemas() -> dict[str, Any]:
    _, schemas = models_json_schema(
        [(model, "validation") for model in _BODY_MODELS], ref_template="#/components/schemas/{model}"
    )
    return dict(schemas["$defs"])


def authenticated_router() -> APIRouter:
    """Return the routes that need a token. A route that needs more than the read role declares it."""
    router = APIRouter(
        dependencies=[Depends(auth.reader)], responses=problems.documented(401, 403, 422, 429, 503)
    )
    for feature in _NAMESPACE_FEATURES:
        router.include_router(feature.router, prefix="/v1/namespaces/{ns}")
    for feature in (listing, tokens, audit, keys, limits):
        router.include_router(feature.router, prefix="/v1")
    router.include_router(metrics.router)
    return router
