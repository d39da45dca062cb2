"""The directory that XLA reads and writes: hard links to a store's files, and what XLA has added."""

import os
import time
from contextlib import suppress
from pathlib import Path

from tunecache.agent import slots, store
from tunecache.agent.store import PulledFile, Store, opened
from tunecache.kinds.xla.paths import DIRECTORY_FILE

# A folder's time may be this coarse, so a more recent one does not show that it has stopped changing.
_SETTLED_NS = 2 * 10**9


class LinkedDirectory:
    """One cache directory of a job. XLA replaces a file by renaming, which leaves the store's as it is."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.linked: dict[str, PulledFile] = {}
        self._inodes: dict[str, int] = {}  # These files have been seen, and are not reported again.
        self._written: set[str] = set()
        self._folder_times: dict[str, int] = {}
        self._is_marked = False
        self._epoch: str | None = None

    def reset(self, source: Store | None) -> None:
        """Hold exactly the store's files, or none. The links that an earlier job made are kept."""
        if not self.path.is_dir():
            slots.remove(self.path)
            self.path.mkdir(parents=True)
        inodes = source.inodes if source else {}
        self._inodes = self._list()
        if self._inodes != inodes:
            for name, _ in self._inodes.items() - inodes.items():
                slots.remove(self.path / name)
                del self._inodes[name]
        self._written.clear()
        files = source.files if source else {}
        is_complete = len(self._inodes) == len(files)
        self.linked = dict(files) if is_complete else {name: files[name] for name in self._inodes}
        self._epoch = source.epoch if source else None
        if source and not is_complete:
            self.update(source)
            self._inodes = self._list()
        # The new times keep a cleaner of old files away. Any later change to a folder removes their mark.
        for folder in self._folder_times:
            times = store.marked_times()
            os.utime(self.path / folder, ns=times)
            self._folder_times[folder] = times[1]
        self._is_marked = True

    def outdated(self, source: Store) -> list[str]:
        """Return the files that `update` would remove or replace."""
        names = [name for name, _ in self.linked.items() - source.files.items()]
        # An invalidation may match what XLA has written here, so a later process must not get that.
        return names if source.epoch == self._epoch else [*{*names, *self._written}]

    def update(self, source: Store) -> None:
        if self._written or self.linked != source.files:
            for name in self.outdated(source):
                self._unlink(name)
            self._link_all(source, [name for name in source.files if name not in self.linked])
        self._epoch = source.epoch

    def new_files(self, *, thorough: bool) -> list[str]:
        """Return the files that XLA has written since the last call."""
        if (self._is_marked or not thorough) and self._is_unchanged():
            return []
        self._is_marked = False
        changed = self._list().items() - self._inodes.items()
        self._inodes.update(changed)
        names = [name for name, _ in changed if DIRECTORY_FILE.fullmatch(name) and self._is_from_xla(name)]
        self._written.update(names)
        return names

    def _link_all(self, source: Store, names: list[str]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)  # A cleaner of old files may have removed it.
        # Resolving two whole paths for each file would take as long as the link itself.
        with suppress(FileNotFoundError), opened(source.directory) as origin, opened(self.path) as target:
            for name in names:
                try:
                    os.link(name, name, src_dir_fd=origin, dst_dir_fd=target)
                except OSError:
                    self._link(source, name)
                else:
                    self.linked[name] = source.files[name]

    def _link(self, source: Store, name: str) -> None:
        paths = f"{source.directory}/{name}", f"{self.path}/{name}"
        with suppress(FileNotFoundError):  # A cleaner of old files has been in the store.
            try:
                store.link(*paths)
            except FileExistsError:  # The key's winner takes the place of what XLA wrote.
                self._unlink(name)
                store.link(*paths)
            self.linked[name] = source.files[name]

    def _unlink(self, name: str) -> None:
        slots.remove(self.path / name)
        self.linked.pop(name, None)
        self._inodes.pop(name, None)
        self._written.discard(name)

    def _is_from_xla(self, name: str) -> bool:
        path = f"{self.path}/{name}"
        try:
            status = os.lstat(path)
            if store.is_marked(status) or status.st_nlink > 1:
                return False
            # A pulled file has neither sign if it was copied, or if the file system rounds times.
            return not (name in self.linked and store.matches(path, self.linked[name]))
        except OSError:
            return False

    def _is_unchanged(self) -> bool:
        """Return whether no file was added. XLA renames its files into place, which changes the folder."""
        try:
            return bool(self._folder_times) and all(
                (self.path / folder).stat().st_mtime_ns == modified
                for folder, modified in self._folder_times.items()
            )
        except OSError:
            return False

    def _list(self) -> dict[str, int]:
        """Return each file's inode, and note the folders' times. This needs no system call for each file."""
        inodes = {}
        self._folder_times = {}
        folders = [""]
        for prefix in folders:
            with suppress(FileNotFoundError, NotADirectoryError):
                modified = (self.path / prefix).stat().st_mtime_ns
                self._folder_times[prefix] = modified if time.time_ns() - modified > _SETTLED_NS else -1
                with os.scandir(self.path / prefix) as entries:
                    for entry in entries:
                        name = prefix + entry.name
                        if entry.is_dir(follow_symlinks=False) and not DIRECTORY_FILE.fullmatch(name):
                            folders.append(f"{name}/")
                        else:
                            inodes[name] = entry.inode()
        return inodes
