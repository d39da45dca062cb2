"""The routes that start and end a dashboard session."""

import re

from fastapi import APIRouter, Request, Response

from tunecache.api.dependencies import ReplicaDep
from tunecache.core.errors import AccessDeniedError
from tunecache.dashboard.forms import read_form
from tunecache.dashboard.rendering import PageRoute, redirect, render
from tunecache.dashboard.viewer import SESSION_COOKIE
from tunecache.service.auth.sessions import SESSION_LIFETIME
from tunecache.service.replica import Replica

router = APIRouter(route_class=PageRoute)

# A browser reads a backslash as a slash and drops control characters, so either could lead to another site.
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")


@router.get("/sign-in")
async def sign_in_page(request: Request, replica: ReplicaDep, next: str = "/") -> Response:
    if not replica.authenticator.enabled:
        return redirect(request, "/")
    return render(request, "sign_in.html", next=next, error=None)


@router.post("/sign-in")
async def sign_in(request: Request, replica: ReplicaDep) -> Response:
    form = await read_form(request)
    return_to = form.get("next", "/")
    if not replica.authenticator.enabled:
        return redirect(request, "/")
    try:
        session_id = await replica.sessions.sign_in(form.get("token", "").strip().encode())
    except AccessDeniedError as error:
        return render(request, "sign_in.html", 401, next=return_to, error=str(error))
    response = redirect(request, return_to if _LOCAL_PATH.fullmatch(return_to) else "/")
    # A proxy terminates TLS, so only the browser's Origin header shows whether HTTPS is in use.
    secure = request.headers.get("origin", "").startswith("https://")
    seconds = int(SESSION_LIFETIME.total_seconds())
    response.set_cookie(
        SESSION_COOKIE,
        session_id,
        max_age=seconds,
        path=_cookie_path(replica),
        secure=secure,
        httponly=True,
        samesite="lax",
    )
    return response


@router.post("/sign-out")
async def sign_out(request: Request, replica: ReplicaDep) -> Response:
    await read_form(request)
    if session_id := request.cookies.get(SESSION_COOKIE):
        await replica.sessions.sign_out(session_id)
    response = redirect(request, "/sign-in")
    response.delete_cookie(SESSION_COOKIE, path=_cookie_path(replica))
    return response


def _cookie_path(replica: Replica) -> str:
    """Keep the cookie from the other applications on the same host."""
    return replica.settings.path_prefix or "/"
