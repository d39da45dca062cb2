"""The layout of TUNECACHE_DIR, and the locks in it.

    NAMESPACE/                 private to one user
      cache.db                 the downloaded entries, and the results that wait to be uploaded
      locks/                   these let jobs take turns
      files/FEED/              one copy of each of XLA's files, to which the jobs make hard links
      artifacts/SHA256         the blobs of compiled code that the machine has downloaded or built
      jobs/NUMBER/             a folder that one job locks while it runs
        FEED-NUMBER/           a workspace: XLA's directory and dump, for the command or for one process
        code/                  the artifacts that the job has unpacked, or has yet to upload

Only `cache.db` holds anything that cannot be made again, apart from the last results of a killed job.
"""

import fcntl
import itertools
import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tunecache.core.limits import MIB

LOCKS, FILES, ARTIFACTS, JOBS, CODE = "locks", "files", "artifacts", "jobs", "code"
BLOCK_BYTES = 4096  # An entry's file is small, but takes a whole block.

_WRITABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH
_RESERVED_BYTES = 1024 * MIB
_RESERVED_INODES = 100_000
_XLA_OUTPUT_BYTES = 16 * MIB
_XLA_OUTPUT_FILES = 100


@dataclass(frozen=True, slots=True)
class JobFolder:
    """The folder that a job has locked."""

    path: Path
    lock: int  # This descriptor stays open until the job ends.

    @property
    def is_first(self) -> bool:
        return self.path.name == "0"

    @property
    def root(self) -> Path:
        """The namespace's folder."""
        return self.path.parents[1]


def namespace_folder(environment: Mapping[str, str], namespace: str) -> Path:
    """Return this user's folder for a namespace, creating it if necessary.

    Several users may share TUNECACHE_DIR. The first one gets the plain name.
    """
    state = _state_folder(environment)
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
    """Return whether this user owns `path`. Another user's files could hold any result."""
    return path.lstat().st_uid == os.getuid()


def _state_folder(environment: Mapping[str, str]) -> Path:
    """Return TUNECACHE_DIR. The default is not under the home directory, which is often on NFS."""
    if configured := environment.get("TUNECACHE_DIR"):
        path = Path(configured).expanduser().absolute()
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return path
    name = f"tunecache-{os.getuid()}"
    has_var_tmp = os.access("/var/tmp", os.W_OK) or Path("/var/tmp", name).exists()  # It may be read-only.
    path = Path("/var/tmp" if has_var_tmp else "/tmp", name)
    path.mkdir(mode=0o700, exist_ok=True)
    status = path.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(0, "it is not a directory private to you, so set TUNECACHE_DIR", str(path))
    return path


def take_job_folder(root: Path) -> JobFolder:
    """Lock the free folder with the lowest number, which is the likeliest to hold the right files."""
    for number in itertools.count():
        path = root / JOBS / str(number)
        path.mkdir(parents=True, exist_ok=True)
        if (lock := try_lock(path / "lock")) is not None:
            os.utime(lock)  # If a cleaner of old files removed the lock, two jobs would share the folder.
            return JobFolder(path, lock)
    raise AssertionError


def free_job_folders(root: Path) -> Iterator[Path]:
    """Lock and yield, one at a time, each job folder that no running job has."""
    for path in root.glob(f"{JOBS}/*"):
        with suppress(OSError), locked_if_free(path / "lock") as is_free:
            if is_free:
                yield path


def try_lock(path: Path, flags: int = os.O_RDWR | os.O_CREAT) -> int | None:
    """Open and lock `path`, and return its descriptor. Return None if another process has the lock."""
    descriptor = os.open(path, flags, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError):
            return None
        raise
    return descriptor


@contextmanager
def locked_if_free(path: Path, flags: int = os.O_RDWR | os.O_CREAT) -> Iterator[bool]:
    lock = try_lock(path, flags)
    try:
        yield lock is not None
    finally:
        if lock is not None:
            os.close(lock)


def has_room(path: Path, *, size: int, files: int = 0) -> bool:
    """Return whether this much can be added, and still leave the job a tenth of the disk, or else plenty."""
    space, disk = shutil.disk_usage(path), os.statvfs(path)
    # A file system that has no fixed number of inodes reports that it has none.
    has_inodes = not disk.f_files or disk.f_favail - files >= min(_RESERVED_INODES, disk.f_files // 10)
    return has_inodes and space.free - size >= min(_RESERVED_BYTES, space.total // 10)


def has_room_for_xla(path: Path) -> bool:
    """Return whether XLA can be asked to write its results. A write that fails would fail the compile."""
    disk = os.statvfs(path)
    has_inodes = not disk.f_files or disk.f_favail >= _XLA_OUTPUT_FILES
    return has_inodes and shutil.disk_usage(path).free >= _XLA_OUTPUT_BYTES


def remove(path: Path) -> None:
    """Remove a file or a folder, if there is one."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
