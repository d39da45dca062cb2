"""Collects the dashboard's routes, and serves its static files and the API reference."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from starlette.staticfiles import StaticFiles

from tunecache.dashboard import audit, conflicts, entries, jobs, misses, sign_in, statistics
from tunecache.dashboard.rendering import PageRoute, render

_FILES = StaticFiles(directory=Path(__file__).with_name("static"))

_public = APIRouter(route_class=PageRoute)


@_public.get("/static/{path:path}")
async def asset(request: Request, path: str) -> Response:
    response = await _FILES.get_response(path, request.scope)
    # Browsers must revalidate, so that they see an upgrade at once.
    response.headers["Cache-Control"] = "no-cache"
    return response


@_public.get("/docs")
async def api_reference(request: Request) -> Response:
    return render(request, "docs.html")


ROUTERS = [
    *(feature.router for feature in (statistics, jobs, misses, entries, conflicts, audit, sign_in)),
    _public,
]
