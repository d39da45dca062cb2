"""Identifies who is viewing a page, from the session cookie or a bearer token."""

from typing import NamedTuple

from fastapi import Request

from tunecache.api import admission, auth
from tunecache.api.dependencies import replica_of
from tunecache.core.tokens import Token

SESSION_COOKIE = "tunecache_pass"


class Viewer(NamedTuple):
    """The token that a page is viewed with, and whether it came from a session."""

    token: Token
    signed_in: bool


async def identify_viewer(request: Request) -> Viewer:
    """Use the session cookie, unless the request has a bearer token or authentication is disabled."""
    replica = replica_of(request)
    session_id = request.cookies.get(SESSION_COOKIE)
    bearer = await auth.bearer_scheme(request)
    if bearer or not session_id or not replica.authenticator.enabled:
        return Viewer(await auth.reader(request, bearer), signed_in=False)
    token = await replica.sessions.identify(session_id)
    request.state.caller = token.name
    replica.rate_limiter.acquire(token)
    replica.last_use.note(token)
    admission.admit(request, token)
    return Viewer(token, signed_in=True)
