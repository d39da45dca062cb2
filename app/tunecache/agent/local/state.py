"""Opens what a job needs in TUNECACHE_DIR, or else the best substitute."""

import itertools
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tunecache.agent.local import folders
from tunecache.agent.local.outbox import epoch_fact
from tunecache.agent.threads import Progress
from tunecache.client.mirror import database
from tunecache.client.mirror.database import Database

_LOCK_POLL_SECONDS = 0.02
_CURRENT_NAMES = (database.FILE_NAME, folders.LOCKS, folders.FILES, folders.ARTIFACTS, folders.JOBS)


class LocalState:
    """One job's database and folder.

    If TUNECACHE_DIR cannot be written, `obstacle` says why. The database is then read-only or in memory, and
    the folder is a temporary one, or None.
    """

    def __init__(self, namespace: str, timeout: float, warn: Callable[[str], None]) -> None:
        self.progress = Progress(timeout)
        self._turn_seconds = timeout + 1
        self.workspaces: set[Path] = set()  # The job uses these, so they are not evicted.
        self.workspaces_lock = threading.Lock()
        self._last_epoch: str | None = None
        self.obstacle: OSError | None = None
        self.folder: folders.JobFolder | None = None
        root = None
        try:
            root = folders.namespace_folder(os.environ, namespace)
            self.folder = folders.take_job_folder(root)
        except OSError as error:
            self.obstacle = error
            with suppress(OSError):
                self.folder = folders.take_job_folder(Path(tempfile.mkdtemp(prefix="tunecache-")))
        self.database = Database(
            root and root / database.FILE_NAME, (lambda _: None) if self.obstacle else warn
        )
        if root and not all(path.name.startswith(_CURRENT_NAMES) for path in root.iterdir()):
            from tunecache.agent.local import migration  # Most runs need not load it.

            with self.taking_turns("conversion") as record_step:
                migration.convert(root, self.database, warn, record_step)

    def require_folder(self) -> folders.JobFolder:
        if self.folder is None:
            raise self.obstacle or AssertionError()
        return self.folder

    def last_epoch(self, server: str) -> str | None:
        """Return the last epoch that this machine has seen. A job that starts now is no older than it."""
        self._last_epoch = self.database.fact(epoch_fact(server))
        return self._last_epoch

    def set_last_epoch(self, server: str, epoch: str | None) -> None:
        if epoch and epoch != self._last_epoch:  # Otherwise another job may have saved a later one.
            self.database.set_fact(epoch_fact(server), epoch)
            self._last_epoch = epoch

    def new_workspace(self, name: str) -> Path:
        paths = (self.require_folder().path / f"{name}-{number}" for number in itertools.count())
        with self.workspaces_lock:
            self.workspaces.add(path := next(path for path in paths if path not in self.workspaces))
        return path

    def shared_files(self, name: str) -> Path:
        return self.require_folder().root / folders.FILES / name

    def close(self) -> None:
        if self.folder:
            os.close(self.folder.lock)
        if self.folder and self.obstacle:
            shutil.rmtree(self.folder.root, ignore_errors=True)

    @contextmanager
    def taking_turns(
        self, name: str, before_waiting: Callable[[], None] = lambda: None
    ) -> Iterator[Callable[[], None]]:
        """Wait for any job that does the same work, and yield a function to call after each step of it.

        A turn only saves work. The block runs without one if the job that has it shows no progress.
        """
        lock = None
        with suppress(OSError):
            lock = self._wait_for_lock(self.require_folder().root / folders.LOCKS / name, before_waiting)

        def record_step() -> None:
            self.progress.record()
            if lock is not None:
                os.utime(lock)

        try:
            yield record_step
        finally:
            if lock is not None:
                os.close(lock)

    def _wait_for_lock(self, path: Path, before_waiting: Callable[[], None]) -> int | None:
        path.parent.mkdir(exist_ok=True)
        if (lock := folders.try_lock(path)) is not None:
            return lock
        before_waiting()
        last_step, deadline = None, time.monotonic() + self._turn_seconds
        while (lock := folders.try_lock(path)) is None and time.monotonic() < deadline:
            if last_step != (last_step := path.stat().st_mtime_ns):
                self.progress.record()
                deadline = time.monotonic() + self._turn_seconds
            time.sleep(_LOCK_POLL_SECONDS)
        return lock
