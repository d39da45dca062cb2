"""Fast paths that bypass FastAPI for the hottest requests, whose routing would cost more than their work.

Every other request, and any that fails authorization here, takes the regular path. A test checks that
both paths give the same responses.
"""

import re
import time

from fastapi import FastAPI, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from tunecache.api import problems
from tunecache.api.admission import Admission
from tunecache.api.auth import authorize
from tunecache.api.routes import reads, writes
from tunecache.core.errors import TunecacheError
from tunecache.core.tokens import Role, Token
from tunecache.core.validation import NAME
from tunecache.server import logs
from tunecache.server.access_log import ID_HEADER, log_request, request_id
from tunecache.service.replica import Replica

_ENTRY_PATH = re.compile(r"/v1/namespaces/([^/]+)/entries/([^/]{43})")
_BATCH_PATH = re.compile(rf"/v1/namespaces/({NAME.pattern})/(lookup|entries)")
_MAX_ENTRY_BYTES = 64 << 10
_JSON_CONTENT_TYPE = (b"content-type", b"application/json")


def with_entries_from_memory(regular_path: ASGIApp, app: FastAPI) -> ASGIApp:
    """Serve a GET of an entry that is in memory, without any other middleware."""
    replica: Replica | None = None
    logs_every_request = app.state.settings.log_level == "debug"

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal replica
        if scope.get("method") != "GET" or not (path := _ENTRY_PATH.fullmatch(scope["path"])):
            return await regular_path(scope, receive, send)
        started = time.perf_counter_ns()
        namespace_name, digest = path.groups()
        replica = replica or app.state.replica
        headers = dict(reversed(scope["headers"]))  # If a header is repeated, the first one counts.
        entry = replica.reads.entry_in_memory(namespace_name, digest)
        # A large entry takes the regular path, which counts it against the caller until it has been read.
        if entry is None or len(entry.json) > _MAX_ENTRY_BYTES:
            return await regular_path(scope, receive, send)
        if not (caller := _authorize_from_memory(replica, headers, "read", namespace_name)):
            return await regular_path(scope, receive, send)
        nanoseconds = time.perf_counter_ns() - started
        replica.recorder.fast_path_hit(namespace_name, entry, nanoseconds)
        current_id = request_id(headers.get(ID_HEADER))
        if logs_every_request:
            logs.request_id.set(current_id.decode())
            _describe_request(scope, namespace_name, caller)
            log_request(scope, reads.get_entry.__name__, 200, nanoseconds // 1000)
        response_headers = [
            (b"content-length", b"%d" % len(entry.json)),
            _JSON_CONTENT_TYPE,
            (ID_HEADER, current_id),
        ]
        await send({"type": "http.response.start", "status": 200, "headers": response_headers})
        return await send({"type": "http.response.body", "body": entry.json})

    return serve


def with_direct_calls(app: FastAPI) -> ASGIApp:
    """Call the route functions of `POST /lookup` and `POST /entries` directly, as FastAPI would."""
    admission: Admission = app.state.admission

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or not (path := _BATCH_PATH.fullmatch(scope["path"])):
            return await app(scope, receive, send)
        replica = app.state.replica
        namespace_name = path[1]
        is_lookup = path[2] == "lookup"
        headers = dict(reversed(scope["headers"]))
        caller = _authorize_from_memory(replica, headers, "read" if is_lookup else "write", namespace_name)
        if caller is None:
            return await app(scope, receive, send)
        route = reads.lookup if is_lookup else writes.write_entries
        scope["endpoint"] = route
        _describe_request(scope, namespace_name, caller)
        try:
            admission.admit(route.__name__, caller)
            response = await route(
                Request(scope, receive), namespace_name, caller, replica, replica.settings.limits
            )
        except Exception as error:
            await problems.respond(scope, error)(scope, receive, send)
            if isinstance(error, TunecacheError):
                return None
            raise
        return await response(scope, receive, send)

    return call


def _authorize_from_memory(
    replica: Replica, headers: dict[bytes, bytes], role: Role, namespace_name: str
) -> Token | None:
    """Return the caller, or None if the regular path must ask the database or report an error."""
    token = None
    if (
        replica.authenticator.enabled
        and (authorization := headers.get(b"authorization", b""))[:7] == b"Bearer "
    ):
        token = replica.authenticator.identify_from_memory(authorization[7:])
    try:
        return authorize(replica, headers, token, role, namespace_name)
    except TunecacheError:
        return None


def _describe_request(scope: Scope, namespace_name: str, caller: Token) -> None:
    """Put in the scope what the regular path would, for the access log."""
    scope["path_params"] = {"ns": namespace_name}
    scope["state"]["caller"] = caller.name
