"""Fast paths that bypass FastAPI for the hottest requests, whose routing would cost more than their work.

Every other request, and any that fails authorization here, takes the regular path. A test checks that
both paths give the same responses.
"""

import re
import time
from collections.abc import Callable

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

_BATCH_PATH = re.compile(rf"/v1/namespaces/({NAME.pattern})/(lookup|entries)")
_MAX_ENTRY_BYTES = 64 << 10
_ENTRY_RESPONSE = b"content-length: %d\r\ncontent-type: application/json\r\n" + ID_HEADER + b": %b\r\n\r\n%b"

# This takes a GET's URL, headers and scope. It returns its own headers and the body of a response with
# status 200, as they are sent, or None to leave the request to the regular path.
EntryResponder = Callable[[bytes, dict[bytes, bytes], Scope], bytes | None]


def entries_from_memory(replica: Replica) -> EntryResponder:
    """Serve a GET of an entry that is in memory. `server/protocol.py` calls this before any middleware."""
    prefix = re.escape(replica.settings.path_prefix)
    entry_url = re.compile(rf"(?:{prefix})?+/v1/namespaces/({NAME.pattern})/entries/([^/]{{43}})")
    logs_every_request = replica.settings.log_level == "debug"

    def respond(url: bytes, headers: dict[bytes, bytes], scope: Scope) -> bytes | None:
        if not (path := entry_url.fullmatch(url.decode("latin-1"))):
            return None
        started = time.perf_counter_ns()
        namespace_name, digest = path.groups()
        entry = replica.reads.entry_in_memory(namespace_name, digest)
        # A large entry takes the regular path, which counts it against the caller until it has been read.
        if entry is None or len(entry.json) > _MAX_ENTRY_BYTES:
            return None
        if not (caller := _authorize_from_memory(replica, headers, "read", namespace_name)):
            return None
        nanoseconds = time.perf_counter_ns() - started
        replica.recorder.fast_path_hit(namespace_name, entry, nanoseconds)
        current_id = request_id(headers.get(ID_HEADER))
        if logs_every_request:
            logs.request_id.set(current_id.decode())
            scope["method"] = "GET"
            _describe_request(scope, namespace_name, caller)
            log_request(scope, reads.get_entry.__name__, 200, nanoseconds // 1000)
        return _ENTRY_RESPONSE % (len(entry.json), current_id, entry.json)

    return respond


def with_direct_calls(app: FastAPI) -> ASGIApp:
    """Call the route functions of `POST /lookup` and `POST /entries` directly, as FastAPI would."""
    admission: Admission = app.state.admission

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or not (path := _BATCH_PATH.fullmatch(scope["path"])):
            return await app(scope, receive, send)
        if scope["query_string"]:  # FastAPI reads and checks a query.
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
