"""Finds and locks the stores that the jobs on a machine share."""

import itertools
import json
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from tunecache.agent import disk_space, identity, slots
from tunecache.agent.remote import Remote
from tunecache.agent.store import FILES_FOLDER, STATE_FILE, Snapshot, Store, StoreFilter
from tunecache.plugins import entry_sets
from tunecache.plugins.job_config import JobConfig

_LOCK_POLL_SECONDS = 0.02


class JobEndedError(Exception):
    """A process has called the agent, or is still waiting for a download, after the job has ended."""


def store_name(wanted: object) -> str:
    """Return the name of a store's folder, without its number."""
    return f"store-{identity.short_hash(json.dumps(wanted, sort_keys=True))}"


class Stores:
    """The stores of one namespace and server, as one job uses them."""

    def __init__(
        self,
        directory: Path,
        config: JobConfig,
        server: str,
        remote: Remote,
        locked_files: Mapping[str, bytes] | None,
    ) -> None:
        self._directory = directory
        self._config = config
        self._server = server
        self._remote = remote
        self._locked_files = locked_files
        self._opened: dict[Path, Store] = {}
        self._snapshot: Snapshot | None = None
        self.synced: set[StoreFilter] = set()
        self.interrupted = threading.Event()

    def group(self, toolchain: str | None) -> Path:
        """Return the folder that holds a toolchain's stores and slots."""
        if self._config.offline:
            return slots.offline_folder(
                self._directory, toolchain, self._server, url_was_given=self._config.url_was_given
            )
        return slots.online_folder(self._directory, toolchain, self._server)

    def pin_snapshot(self) -> None:
        if self._config.snapshot is not None and self._snapshot is None:
            pinned = self._remote.api.pin_snapshot(self._config.snapshot)
            self._snapshot = Snapshot(self._config.snapshot, pinned["expires_at"])

    @contextmanager
    def current(self, wanted: StoreFilter) -> Iterator[Store]:
        """Bring a store up to date, and keep it locked during the block."""
        self.pin_snapshot()
        # A snapshot's copy lags behind, so it is kept apart from that of the other jobs.
        name = store_name([wanted.to_json(), "snapshot"] if self._snapshot else wanted.to_json())
        with self._locked(self.group(wanted.toolchain) / name, self._remote.ping) as (store, lock):

            def before_page(changes: int) -> None:
                if self.interrupted.is_set():
                    raise JobEndedError
                os.utime(lock)  # This shows the jobs that wait for the lock that there is progress.
                disk_space.require_room(store.path, files=changes)

            store.sync(self._remote.api, wanted, self._snapshot, before_page)
            self._remote.epoch = store.epoch
            self.synced.add(wanted)
            yield store

    @contextmanager
    def last_used(self, group: Path) -> Iterator[Store | None]:
        """Lock the store that was used last, unless another job has it. It is not brought up to date."""
        newest = max(group.glob("store-*/lock"), key=lambda lock: lock.stat().st_mtime_ns, default=None)
        if newest is None or (lock := slots.try_lock_folder(newest.parent)) is None:
            yield None
            return
        try:
            yield self._open(newest.parent)
        finally:
            slots.unlock(lock)

    @contextmanager
    def offline(self, groups: list[Path], is_suitable: Callable[[Store], bool]) -> Iterator[Store | None]:
        """Lock the suitable store that was updated last, if there is one. A lock file's is the only one."""
        if self._locked_files is not None:
            with self.holding(entry_sets.pack(self._locked_files), StoreFilter()) as store:
                yield store
            return
        states = [state for group in groups for state in group.glob(f"store-*/{STATE_FILE}")]
        for state in sorted(states, key=lambda state: state.stat().st_mtime_ns, reverse=True):
            if (lock := self._wait_for_lock(state.parent, lambda: None)) is not None:
                try:
                    store = self._open(state.parent)
                    if store.filter and is_suitable(store):
                        yield store
                        return
                finally:
                    slots.unlock(lock)
        yield None

    @contextmanager
    def holding(self, packed: str, wanted: StoreFilter) -> Iterator[Store]:
        """Lock a store that holds exactly a lock file's entries, or those that ranks have agreed on."""
        group = self.group(wanted.toolchain)
        downloaded = group / f"{store_name(wanted.to_json())}-0" / FILES_FOLDER
        with self._locked(group / f"ranks-{identity.short_hash(packed)}", lambda: None) as (store, _):
            files = entry_sets.unpack(packed)
            disk_space.require_room(store.path, files=len(files) - len(store.files))
            store.replace_files(files, downloaded)
            yield store

    @contextmanager
    def _locked(self, base: Path, before_waiting: Callable[[], None]) -> Iterator[tuple[Store, int]]:
        """Lock the store with the lowest number. The next is used only if another job is stuck in it."""
        for number in itertools.count():
            path = base.with_name(f"{base.name}-{number}")
            if (lock := self._wait_for_lock(path, before_waiting)) is not None:
                try:
                    store = self._open(path)
                    yield store, lock
                    disk_space.record_size(lock, files=len(store.files))
                finally:
                    slots.unlock(lock)
                return

    def _wait_for_lock(self, path: Path, before_waiting: Callable[[], None]) -> int | None:
        """Wait for as long as the job that has the lock makes progress."""
        if (lock := slots.try_lock_folder(path)) is None:
            # If the server hangs, the jobs must time out together, and not one after the other.
            before_waiting()
        progress = None
        deadline = time.monotonic() + self._config.timeout + 1
        while lock is None and time.monotonic() < deadline:
            with suppress(OSError):
                if progress != (progress := (path / "lock").stat().st_mtime_ns):
                    deadline = time.monotonic() + self._config.timeout + 1
            time.sleep(_LOCK_POLL_SECONDS)
            lock = slots.try_lock_folder(path)
        if lock is not None:
            os.utime(lock)
        return lock

    def _open(self, path: Path) -> Store:
        is_new = path not in self._opened or not self._opened[path].directory.exists()
        if is_new:
            self._opened[path] = Store(path)
        store = self._opened[path]
        store.load()
        if is_new:
            store.verify()
        return store
