"""What a client must fetch to bring its copy up to date.

Sequence numbers are given out under the namespace's lock, so a cursor skips nothing.
"""

from dataclasses import dataclass, replace

from tunecache.core.entries import Selection
from tunecache.core.namespaces import Namespace
from tunecache.service import snapshots
from tunecache.store import changes, exports, namespaces
from tunecache.store.changes import Change as Change
from tunecache.store.database import Database

_MAX_SPAN = 100_000  # sequence numbers that one page looks at, so that a narrow filter still makes progress


@dataclass(frozen=True, slots=True)
class Cursor:
    epoch: str
    sequence: int


@dataclass(frozen=True, slots=True)
class Changes:
    namespace: Namespace | None
    reset: bool  # The cursor was of no use: these changes start from nothing.
    changes: list[Change]
    cursor: Cursor | None
    more: bool
    toolchain_known: bool


async def since(
    database: Database,
    name: str,
    cursor: Cursor | None,
    selection: Selection,
    *,
    toolchain: str | None,
    snapshot: str | None,
    limit: int,
) -> Changes:
    async with database.viewing() as connection:
        namespace = await namespaces.find(connection, name)
        pinned = await snapshots.pinned_sequence(connection, name, namespace, snapshot)
        if namespace is None:
            return Changes(None, True, [], None, False, False)
        known = toolchain is not None and await exports.knows_toolchain(connection, namespace, toolchain)
        head = namespace.sequence if pinned is None else pinned
        if cursor and (cursor.epoch != namespace.epoch or cursor.sequence > head):
            cursor = None
        after = max(cursor.sequence if cursor else 0, namespace.bumped_at_sequence)
        last, found = min(head, after + _MAX_SPAN), []
        if last > after:
            selection = replace(selection, include_digest_only=True, as_of=head)
            found = await changes.written(
                connection, namespace, selection, toolchain, range(after + 1, last + 1), limit
            )
            last = found[-1].sequence if len(found) == limit else last
            if toolchain and cursor:
                found += await changes.newly_preferred(
                    connection, namespace, selection, toolchain, range(after + 1, last + 1)
                )
    return Changes(namespace, cursor is None, found, Cursor(namespace.epoch, last), last < head, known)
