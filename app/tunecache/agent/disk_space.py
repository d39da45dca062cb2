"""Bounds the disk space that TUNECACHE_DIR takes, and leaves room for the job."""

import os
import re
import secrets
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tunecache.agent import slots
from tunecache.core.errors import TunecacheError
from tunecache.core.limits import MIB

_FILE_BYTES = 4096  # An entry's file is small, but takes a whole block.
_RESERVE_BYTES = 1024 * MIB
_XLA_OUTPUT_BYTES = 16 * MIB
_MAX_STORE_BYTES = 4096 * MIB
_UNUSED_SECONDS = 7 * 24 * 3600
_RECENT_SECONDS = 3600
# TUNECACHE_DIR may hold other things too, so only folders with these names are ever removed.
_OURS = re.compile(
    r"(any|[0-9a-f]{12})(-[0-9a-f]{12})?/(\d+|(store|ranks)-[0-9a-f]{12}-\d+|removed-[0-9a-f]{16})"
)


class NoRoomError(TunecacheError):
    """A download would take the disk space that the job needs."""


class _Folder(NamedTuple):
    used_at: float
    size: int
    path: Path


def require_room(path: Path, *, files: int) -> None:
    if files > 0 and _spare_bytes(path) < files * _FILE_BYTES:
        raise NoRoomError(
            f"the disk of {path.parents[2]} is nearly full, so no entries are downloaded. "
            "Free some space, or set TUNECACHE_DIR to another disk."
        )


def has_room_for_xla(path: Path) -> bool:
    """Return whether XLA can be asked to write its results. A write that fails would fail the compile."""
    return shutil.disk_usage(path).free >= _XLA_OUTPUT_BYTES


def record_size(lock: int, *, files: int) -> None:
    """Write a store's size into its lock file, where it can be read without loading the store."""
    with suppress(OSError):
        os.pwrite(lock, b"%20d" % (files * _FILE_BYTES), 0)


def remove_unused(state: Path) -> None:
    """Remove this user's slots and stores that were not used for a week, and more if space is short."""
    folders = []
    for lock in state.glob("*/*/*/lock"):
        with suppress(OSError, ValueError):
            if _OURS.fullmatch("/".join(lock.parts[-3:-1])) and slots.is_own(lock):
                folders.append(_Folder(lock.stat().st_mtime, int(lock.read_bytes() or 0), lock.parent))
    total = sum(folder.size for folder in folders)
    for folder in sorted(folders):
        idle_seconds = time.time() - folder.used_at
        is_short_of_space = total > _MAX_STORE_BYTES or _spare_bytes(state) < 0
        is_for_one_job = folder.path.name.startswith("ranks-")
        if idle_seconds > (_RECENT_SECONDS if is_short_of_space or is_for_one_job else _UNUSED_SECONDS):
            with suppress(OSError):
                total -= folder.size if _remove_if_free(folder.path) else 0


def _remove_if_free(path: Path) -> bool:
    if (lock := slots.try_lock(path / "lock", os.O_RDWR)) is None:
        return False
    try:
        if (path / slots.JOB_FILE).exists():
            return False  # A killed job may have left results here.
        # It is renamed first, so that no job can lock what is only half removed.
        shutil.rmtree(path.rename(path.with_name(f"removed-{secrets.token_hex(8)}")))
    finally:
        slots.unlock(lock)
    return True


def _spare_bytes(path: Path) -> int:
    usage = shutil.disk_usage(path)
    return usage.free - min(_RESERVE_BYTES, usage.total // 10)
