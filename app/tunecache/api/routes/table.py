"""Assembles the routes that need a token, and the OpenAPI schemas that FastAPI cannot discover."""

from typing import Any

from fastapi import APIRouter, Depends
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from tunecache.api import auth, problems, request_body
from tunecache.api.routes import (
    artifacts,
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

_NAMESPACE_FEATURES = (
    reads,
    writes,
    exports,
    invalidation,
    undo,
    conflicts,
    changes,
    snapshots,
    artifacts,
    claims,
    job_reports,
    jobs,
    statistics,
    misses,
    explanations,
    links,
)


def body_schemas() -> dict[str, Any]:
    models: list[type[BaseModel]] = [*request_body.BODY_MODELS, problems.Problem]
    _, schemas = models_json_schema(
        [(model, "validation") for model in models],
        ref_template="#/components/schemas/{model}",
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
