"""The application: routes, errors, and the OpenAPI document."""

import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import APIRouter, Depends, FastAPI
from pydantic.json_schema import models_json_schema

from tunecache.api import (
    access,
    changes,
    claims,
    exports,
    health,
    listing,
    problems,
    reads,
    snapshots,
    usage,
    versions,
    writes,
)
from tunecache.core.release import VERSION
from tunecache.service.cache import open_cache
from tunecache.service.settings import load_settings

# Routes read these bodies themselves, so FastAPI does not know of them.
_UNSEEN_MODELS = (
    reads.LookupIn,
    writes.WriteIn,
    versions.BumpIn,
    versions.InvalidateIn,
    claims.ReleaseIn,
    snapshots.SnapshotIn,
    usage.UsageIn,
    problems.Problem,
)


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        _, schemas = models_json_schema(
            [(model, "validation") for model in _UNSEEN_MODELS], ref_template="#/components/schemas/{model}"
        )
        document["components"]["schemas"].update(schemas["$defs"])
        return document


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with open_cache(app.state.settings) as app.state.cache:
        gc.freeze()
        yield


def create_app() -> FastAPI:
    app = _App(
        title="tunecache",
        summary="A fleet-wide cache for GPU autotune results.",
        version=VERSION,
        license_info={"name": "Apache-2.0", "identifier": "Apache-2.0"},
        lifespan=_lifespan,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.settings = load_settings()
    problems.install(app)
    data = APIRouter(
        prefix="/v1", dependencies=[Depends(access.caller)], responses=problems.documented(401, 403, 422, 503)
    )
    for feature in (reads, writes, exports, versions, changes, snapshots, claims, usage):
        data.include_router(feature.router, prefix="/namespaces/{ns}")
    data.include_router(listing.router)
    data.include_router(health.router)
    app.include_router(data)
    app.include_router(health.probes)
    return app
