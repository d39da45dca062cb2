"""The audit log: who changed what, and why."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from typing import Literal, NamedTuple

from tunecache.service.entries.undo import UNDOABLE_ACTIONS
from tunecache.service.namespaces import require_namespace
from tunecache.store.database import Database
from tunecache.store.queries import audit, history
from tunecache.store.queries.audit import AuditEvent

MAX_AUDIT_ID = 2**31 - 1

UndoState = Literal["possible", "undone"]


class AuditPage(NamedTuple):
    """One page of the audit log, newest event first."""

    events: dict[int, AuditEvent]  # The keys are the events' ids.
    next_before: int | None  # Pass this as `before` to get the next page. It is None on the last page.


class AuditService:
    """Reads the audit log. The services that make changes write to it in their own transactions."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def page(self, namespace_name: str, *, before: int | None, limit: int) -> AuditPage:
        async with self._database.connect() as connection:
            events = await audit.page(connection, namespace_name, before=before, limit=limit + 1)
        if len(events) <= limit:
            return AuditPage(events, next_before=None)
        events.popitem()
        return AuditPage(events, next_before=min(events))

    async def undo_states(self, events: Mapping[int, AuditEvent]) -> dict[int, UndoState]:
        """Return, by id, which of the events have been undone, and which are recent enough to be."""
        ids_by_namespace: dict[str, dict[datetime, int]] = defaultdict(dict)
        for audit_id, event in events.items():
            if event.action in UNDOABLE_ACTIONS:
                ids_by_namespace[event.namespace][event.created_at] = audit_id
        states: dict[int, UndoState] = {}
        async with self._database.connect() as connection:
            for namespace_name, ids in ids_by_namespace.items():
                namespace = await require_namespace(connection, namespace_name)
                for time, change in (await history.made_at(connection, namespace, list(ids))).items():
                    if change.undone or change.is_kept:
                        states[ids[time]] = "undone" if change.undone else "possible"
        return states
