"""Builds the ASGI application: the API and the dashboard, wrapped in middleware."""

import gc
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI
from starlette.types import ASGIApp

from tunecache.api import problems
from tunecache.api.admission import Admission
from tunecache.api.routes import examples, health, table
from tunecache.core.release import VERSION
from tunecache.dashboard import routes as dashboard
from tunecache.dashboard.rendering import handle_not_found
from tunecache.server import fast_path
from tunecache.server.access_log import with_access_log
from tunecache.server.path_prefix import without_prefix
from tunecache.server.protocol import RESPONDER
from tunecache.server.work_scope import with_work_scope
from tunecache.service.replica import open_replica
from tunecache.service.settings import load_settings


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["schemas"].update(table.body_schemas())
        for methods in document["paths"].values():
            operation = methods.get("post", {})
            if example := examples.BODIES.get(operation.get("operationId")):
                operation["requestBody"]["content"]["application/json"]["example"] = example
        return document


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
    async with open_replica(app.state.settings) as app.state.replica:
        gc.freeze()
        # Requests create little cyclic garbage, and each collection pauses them all.
        gc.set_threshold(2000, 10, 100)
        sys.setswitchinterval(0.0002)  # This makes a thread that parses an upload yield to lookups sooner.
        yield {RESPONDER: fast_path.entries_from_memory(app.state.replica)}


def routed_app() -> FastAPI:
    """Build the FastAPI application, which is the regular path for every request."""
    app = _App(
        title="tunecache",
        summary="A fleet-wide cache for GPU autotune results.",
        version=VERSION,
        license_info={"name": "Apache-2.0", "identifier": "Apache-2.0"},
        lifespan=_lifespan,
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.settings = load_settings()
    app.state.admission = Admission(app.state.settings)
    if app.state.settings.path_prefix:
        app.servers = [{"url": app.state.settings.path_prefix}]
    problems.install(app)
    app.add_exception_handler(404, handle_not_found)
    app.include_router(table.authenticated_router())
    app.include_router(health.router)
    for router in dashboard.ROUTERS:
        app.include_router(router, include_in_schema=False)
    return app


def create_app() -> ASGIApp:
    """Wrap the FastAPI application in middleware. A request passes through the last wrapper first."""
    app = routed_app()
    handler = fast_path.with_direct_calls(app)
    handler = with_work_scope(handler)
    handler = with_access_log(handler, app)
    prefix = app.state.settings.path_prefix
    return without_prefix(handler, prefix) if prefix else handler
