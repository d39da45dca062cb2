"""A machine's copy of some of a namespace's XLA entries, updated from the change feed.

XLA never reads a store. Each job gets hard links to its files, so a file is replaced and never rewritten.
"""

import base64
import json
import os
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from tunecache.agent import slots
from tunecache.client.api import ApiClient
from tunecache.client.atomic_files import atomic_write
from tunecache.client.files import read_whole, write_whole
from tunecache.kinds.xla.paths import CLASSIC_FILE, DIRECTORY_FILE, check_served_path

if TYPE_CHECKING:
    from tunecache.client.schemas import ChangeOut, RemovalOut

STATE_FILE = "mirror.json"
FILES_FOLDER = "cache"

_FORMAT = 1
_FIRST_SAVE_SECONDS = 1.0  # A download that is killed sooner starts again.
_SECOND_NS = 10**9
# The modification time of every pulled file is real, but ends in this many nanoseconds. One stat call then
# shows that XLA has not rewritten it. If the file system rounds this mark away, checksums are compared.
_MARK_NS = 4200
_FIRST_RELEASE_TIME_NS = 10**18  # The first release marked its files with this fixed time.
# Files that are still in use get a new time this often, so that a cleaner of old files keeps them.
_REFRESH_NS = 24 * 3600 * _SECOND_NS


class PulledFile(NamedTuple):
    """What a store remembers about a file. Of two variants, the first two fields decide which wins."""

    # This is 1 for a variant that the toolchain has used, -1 for one that XLA would refuse, and otherwise 0.
    preference: int
    sequence: int
    digest: str
    size: int
    checksum: int


@dataclass(frozen=True, slots=True)
class StoreFilter:
    """Which entries a store holds, and which variants it prefers."""

    devices: tuple[str, ...] = ()
    toolchain: str | None = None
    kind: str | None = None
    version: str | None = None
    cudnn: str | None = None  # This is the version that XLA has loaded, which may not be that of a package.

    def to_json(self) -> dict[str, Any]:
        """Return the stored form. Without the last three fields, it is that of the first release."""
        optional = {"kind": self.kind, "version": self.version, "cudnn": self.cudnn}
        required = {"device": list(self.devices), "toolchain": self.toolchain}
        return required | {name: value for name, value in optional.items() if value}


class Snapshot(NamedTuple):
    """A pinned snapshot. Its name alone may be used again after it has expired."""

    name: str
    expires_at: str


class Store:
    """A folder of files that came from the server, and the record of them. Its user must hold its lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.directory = path / FILES_FOLDER
        self.files: dict[str, PulledFile] = {}  # These are the files that are on disk and whole.
        self.inodes: dict[str, int] = {}  # This has the files that are unchanged since `verify`.
        self.filter: dict[str, Any] = {}
        self.epoch: str | None = None
        self._listed: dict[str, PulledFile] = {}
        self._cursor: str | None = None
        self._snapshot: object = None
        self._unfinished = False
        self._loaded_state: object = ()

    def load(self) -> None:
        """Read the record, if another job has changed it since this one last did."""
        if (signature := self._state_signature()) == self._loaded_state:
            return
        self._loaded_state = signature
        try:
            state = json.loads((self.path / STATE_FILE).read_bytes())
            if state["format"] != _FORMAT:
                raise ValueError
            self._listed = dict(
                zip(state["files"], map(PulledFile._make, state["files"].values()), strict=True)
            )
            self.filter = dict(state["question"])
            self._cursor = state["cursor"]
            self._unfinished = state["unfinished"]
            self._snapshot = state.get("snapshot")
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            # The state is missing or damaged, so the next sync downloads everything.
            self._listed = {}
            self._cursor = None
        self.inodes = {
            name: inode for name, inode in self.inodes.items() if self._listed.get(name) == self.files[name]
        }
        self.files = dict(self._listed)
        self.epoch = self._cursor and self._cursor.partition(".")[0]

    def verify(self) -> None:
        """Check every file against the record, and remove those that are damaged or do not belong."""
        self.files = {}
        self.inodes = {}
        for name in list(self._scan_folder("")):
            slots.remove(self.directory / name)
        if not self.directory.is_dir():
            slots.remove(self.directory)
            self.directory.mkdir()

    def sync(
        self,
        api: ApiClient,
        wanted: StoreFilter,
        snapshot: Snapshot | None,
        before_page: Callable[[int], None],
    ) -> None:
        """Fetch the changes from the server. If this is interrupted, the next call resumes it.

        `before_page` is given the number of changes that are about to be written, and may raise an error.
        """
        pinned = list(snapshot) if snapshot else None
        # The content of a copy that is filtered, or unfinished, depends on when it was made. Under a new
        # snapshot it is fetched again, so that all ranks get the same files.
        is_history_dependent = wanted.devices or wanted.version or self._unfinished
        if wanted.to_json() != self.filter or (pinned and pinned != self._snapshot and is_history_dependent):
            self.filter = wanted.to_json()
            self._cursor = None
        self._snapshot = pinned
        query = {**self.filter, "cudnn": None, "snapshot": snapshot and snapshot.name}
        self._fetch_changes(api, query, before_page)
        if self._listed == self.files:
            return
        if not self._listed.items() <= self.files.items():
            self._cursor = None  # Files have gone missing.
            self._fetch_changes(api, query, before_page)
        for name in self.files.keys() - self._listed.keys():
            (self.directory / name).unlink(missing_ok=True)
            del self.files[name]
            self.inodes.pop(name, None)

    def replace_files(self, files: Mapping[str, bytes], source: Path) -> None:
        """Make the store hold exactly these files. Those that the folder `source` has too are linked."""
        if self.files.keys() == files.keys():
            return
        for name, content in files.items():
            check_served_path(name)
            path = f"{self.directory}/{name}"
            with suppress(OSError):
                link(f"{source}/{name}", path)
            if not _has_content(path, content):
                _write(path, content)
            self.files[name] = PulledFile(0, 0, "", len(content), zlib.crc32(content))
        self._listed = dict(self.files)
        self._save()

    def _fetch_changes(
        self, api: ApiClient, query: Mapping[str, Any], before_page: Callable[[int], None]
    ) -> None:
        unsaved = False
        save_at = time.monotonic() + _FIRST_SAVE_SECONDS
        more = True
        try:
            while more:
                if self._cursor is None:
                    page = api.list_changes(query)
                else:
                    page = api.list_changes({**query, "cursor": self._cursor, "removals": True})
                before_page(len(page["results"]))
                unsaved |= page["reset"] or page["cursor"] != self._cursor
                if page["reset"]:
                    self._listed = {}
                    self._cursor = None
                for change in page["results"]:
                    if "removed" in change:
                        self._forget(cast("RemovalOut", change))
                    else:
                        self._apply(change)
                self.epoch = page["epoch"]
                self._cursor = page["cursor"]
                more = page["more"]
                self._unfinished = more and query["snapshot"] is None
                if more and (started := time.monotonic()) >= save_at:
                    self._save()
                    # Saving takes longer as the copy grows, so it is kept to a tenth of the time.
                    save_at = started + 10 * (time.monotonic() - started)
        finally:
            if unsaved:
                self._save()

    def _forget(self, removal: "RemovalOut") -> None:
        """Forget a removed entry's file. The sync deletes it at the end, unless a variant replaces it."""
        name = removal["path"]
        if name in self._listed and self._listed[name].digest == removal["digest"]:
            del self._listed[name]

    def _apply(self, change: "ChangeOut") -> None:
        if change["file"] is None:
            return
        name = change["file"]["path"]
        content = base64.b64decode(change["file"]["content_base64"])
        check_served_path(name)
        preference = -1 if self._needs_other_cudnn(name, content) else int(change["preferred"])
        file = PulledFile(preference, change["sequence"], change["digest"], len(content), zlib.crc32(content))
        if name in self._listed and self._listed[name][:2] > file[:2]:
            return
        # After a reset most files are unchanged. Their bytes are compared, since the checksum is
        # too weak to rely on.
        path = f"{self.directory}/{name}"
        if name not in self.files or not _has_content(path, content):
            self.files.pop(name, None)
            self.inodes.pop(name, None)
            _write(path, content)
        self._listed[name] = self.files[name] = file

    def _needs_other_cudnn(self, name: str, content: bytes) -> bool:
        if CLASSIC_FILE.fullmatch(name) or "cudnn" not in self.filter:
            return False
        from tunecache.kinds.xla import fingerprint  # It loads protobuf, which a plain run does not need.

        return fingerprint.needed_cudnn(content) not in (None, self.filter["cudnn"])

    def _save(self) -> None:
        state = {
            "format": _FORMAT,
            "question": self.filter,
            "cursor": self._cursor,
            "unfinished": self._unfinished,
            "snapshot": self._snapshot,
            "files": self._listed,
        }
        with atomic_write(self.path / STATE_FILE) as file:
            file.write(json.dumps(state).encode())
        self._loaded_state = self._state_signature()

    def _state_signature(self) -> tuple[int, int, int] | None:
        try:
            status = (self.path / STATE_FILE).stat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size

    def _scan_folder(self, prefix: str) -> Iterator[str]:
        """Yield the files under a folder that are damaged or not listed, and record the others."""
        try:
            folder = os.open(self.directory / prefix, os.O_RDONLY | os.O_DIRECTORY)
        except (FileNotFoundError, NotADirectoryError):
            return
        user = os.getuid()
        refresh_before = time.time_ns() - _REFRESH_NS
        # This loop is most of the time that a large cache adds to a run, so it makes only one system call
        # for each file, with a relative path.
        try:
            for file_name in os.listdir(folder):  # noqa: PTH208
                name = prefix + file_name
                status = os.lstat(file_name, dir_fd=folder)
                file = self._listed.get(name)
                if (
                    file
                    and S_ISREG(status.st_mode)
                    and status.st_size == file.size
                    and status.st_uid == user
                    and (is_marked(status) or matches(f"{self.directory}/{name}", file))
                ):
                    self.files[name] = file
                    self.inodes[name] = status.st_ino
                    # A file without the mark was copied, for example into a container image. There,
                    # changing its time would copy it into a new layer.
                    if status.st_mtime_ns < refresh_before and is_marked(status):
                        os.utime(file_name, ns=marked_times(), dir_fd=folder)
                elif S_ISDIR(status.st_mode) and not DIRECTORY_FILE.fullmatch(name):
                    yield from self._scan_folder(f"{name}/")
                else:
                    yield name
        finally:
            os.close(folder)


def is_marked(status: os.stat_result) -> bool:
    """Return whether a file was last written by a sync, and not by XLA."""
    return status.st_mtime_ns % _SECOND_NS == _MARK_NS or status.st_mtime_ns == _FIRST_RELEASE_TIME_NS


def matches(path: str, file: PulledFile) -> bool:
    return zlib.crc32(read_whole(path)) == file.checksum


def link(source: str, target: str) -> None:
    """Give a file a second name, or copy it if the file system has no hard links."""
    try:
        os.link(source, target)
    except FileNotFoundError:
        if Path(target).parent.exists():
            raise
        Path(target).parent.mkdir(parents=True)
        link(source, target)
    except FileExistsError:
        raise
    except OSError:
        _write(target, read_whole(source))


def _has_content(path: str, content: bytes) -> bool:
    try:
        return read_whole(path) == content
    except FileNotFoundError:
        return False


def marked_times() -> tuple[int, int]:
    now = time.time_ns()
    return now, now - (now - _MARK_NS) % _SECOND_NS


@contextmanager
def opened(folder: Path) -> Iterator[int]:
    """Yield a descriptor of a folder, for system calls with paths that are relative to it."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _write(path: str, content: bytes) -> None:
    """Write and mark a new file. Jobs may have links to an old one of this name, which stays as it is."""
    try:
        write_whole(path, content, os.O_EXCL, marked_times())
    except FileExistsError:
        Path(path).unlink()
        write_whole(path, content, os.O_EXCL, marked_times())
    except FileNotFoundError:
        Path(path).parent.mkdir(parents=True)
        write_whole(path, content, os.O_EXCL, marked_times())
