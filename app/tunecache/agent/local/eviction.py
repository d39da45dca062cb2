"""Bounds the disk space that TUNECACHE_DIR takes. It removes nothing that cannot be downloaded again."""

import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from tunecache.agent.local import folders, records
from tunecache.agent.local.state import LocalState
from tunecache.client.mirror import database, feed
from tunecache.client.mirror.database import Database
from tunecache.core.limits import MIB

_MAX_BYTES = 4096 * MIB
UNUSED_SECONDS = 7 * 24 * 3600
_RECENT_SECONDS = 3600


def evict_if_due(local: LocalState, warn: Callable[[str], None]) -> None:
    """Remove what this user has not used for a week in any namespace, or for an hour if space is short."""
    root = local.require_folder().root
    last_time = root / folders.LOCKS / "eviction"
    has_room = folders.has_room(root, size=0)
    if has_room and last_time.exists() and abs(time.time() - last_time.stat().st_mtime) < _RECENT_SECONDS:
        return
    last_time.parent.mkdir(exist_ok=True)
    last_time.touch()
    # TUNECACHE_DIR may hold other things too, so only a folder with the marks of a namespace is looked at.
    paths = [
        path
        for path in root.parent.glob(f"*/{database.FILE_NAME}")
        if folders.is_own(path.parent) and (path.parent / folders.JOBS / "0" / "lock").exists()
    ]
    with ExitStack() as stack:
        databases = {path.parent: stack.enter_context(closing(Database(path, warn))) for path in paths}
        files = sum(
            of_folder.select("SELECT count(*) FROM entries")[0][0] for of_folder in databases.values()
        )
        size = files * folders.BLOCK_BYTES + sum(path.stat().st_size for path in paths)
        unused_seconds = UNUSED_SECONDS if has_room and size <= _MAX_BYTES else _RECENT_SECONDS
        _evict_blobs(databases, time.time() - unused_seconds, room=_MAX_BYTES - size)
        for folder, of_folder in databases.items():
            _evict_feeds(of_folder, time.time() - unused_seconds)
            _evict_folders(folder, time.time() - unused_seconds)
    with local.workspaces_lock:
        for workspace in set(local.require_folder().path.glob("*-*")) - local.workspaces:
            _remove_if_unused(workspace, time.time() - unused_seconds)


def _evict_blobs(roots: Iterable[Path], before: float, *, room: int) -> None:
    """Keep the most recently used compiled code that fits beside the entries."""
    blobs = []
    for path in (path for root in roots for path in root.glob(f"{folders.ARTIFACTS}/*")):
        with suppress(OSError):  # Another job may be evicting too.
            blobs.append((path.stat().st_mtime, path.stat().st_size, path))
    for used_at, size, path in sorted(blobs, reverse=True):
        room -= size
        if used_at < before or room < 0:
            path.unlink(missing_ok=True)


def _evict_feeds(of_folder: Database, before: float) -> None:
    query = "SELECT name FROM feeds WHERE used_at < ? OR snapshot AND used_at < ?"
    for (name,) in of_folder.select(query, before, time.time() - _RECENT_SECONDS):
        of_folder.write(partial(feed.delete, name=name))


def _evict_folders(root: Path, before: float) -> None:
    for path in (*root.glob(f"{folders.FILES}/*"), *root.glob(f"{folders.LOCKS}/*")):
        _remove_if_unused(path, before)
    for job_folder in folders.free_job_folders(root):
        folders.remove(job_folder / folders.CODE)
        for workspace in job_folder.glob("*-*"):
            _remove_if_unused(workspace, before)


def _remove_if_unused(path: Path, before: float) -> None:
    with suppress(OSError):
        if path.stat().st_mtime < before and not records.is_open(path):
            folders.remove(path)
