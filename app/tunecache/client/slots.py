"""Each run has a numbered directory to itself, for as long as its command lives."""

import fcntl
import hashlib
import itertools
import os
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Slot:
    number: int
    path: Path


def state_directory(environment: Mapping[str, str]) -> Path:
    """TUNECACHE_DIR, made if need be. The default is not under the home directory, which is often on NFS."""
    if given := environment.get("TUNECACHE_DIR"):
        path = Path(given).expanduser().absolute()
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return path
    path = Path("/var/tmp" if os.access("/var/tmp", os.W_OK) else "/tmp", f"tunecache-{os.getuid()}")
    path.mkdir(mode=0o700, exist_ok=True)
    found = path.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise PermissionError(0, "it is not a directory private to you, so set TUNECACHE_DIR", str(path))
    return path


def take(state: Path, namespace: str, toolchain: str | None) -> Slot:
    """The lowest free slot. Toolchains have their own, since one directory cannot serve two."""
    group = state / namespace / (hashlib.sha256(toolchain.encode()).hexdigest()[:12] if toolchain else "any")
    group.mkdir(parents=True, exist_ok=True)
    for number in itertools.count():
        path = group / str(number)
        try:
            path.mkdir(exist_ok=True)
        except FileExistsError:
            continue
        if (lock := try_lock(path / "lock", os.O_RDWR | os.O_CREAT)) is not None:
            # Never closed, and the command inherits it, in case we are killed before the command ends.
            os.set_inheritable(lock, True)
            return Slot(number, path)
    raise AssertionError


def try_lock(path: Path, flags: int) -> int | None:
    descriptor = os.open(path, flags, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor
