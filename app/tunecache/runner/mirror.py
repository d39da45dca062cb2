"""A slot's copy of the namespace, laid out as XLA's cache directory and updated from the change feed."""

import base64
import json
import os
import shutil
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import Any, NamedTuple

from tunecache.client.api import ApiClient
from tunecache.client.atomic_files import atomic_write
from tunecache.client.files import read_whole, write_in_place
from tunecache.client.older_servers import with_optional_field
from tunecache.client.schemas import ChangeJson, RemovalJson
from tunecache.kinds.xla.paths import DIRECTORY_FILE, check_served_path

_FORMAT = 1
_SECOND_NS = 10**9
# The modification time of every pulled file is real, but ends in this many nanoseconds. One stat call then
# shows that XLA has not rewritten it. If the file system rounds this mark away, checksums are compared.
_MARK_NS = 4200
_FIRST_RELEASE_TIME_NS = 10**18  # The first release marked its files with this fixed time.
# Files that are still in use get a new time this often, so that a cleaner of old files keeps them.
_REFRESH_NS = 24 * 3600 * _SECOND_NS


class PulledFile(NamedTuple):
    """What the mirror remembers about a file. Of two variants, the first two fields decide which wins."""

    preferred: bool
    sequence: int
    digest: str
    size: int
    checksum: int


class Mirror:
    """The directory that XLA reads and writes, and the record of which files in it came from the server."""

    def __init__(self, slot: Path) -> None:
        self.directory = slot / "cache"
        self._stash = slot / "parked"
        self._state_file = slot / "mirror.json"
        self._files: dict[str, PulledFile] = {}
        # The pulled files that the last `scan` found, and those written since.
        self._on_disk: dict[str, PulledFile] = {}
        self._folders: set[str] = set()  # The folders that the last `scan` found.
        self._marked_folders: set[str] = set()
        self._filters: object = None
        self._cursor: str | None = None
        self._unfinished = False
        try:
            state = json.loads(self._state_file.read_bytes())
            if state["format"] == _FORMAT:
                self._files = dict(
                    zip(state["files"], map(PulledFile._make, state["files"].values()), strict=True)
                )
                self._filters = state["question"]
                self._cursor = state["cursor"]
                self._unfinished = state["unfinished"]
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            pass  # The state is missing or damaged, so the next sync downloads everything.
        # This is the last epoch that was seen. Under a snapshot, the cursor may stay in an earlier one.
        self.epoch = self._cursor and self._cursor.partition(".")[0]

    @property
    def intact(self) -> Mapping[str, PulledFile]:
        """The pulled files that the last `scan` found unchanged in XLA's directory."""
        return self._on_disk

    def mark_clean(self) -> None:
        """Mark the folders' times, so that the next `scan` can skip the files if the command wrote none.

        XLA writes a file by renaming it, which changes its folder's time. The next run checks every file
        again.
        """
        if self._stash.exists():
            return
        # Folders without a pulled file count too: XLA's `tmp`, and those that an invalidation has emptied.
        folders = {
            "",
            *self._folders,
            *(name[: name.rfind("/") + 1] for name in self._on_disk if "/" in name),
        }
        folders |= {name[: name.find("/") + 1] for name in folders}
        with suppress(OSError):  # The next `scan` then looks at every file.
            for folder in folders:
                os.utime(self.directory / folder, ns=_marked_times())
            self._marked_folders = folders

    def _is_still_clean(self) -> bool:
        marked_folders = self._marked_folders
        self._marked_folders = set()
        try:
            return bool(marked_folders) and all(
                is_marked((self.directory / folder).lstat()) for folder in marked_folders
            )
        except OSError:
            return False

    def scan(self) -> list[str]:
        """Return the files in XLA's directory that are new, or have changed since they were pulled."""
        if self._is_still_clean():
            return []
        pulled = {} if self._stash.exists() else self._files
        self._on_disk = {}
        self._folders = set()
        return list(_scan_folder(self.directory, "", pulled, self._on_disk, self._folders))

    def clean(self, unexpected: list[str]) -> None:
        """Remove everything but pulled files. `unexpected` is the result of the latest `scan`."""
        if self._stash.exists():
            _remove(self.directory)
            self._stash.rename(self.directory)
            unexpected = self.scan()
        for name in unexpected:
            _remove(self.directory / name)
        if not self.directory.is_dir():
            _remove(self.directory)
            self.directory.mkdir()

    def stash(self) -> None:
        """Move the files aside until the next sync, so that XLA finds its usual directory empty."""
        self.directory.rename(self._stash)
        self.directory.mkdir()

    def sync(self, api: ApiClient, filters: Mapping[str, Any], snapshot: str | None) -> None:
        """Fetch the changes from the server. If this is interrupted, the next call resumes it."""
        # The content of a copy that is filtered by device, or unfinished, depends on when it was made. Under
        # a snapshot it is fetched again, so that all ranks get the same files.
        if filters != self._filters or (snapshot and (filters["device"] or self._unfinished)):
            self._filters = filters
            self._cursor = None
        self._fetch_changes(api, {**filters, "snapshot": snapshot})
        if not self._files.items() <= self._on_disk.items():
            self._cursor = None  # Files have gone missing.
            self._fetch_changes(api, {**filters, "snapshot": snapshot})
        for name in self._on_disk.keys() - self._files.keys():
            (self.directory / name).unlink(missing_ok=True)
            del self._on_disk[name]

    def _fetch_changes(self, api: ApiClient, query: Mapping[str, Any]) -> None:
        unsaved = False
        save_at = 0.0
        more = True
        try:
            while more:
                if self._cursor is None:
                    page = api.list_changes(query)
                else:
                    page = with_optional_field(
                        api.list_changes, {**query, "cursor": self._cursor}, "removals"
                    )
                unsaved |= page["reset"] or page["cursor"] != self._cursor
                if page["reset"]:
                    self._files = {}
                    self._cursor = None
                for change in page["results"]:
                    if "removed" in change:
                        self._forget(change)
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

    def _forget(self, removal: RemovalJson) -> None:
        """Forget a removed entry's file. The sync deletes it at the end, unless a variant replaces it."""
        name = removal["path"]
        if name in self._files and self._files[name].digest == removal["digest"]:
            del self._files[name]

    def _apply(self, change: ChangeJson) -> None:
        if change["file"] is None:
            return
        name = change["file"]["path"]
        content = base64.b64decode(change["file"]["content_base64"])
        check_served_path(name)
        file = PulledFile(
            change["preferred"], change["sequence"], change["digest"], len(content), zlib.crc32(content)
        )
        if name in self._files and self._files[name][:2] > file[:2]:
            return
        # After a reset most files are unchanged. Their bytes are compared, since the checksum is
        # too weak to rely on.
        path = f"{self.directory}/{name}"
        if name not in self._on_disk or read_whole(path) != content:
            self._on_disk.pop(name, None)
            _write(path, content)
        self._files[name] = self._on_disk[name] = file

    def _save(self) -> None:
        state = {
            "format": _FORMAT,
            "question": self._filters,
            "cursor": self._cursor,
            "unfinished": self._unfinished,
            "files": self._files,
        }
        with atomic_write(self._state_file) as file:
            file.write(json.dumps(state).encode())


def is_marked(status: os.stat_result) -> bool:
    """Return whether a file was last written by a sync, and not by XLA."""
    return status.st_mtime_ns % _SECOND_NS == _MARK_NS or status.st_mtime_ns == _FIRST_RELEASE_TIME_NS


def _marked_times() -> tuple[int, int]:
    now = time.time_ns()
    return now, now - (now - _MARK_NS) % _SECOND_NS


def _scan_folder(
    root: Path,
    prefix: str,
    pulled: Mapping[str, PulledFile],
    unchanged: dict[str, PulledFile],
    folders: set[str],
) -> Iterator[str]:
    """Yield the files under `root/prefix` that are new or changed.

    The other files are added to `unchanged`, and every folder is added to `folders`.
    """
    try:
        folder = os.open(root / prefix, os.O_RDONLY | os.O_DIRECTORY)
    except (FileNotFoundError, NotADirectoryError):
        return
    folders.add(prefix)
    user = os.getuid()
    refresh_before = time.time_ns() - _REFRESH_NS
    # This loop is most of the time that a large cache adds to a run, so it makes only one system call for
    # each file, with a relative path.
    try:
        for file_name in os.listdir(folder):  # noqa: PTH208
            name = prefix + file_name
            try:
                status = os.lstat(file_name, dir_fd=folder)
            except FileNotFoundError:
                continue  # Something that the command left running has just moved it.
            file = pulled.get(name)
            if (
                file
                and S_ISREG(status.st_mode)
                and status.st_size == file.size
                and status.st_uid == user
                and (is_marked(status) or zlib.crc32(read_whole(f"{root}/{name}")) == file.checksum)
            ):
                unchanged[name] = file
                # A file without the mark was copied, for example into a container image. There, changing its
                # time would copy it into a new layer.
                if status.st_mtime_ns < refresh_before and is_marked(status):
                    os.utime(file_name, ns=_marked_times(), dir_fd=folder)
            elif S_ISDIR(status.st_mode) and not DIRECTORY_FILE.fullmatch(name):
                yield from _scan_folder(root, f"{name}/", pulled, unchanged, folders)
            else:
                yield name
    finally:
        os.close(folder)


def _write(path: str, content: bytes) -> None:
    """Write and mark a file. This need not be atomic, since no command is running in the slot."""
    try:
        write_in_place(path, content)
    except FileNotFoundError:
        Path(path).parent.mkdir(parents=True)
        write_in_place(path, content)
    os.utime(path, ns=_marked_times())


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
