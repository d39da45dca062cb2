"""Measures how long ago a job began, across processes, without trusting the wall clock."""

import time
from pathlib import Path

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_UPTIME = Path("/proc/uptime")


def now() -> tuple[str, float] | tuple[None, None]:
    """Return the id of this boot and the seconds since it. Both are None except on Linux."""
    try:
        return _BOOT_ID.read_text().strip(), float(_UPTIME.read_text().split()[0])
    except (OSError, ValueError, IndexError):
        return None, None


def max_seconds_since(boot_id: str | None, uptime: float | None, wall_time: float) -> float | None:
    """Return an upper bound on the time since an earlier call of `now`, or None if there is none.

    The wall clock can only lengthen the answer. It counts because the uptime of a virtual machine
    stands still while the machine is paused.
    """
    current_boot_id, current_uptime = now()
    if current_uptime is None or uptime is None or current_boot_id != boot_id or current_uptime < uptime:
        return None
    return max(current_uptime - uptime, time.time() - wall_time)
