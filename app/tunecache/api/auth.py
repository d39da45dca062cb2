"""Decides who may call the data routes. The regular path and the fast paths share `authorize`."""

import ipaddress
from functools import lru_cache
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from tunecache.api import admission
from tunecache.api.dependencies import replica_of
from tunecache.core.errors import AccessDeniedError, ForbiddenError, InvalidInputError
from tunecache.core.tokens import ANONYMOUS, Role, Token
from tunecache.core.validation import check_name
from tunecache.service.replica import Replica

bearer_scheme = HTTPBearer(
    scheme_name="token",
    description="A token is required if the server has `TUNECACHE_ADMIN_TOKEN` set.",
    auto_error=False,
)


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


@lru_cache(64)
def _is_local(host_header: bytes) -> bool:
    """Check the Host header, which still holds a page's own name if the page uses DNS rebinding."""
    try:
        return is_loopback(urlsplit(f"//{host_header.decode('latin-1')}").hostname)
    except ValueError:
        return False


def authorize(
    replica: Replica, headers: dict[bytes, bytes], token: Token | None, role: Role, namespace_name: str | None
) -> Token:
    """Return the caller if it may act as `role` in the namespace, and count it against its rate limit.

    `token` is what the request's secret was identified as. A call that raises has no side effect, so a fast
    path can hand the request on to the regular path, which reports the error.
    """
    if not replica.authenticator.enabled:
        # Without these checks, any web page that is open in a browser on this machine could send a bump.
        host = headers.get(b"host", b"localhost")
        if b"origin" in headers and not (_is_local(host) and headers[b"origin"].partition(b"://")[2] == host):
            raise ForbiddenError(
                "this server has no token set, so it rejects requests from other sites' pages."
            )
        if not (_is_local(host) or replica.settings.allow_unauthenticated):
            raise ForbiddenError(
                "this server has no token set, so it accepts only requests that are addressed to localhost. "
                "Set TUNECACHE_ADMIN_TOKEN on the server, or start it with --allow-unauthenticated."
            )
        return ANONYMOUS
    if token is None:
        raise AccessDeniedError("this server needs a token: `Authorization: Bearer TOKEN`.")
    # Every token may read, so the hottest requests skip the comparison of roles.
    if role != "read" or (namespace_name is not None and not token.covers(namespace_name)):
        token.require(role, namespace_name)
    replica.rate_limiter.acquire(token)
    replica.last_use.note(token)
    return token


async def reader(
    request: Request, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(bearer_scheme)]
) -> Token:
    """Admit the caller and return it. If the route has a namespace, the caller's token must cover it."""
    caller = await _authenticate(request, bearer)
    admission.admit(request, caller)
    return caller


async def _authenticate(request: Request, bearer: HTTPAuthorizationCredentials | None) -> Token:
    replica = replica_of(request)
    headers = dict(reversed(request.scope["headers"]))  # If a header is repeated, the first one counts.
    namespace_name = request.path_params.get("ns")
    if not (replica.authenticator.enabled and bearer):
        return authorize(replica, headers, None, "read", namespace_name)
    token = await replica.authenticator.identify(bearer.credentials.encode())
    request.state.caller = token.name
    try:
        if namespace_name is not None:
            check_name("namespace", namespace_name)
        return authorize(replica, headers, token, "read", namespace_name)
    except (InvalidInputError, ForbiddenError):
        replica.rate_limiter.acquire(token)  # A rejected request counts against the rate limit too.
        raise


Reader = Annotated[Token, Depends(reader)]


async def writer(caller: Reader) -> Token:
    caller.require("write")
    return caller


async def publisher(caller: Reader) -> Token:
    caller.require("publish")
    return caller


async def admin(caller: Reader) -> Token:
    caller.require("admin")
    return caller


Writer = Annotated[Token, Depends(writer)]
Publisher = Annotated[Token, Depends(publisher)]
Admin = Annotated[Token, Depends(admin)]
