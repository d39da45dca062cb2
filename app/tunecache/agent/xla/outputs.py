"""Reads what XLA writes: the new results in its directory, and its dump.

XLA writes into the directory only what it has just tuned. The dump holds all that XLA used, wherever that
came from: the directory, other ranks, a file that the script loaded, or JAX's own cache. Such results may
be from before an invalidation, so the dump only supplies keys and counts, and never a result to upload.
"""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tunecache.agent.xla.flags import DUMP_NAME
from tunecache.client.mirror import layouts
from tunecache.core.entries import Submission
from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import digest_of, lacks_version
from tunecache.core.limits import Limits
from tunecache.kinds.xla.paths import DEVICE_FILE, DIRECTORY_FILE

FILES_FOLDER, OUTPUTS_FOLDER = "cache", "outputs"  # These are in a workspace.


class Dump:
    """A dump file. It may be left over from an earlier job, until XLA rewrites it."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._before_job = self._last_read = self._signature()
        self._next_read_at = 0.0

    def read_if_changed(self, *, is_urgent: bool) -> tuple[list[Submission], bool] | None:
        """Return its results, and whether they are all of it."""
        signature, started = self._signature(), time.monotonic()
        if self.path is None or signature in (None, self._before_job):
            return None
        if not is_urgent and (signature == self._last_read or started < self._next_read_at):
            return None
        results = read_dump(self.path)
        self._last_read = signature
        # The dump grows with every compile, so reading it is kept to a tenth of the time.
        self._next_read_at = started + 10 * (time.monotonic() - started)
        return results

    def _signature(self) -> tuple[int, int] | None:
        try:
            return (self.path.stat().st_mtime_ns, self.path.stat().st_size) if self.path else None
        except OSError:
            return None


def read_dump(path: Path) -> tuple[list[Submission], bool]:
    try:
        return read_results(str(path), path.read_bytes()) if path.is_file() else ([], False)
    except OSError:
        return [], False


def is_result_file(name: str) -> bool:
    return bool(DIRECTORY_FILE.fullmatch(name) or DEVICE_FILE.fullmatch(name))


def is_temporary_file(name: str) -> bool:
    """Return whether XLA is about to rename a file. Its releases name these in different ways."""
    return "tmp" in name or name.rpartition("/")[2].startswith(".")


def new_results(name: str, content: bytes, known: set[bytes]) -> tuple[list[Submission], bool]:
    """Return the results in a file of the directory, and whether all could be read.

    A device's file repeats what XLA has loaded. Entries in `known` are skipped, and the others join it.
    """
    if not DEVICE_FILE.fullmatch(name):
        results, is_whole = read_results(name, content)
        return results, is_whole and bool(results)
    try:
        bodies = [body for body in layouts.bodies_in(name, content) if body not in known]
    except InvalidInputError:
        return [], False
    known.update(bodies)
    return read_results(name, layouts.device_file(bodies))


def read_results(name: str, data: bytes) -> tuple[list[Submission], bool]:
    """Return a file's valid entries, and whether they are all of it. XLA may be writing it, or have died."""
    if not data:
        return [], True
    from tunecache.formats import xla_reader  # Most runs tune nothing, and need not load protobuf.

    results = []
    is_whole = True
    try:
        for item in xla_reader.read(data, name, Limits(max_keys=sys.maxsize)):
            # A key with no version, from JAX before 0.6, cannot be matched with its file.
            if isinstance(item, Submission) and not lacks_version(item.key):
                results.append(item)
            else:
                is_whole = False
    except InvalidInputError:
        is_whole = False
    return results, is_whole


def results_left_in(
    workspace: Path, dump: str | None, was_given: Callable[[str, str], bool]
) -> list[Submission]:
    """Return what XLA had tuned in a killed job. `was_given` takes a file's name and a digest."""
    directory = workspace / FILES_FOLDER
    results = {}
    for path in directory.rglob("*"):
        name = path.relative_to(directory).as_posix()
        if is_result_file(name):
            with suppress(OSError, InvalidInputError):
                for body in layouts.bodies_in(name, path.read_bytes()):
                    if not was_given(name, (entry := layouts.entry_in(name, body)).digest):
                        results[entry.digest] = read_results(entry.path, body)[0]
    dump_path = workspace / OUTPUTS_FOLDER / DUMP_NAME  # The workspace may have moved since the job ran.
    dump_path = Path(dump) if dump and not dump_path.exists() else dump_path
    keys = {digest_of(dumped.key): dumped.key for dumped in read_dump(dump_path)[0]} if results else {}
    return [
        replace(result, key=keys.get(digest, result.key))
        for digest, found in results.items()
        for result in found
    ]
