"""The directory that XLA reads and writes. It is made from the entries, and can be deleted at any time."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from tunecache.agent.local import folders
from tunecache.client.files import has_content, read_whole, write_whole
from tunecache.core.errors import TunecacheError
from tunecache.kinds.xla.paths import DEVICE_FILE, DIRECTORY_FILE

_FILES_PER_STEP = 500
_BACKDATING_NS = 10 * 10**9  # This is more than the coarsest clock of a file system.


class NoRoomError(TunecacheError):
    """The files would take room that the job may need."""


class Directory:
    """One cache directory, whose files are hard links to those in a folder that all jobs share.

    XLA replaces a file by renaming another over it, which leaves the shared file as it is.
    """

    def __init__(self, path: Path, shared: Path) -> None:
        self.path = path
        self._shared = shared
        self._held: Mapping[str, bytes] = {}
        self._listed: dict[str, object] = {}  # A file's value differs once it has been replaced.
        self._replaced: set[str] = set()
        self._folder_times: dict[str, int] = {}

    def is_as_held(self) -> bool:
        return not self._replaced and self._is_unchanged()

    def hold(self, files: Mapping[str, bytes], on_step: Callable[[], None]) -> None:
        """Make the directory hold exactly these files. Of those that it has, only the content is trusted."""
        if not self.path.is_dir():
            folders.remove(self.path)
            self.path.mkdir(parents=True)
        with suppress(OSError):
            os.utime(self._shared)  # This keeps it from being evicted.
        self.changed_files()
        missing = dict(files)
        has_changed = False
        folder = str(self.path)
        for name in _in_steps(self._listed, on_step):
            is_known = name in self._held and name not in self._replaced
            if name in files and (
                files[name] == self._held[name] if is_known else has_content(f"{folder}/{name}", files[name])
            ):
                del missing[name]
                continue
            has_changed = True
            folders.remove(self.path / name)
            if name not in files:
                with suppress(OSError):
                    (self._shared / name).unlink()
        self._held = {}
        if missing:
            self._add(missing, on_step)
        if missing or has_changed:
            self._listed = self._list()
        self._held = files
        self._replaced.clear()

    def changed_files(self) -> list[str]:
        """Return the files that have appeared or been replaced since the last call."""
        if self._is_unchanged():
            return []
        earlier, self._listed = self._listed, self._list()
        changed = (
            [name for name, _ in self._listed.items() - earlier.items()] if earlier else list(self._listed)
        )
        self._replaced.update(changed, earlier.keys() - self._listed.keys())
        return changed

    def read(self, name: str) -> bytes | None:
        try:
            return read_whole(f"{self.path}/{name}")
        except OSError:
            return None

    def renew_times(self) -> None:
        """Keep a cleaner of old files away."""
        for name in self._held:
            with suppress(OSError):
                os.utime(f"{self.path}/{name}")

    def _add(self, files: Mapping[str, bytes], on_step: Callable[[], None]) -> None:
        size = sum(map(len, files.values())) + len(files) * folders.BLOCK_BYTES
        if not folders.has_room(self.path, size=size, files=2 * len(files)):
            raise NoRoomError(
                f"the disk of {self.path} is nearly full, so XLA is given no entries. "
                "Free some space, or set TUNECACHE_DIR to another disk."
            )
        for folder in {name.rpartition("/")[0] for name in files}:
            (self.path / folder).mkdir(parents=True, exist_ok=True)
            with suppress(OSError):
                (self._shared / folder).mkdir(parents=True, exist_ok=True)
        for name in _in_steps(files, on_step):
            path, content = f"{self.path}/{name}", files[name]
            if not _link(f"{self._shared}/{name}", path, content):
                # XLA may be compiling, and must not see half of a file.
                write_whole(f"{self.path}.new", content)
                os.replace(f"{self.path}.new", path)  # noqa: PTH105

    def _is_unchanged(self) -> bool:
        """Return whether no file has been added, replaced or removed. Each changes a folder's time."""
        try:
            return bool(self._folder_times) and all(
                (self.path / folder).stat().st_mtime_ns == modified
                for folder, modified in self._folder_times.items()
            )
        except OSError:
            return False

    def _list(self) -> dict[str, object]:
        """List the files, with no system call for each."""
        files: dict[str, object] = {}
        self._folder_times = {}
        prefixes = [""]
        for prefix in prefixes:
            folder = self.path / prefix
            with suppress(FileNotFoundError, NotADirectoryError):
                with suppress(OSError):
                    # With a time in the past, even a change in the same tick of the clock shows.
                    os.utime(folder, ns=(time.time_ns(), time.time_ns() - _BACKDATING_NS))
                self._folder_times[prefix] = folder.stat().st_mtime_ns
                for entry in list(os.scandir(folder)):
                    name = prefix + entry.name
                    if entry.is_dir(follow_symlinks=False) and not DIRECTORY_FILE.fullmatch(name):
                        prefixes.append(f"{name}/")
                    elif entry.name == "autotuner_cache.pb" and DEVICE_FILE.fullmatch(name):
                        # XLA replaces this file again and again, so its inode may be that of an earlier one.
                        files[name] = entry.inode(), entry.stat().st_mtime_ns, entry.stat().st_size
                    else:
                        files[name] = entry.inode()
        return files


def _in_steps(names: Iterable[str], on_step: Callable[[], None]) -> Iterator[str]:
    for number, name in enumerate(names, 1):
        if number % _FILES_PER_STEP == 0:
            on_step()
        yield name


def _link(shared: str, path: str, content: bytes) -> bool:
    """Try to create a file as a second name of a shared one."""
    with suppress(OSError):
        try:
            write_whole(shared, content, os.O_EXCL)
        except FileExistsError:
            if not has_content(shared, content):
                os.unlink(shared)  # noqa: PTH108
                write_whole(shared, content, os.O_EXCL)
        os.link(shared, path)
        return has_content(path, content)  # Another job may have just replaced it.
    return False
