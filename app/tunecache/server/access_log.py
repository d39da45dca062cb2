"""Gives each request an id, and logs and counts it."""

import itertools
import logging
import re
import secrets
import time

from fastapi import FastAPI
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tunecache.server import logs

ID_HEADER = b"x-request-id"

_VALID_ID = re.compile(rb"[\w.-]{1,64}")
_PROCESS_ID = secrets.token_hex(6).encode()
_request_numbers = itertools.count(1)
_UNCOUNTED_ROUTES = {"health", "readiness", "get_metrics", "asset"}
_FREQUENT_ROUTES = {"lookup", "get_entry", "write_entries", "find_artifacts", "download_artifact"}

log = logging.getLogger(__name__)


def request_id(given: bytes | None) -> bytes:
    """Return the id from the caller or proxy if it is safe for a log and a header, or else a new one."""
    return given if given and _VALID_ID.fullmatch(given) else b"%b-%x" % (_PROCESS_ID, next(_request_numbers))


def with_access_log(inner: ASGIApp, app: FastAPI) -> ASGIApp:
    """Wrap `inner`, so that each request gets an id, a log line and a count in the statistics."""

    async def observe(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await inner(scope, receive, send)
        started = time.perf_counter_ns()
        status = 500
        current_id = request_id(next((value for name, value in scope["headers"] if name == ID_HEADER), None))
        logs.request_id.set(current_id.decode())

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message = {**message, "headers": [*message.get("headers", ()), (ID_HEADER, current_id)]}
            await send(message)

        try:
            await inner(scope, receive, send_with_id)
        finally:
            microseconds = (time.perf_counter_ns() - started) // 1000
            route = getattr(scope.get("endpoint"), "__name__", "other")
            if route not in _UNCOUNTED_ROUTES:
                app.state.replica.recorder.request(route, status, microseconds)
            log_request(scope, route, status, microseconds)

    return observe


def log_request(scope: Scope, route: str, status: int, microseconds: int) -> None:
    """Log a request by its route's name. Its path and query come from the caller, and may hold a secret."""
    if (route in _UNCOUNTED_ROUTES or route in _FREQUENT_ROUTES) and status in (200, 304, 404):
        level = logging.DEBUG  # Logging one of these requests takes longer than serving it.
    elif status >= 500:
        level = logging.WARNING
    else:
        level = logging.INFO
    if log.isEnabledFor(level):
        fields = {
            "method": scope["method"],
            "route": route,
            "namespace": scope.get("path_params", {}).get("ns", "")[:63] or None,
            "status": status,
            "milliseconds": microseconds / 1000,
            "caller": scope.get("state", {}).get("caller"),
            "refusal": scope.get("state", {}).get("refusal"),
            "cause": scope.get("state", {}).get("cause"),
            "client": scope["client"] and scope["client"][0],
        }
        log.log(level, "request", extra={"fields": fields})
