"""The layout of TUNECACHE_DIR.

    NAMESPACE/                  private to one user
      TOOLCHAIN-SERVER/
        store-FILTER-NUMBER/    downloaded entries, which all jobs on the machine share
        ranks-HASH-NUMBER/      the entries on which the ranks of a multi-process job have agreed
        NUMBER/                 a slot, which one job locks while it runs
          cache/                hard links to a store's files, for a command without a plugin
          processes/NUMBER/     the same, for each process in which the JAX plugin runs
      outbox-TOKEN/             results that wait to be uploaded
      epoch-SERVER              the last epoch that this machine saw

The first release wrote `TOOLCHAIN/NUMBER/` and `outbox/`, which are still read.
"""

import fcntl
import itertools
import os
import re
import shutil
import stat
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from tunecache.agent.identity import short_hash
from tunecache.client.atomic_files import atomic_write

JOB_FILE = "job.json"

_EPOCH = re.compile(r"[0-9a-f]{32}")
_WRITABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH


@dataclass(frozen=True, slots=True)
class Slot:
    """A directory that one run has locked."""

    number: int
    path: Path
    lock: int  # This descriptor is never closed.

    @property
    def server(self) -> str | None:
        """The id of the server whose entries the slot holds. The first release did not record it."""
        return self.path.parent.name.partition("-")[2] or None


def namespace_directory(environment: Mapping[str, str], namespace: str) -> Path:
    """Return this user's directory for a namespace, creating it if necessary.

    Several users may share TUNECACHE_DIR. The first one gets the plain name.
    """
    state = _state_directory(environment)
    for path in (state / namespace, state / f"{namespace}@{os.getuid()}"):
        with suppress(FileExistsError):
            path.mkdir(mode=0o700)
        if is_own(path) and path.is_dir():
            if path.stat().st_mode & _WRITABLE_BY_OTHERS:
                path.chmod(0o700)
            return path
    raise PermissionError(
        0, "it is not a directory of yours, so set TUNECACHE_DIR to another place", str(path)
    )


def is_own(path: Path) -> bool:
    """Return whether this user owns `path`.

    Another user's files could hold any result, so none is trusted.
    """
    return path.lstat().st_uid == os.getuid()


def _state_directory(environment: Mapping[str, str]) -> Path:
    """Return TUNECACHE_DIR. The default is not under the home directory, which is often on NFS."""
    if configured := environment.get("TUNECACHE_DIR"):
        path = Path(configured).expanduser().absolute()
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return path
    path = Path("/var/tmp" if os.access("/var/tmp", os.W_OK) else "/tmp", f"tunecache-{os.getuid()}")
    path.mkdir(mode=0o700, exist_ok=True)
    status = path.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(0, "it is not a directory private to you, so set TUNECACHE_DIR", str(path))
    return path


def online_folder(directory: Path, toolchain: str | None, server: str) -> Path:
    """Return the folder of slots for a toolchain and a server. Each pair needs its own folder.

    A folder of the first release is taken over. If it holds another server's entries, the sync replaces them.
    """
    legacy_group = directory / _toolchain_id(toolchain)
    group = directory / f"{legacy_group.name}-{server}"
    if not group.exists() and legacy_group.is_dir() and is_own(legacy_group):
        with suppress(OSError), ExitStack() as locks:
            for path in legacy_group.glob("*/lock"):
                fcntl.flock(locks.enter_context(path.open("rb")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            legacy_group.rename(group)
    return group


def offline_folder(directory: Path, toolchain: str | None, server: str, *, url_was_given: bool) -> Path:
    """Return the folder of slots that --offline uses.

    An image is often filled with TUNECACHE_URL set and then run without it, so if there is only one copy,
    it is used without a URL.
    """
    legacy_group = directory / _toolchain_id(toolchain)
    group = directory / f"{legacy_group.name}-{server}"
    copies = {
        state.parents[1] for state in directory.glob(f"{legacy_group.name}*/*/mirror.json") if is_own(state)
    }
    if group in copies:
        return group
    if len(copies) == 1 and not url_was_given:
        return copies.pop()
    return legacy_group if legacy_group in copies else group


def _toolchain_id(toolchain: str | None) -> str:
    return short_hash(toolchain) if toolchain else "any"


def acquire(group: Path) -> Slot:
    """Lock the lowest free slot."""
    for number in itertools.count():
        if (lock := try_lock_folder(path := group / str(number))) is not None:
            os.utime(lock)  # If a cleaner of old files removed the lock, two jobs would share the slot.
            return Slot(number, path, lock)
    raise AssertionError


def try_lock_folder(path: Path) -> int | None:
    """Create and lock a slot or a store. Return the lock's descriptor, or None if it is not free."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = try_lock(path / "lock", os.O_RDWR | os.O_CREAT) if is_own(path) else None
    except (FileExistsError, FileNotFoundError):
        return None
    if lock is None:
        return None
    with suppress(FileNotFoundError):  # Another job's cleanup may have just removed the folder.
        if os.path.samestat(os.fstat(lock), (path / "lock").stat()):
            return lock
    unlock(lock)
    return None


def try_lock(path: Path, flags: int) -> int | None:
    """Open and lock `path`, and return its descriptor. Return None if another process has the lock."""
    descriptor = os.open(path, flags, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def unlock(descriptor: int) -> None:
    # Closing alone would not release the lock while a forked child has the descriptor too.
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


def remove(path: Path) -> None:
    """Remove a file or a folder, if there is one."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def last_epoch(directory: Path, server: str) -> str | None:
    with suppress(OSError):
        epoch = (directory / f"epoch-{server}").read_text(errors="replace")
        return epoch if _EPOCH.fullmatch(epoch) else None
    return None


def save_last_epoch(directory: Path, server: str, epoch: str | None) -> None:
    """Remember an epoch for the jobs that start in an outage. They are known to be no older than it."""
    if epoch and epoch != last_epoch(directory, server):
        with suppress(OSError), atomic_write(directory / f"epoch-{server}") as file:
            file.write(epoch.encode())
