"""Renders templates and errors as HTML pages."""

from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, PackageLoader, StrictUndefined

from tunecache.api import problems
from tunecache.api.dependencies import settings_of
from tunecache.core.errors import TunecacheError
from tunecache.core.jobs import UPLOAD_EXPLANATIONS
from tunecache.core.release import VERSION
from tunecache.core.statistics import EXPLANATIONS
from tunecache.core.work import current_work
from tunecache.dashboard import filters, forms

_HEADERS = {
    # Even if a user's text were ever rendered as markup, this would stop it from running a script.
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

_templates = Environment(
    loader=PackageLoader("tunecache.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(filters.FILTERS)
_templates.globals.update(
    release=VERSION, explanations=EXPLANATIONS, upload_explanations=UPLOAD_EXPLANATIONS, advice=filters.ADVICE
)


def render(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    shared_values = {
        "path_prefix": settings_of(request).path_prefix,
        "banner": settings_of(request).banner,
        # These are the fields of a form that was submitted after the session had ended.
        "draft": {name: request.query_params.get(f"draft_{name}", "") for name in forms.DRAFT_FIELDS},
        "context": getattr(request.state, "page_context", None),
    }
    page = _templates.get_template(template).render(shared_values | values)
    if status == 200:
        current_work.get().hold(len(page))
    return HTMLResponse(page, status, _HEADERS)


def redirect(request: Request, path: str) -> Response:
    return RedirectResponse(f"{settings_of(request).path_prefix}{path}", 303)


def _error_page(request: Request, status: int, detail: str) -> Response:
    heading = "Invalid request" if status == 422 else HTTPStatus(status).phrase
    return render(request, "error.html", status, heading=heading, detail=detail)


async def handle_not_found(request: Request, error: Exception) -> Response:
    """Respond to an unknown path with a page for a browser, and a problem document for other clients."""
    if "text/html" in request.headers.get("accept", "") and not request.url.path.startswith("/v1/"):
        return _error_page(request, 404, "there is no such page.")
    return problems.respond(request.scope, error)


class PageRoute(APIRoute):
    """A route that renders its errors as pages, and redirects unauthenticated viewers to sign in."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_with_error_page(request: Request) -> Response:
            try:
                return await handle(request)
            except (TunecacheError, RequestValidationError) as error:
                status, detail, headers = problems.report(request.scope, error)
            if status == 401 and "authorization" not in request.headers:
                return_to = await forms.page_to_return_to(request)
                return redirect(request, f"/sign-in?{urlencode({'next': return_to})}")
            page = _error_page(request, status, detail)
            page.headers.update(headers or {})
            return page

        return handle_with_error_page
