"""Gives an authenticated request its share of the server, by its token and its class of work."""

from fastapi import Request

from tunecache.core.fair_share import Shares
from tunecache.core.limits import MIB
from tunecache.core.tokens import ANONYMOUS, Token
from tunecache.core.work import WorkClass, current_work
from tunecache.service.settings import Settings

_REVOCATIONS = 64
_MIN_MEMORY_BYTES = 16 * MIB  # Responses need room, however small bodies must be.
_TRANSFER_MEMORY_BYTES = 128 * MIB

# A route that is not listed here is a query, so that a new route cannot hold up builds by accident.
CLASS_OF_ROUTE: dict[str, WorkClass] = {
    "export_file": "exports",
    "download_artifact": "transfers",
    "check_artifact": "transfers",
    "upload_artifact": "transfers",
    "find_artifacts": "builds",
    "lookup": "builds",
    "get_entry": "builds",
    "write_entries": "builds",
    "release": "builds",
    "list_changes": "builds",
    "pin_snapshot": "builds",
    "report_job": "builds",
    "get_namespace": "builds",
    "get_limits": "builds",
    "bump": "builds",
    "invalidate": "builds",
    "promote": "builds",
    "promote_form": "builds",
    "undo": "builds",
    "undo_form": "builds",
    "create_token": "builds",
    "revoke_token": "builds",
}


class Admission:
    """The requests and the memory that one process can give out."""

    def __init__(self, settings: Settings) -> None:
        others = max(settings.max_requests // 2, 1)
        self._requests: dict[WorkClass, Shares] = {
            "builds": Shares(settings.max_requests),
            "queries": Shares(others),
            "exports": Shares(others),
            "transfers": Shares(others),
        }
        self._revocations = Shares(_REVOCATIONS)
        self._memory = Shares(max(2 * settings.max_body_bytes, _MIN_MEMORY_BYTES))
        self._transfer_memory = Shares(_TRANSFER_MEMORY_BYTES)

    def admit(self, route: str, token: Token) -> None:
        """Admit the current request, or raise UnavailableError at once."""
        work_class = CLASS_OF_ROUTE.get(route, "queries")
        caller = None if token is ANONYMOUS else token.name
        # An operator must be able to revoke the tokens that have filled the server.
        requests = self._revocations if route == "revoke_token" else self._requests[work_class]
        memory = self._transfer_memory if work_class == "transfers" else self._memory
        current_work.get().admit(work_class, caller, requests, memory)


def admit(request: Request, token: Token) -> None:
    request.app.state.admission.admit(request.scope["endpoint"].__name__, token)
    if request.method == "GET":
        watch_for_disconnect(request)


def watch_for_disconnect(request: Request) -> None:
    """Let a query or an export stop when its caller has gone. The request's body must have been read."""
    work = current_work.get()
    if work.work_class in ("queries", "exports"):
        work.is_abandoned = request.is_disconnected
