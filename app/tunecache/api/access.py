"""Who may call the data routes."""

import hmac
import ipaddress
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from tunecache.api.context import settings_of

_BEARER = HTTPBearer(
    scheme_name="token",
    description="Needed when the server has `TUNECACHE_ADMIN_TOKEN` set.",
    auto_error=False,
)


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


async def caller(
    request: Request, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
) -> str:
    """The name that the caller's writes are recorded under."""
    settings = settings_of(request)
    if settings.admin_token is None:
        _refuse_web_pages(request, any_host=settings.allow_unauthenticated)
        return "anonymous"
    if bearer and hmac.compare_digest(bearer.credentials.encode(), settings.admin_token.encode()):
        return "admin"
    raise HTTPException(
        401,
        "the token is wrong." if bearer else "this server needs a token: `Authorization: Bearer TOKEN`.",
        {"WWW-Authenticate": "Bearer"},
    )


Caller = Annotated[str, Depends(caller)]


def _refuse_web_pages(request: Request, *, any_host: bool) -> None:
    """With no token, any page in a browser on this machine could otherwise send a bump."""
    host, origin = request.headers.get("host", "localhost"), request.headers.get("origin")
    try:
        # A page that points its own name at this address (DNS rebinding) still has that name as its Host.
        local = is_loopback(urlsplit(f"//{host}").hostname)
    except ValueError:
        local = False
    if origin is not None and not (local and origin.partition("://")[2] == host):
        raise HTTPException(403, "with no token set, this server takes no requests from other sites' pages.")
    if not (local or any_host):
        raise HTTPException(
            403,
            "with no token set, this server answers only as localhost. "
            "Set TUNECACHE_ADMIN_TOKEN on the server, or start it with --allow-unauthenticated.",
        )
