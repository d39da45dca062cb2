"""Works out what XLA has reused and tuned, from its directory and its dump.

XLA writes into the directory only what it has just tuned. The dump holds all that XLA used, wherever that
came from: the directory, other ranks, a file that the script loaded, or JAX's own cache. Such results may
be from before an invalidation, so the dump only supplies keys and counts, and never a result to upload.
"""

import sys
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from tunecache.agent.linked_directory import LinkedDirectory
from tunecache.agent.totals import CompileTimes
from tunecache.agent.usage import Usage
from tunecache.core.entries import Submission
from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import Key, digest_of, lacks_version
from tunecache.core.limits import Limits
from tunecache.kinds.xla.paths import directory_path

# A classic file holds no key, and XLA dumps the keys at the end of a compile. If that takes longer than
# this, the result is uploaded under its digest, and again when its key is known.
_KEY_WAIT_SECONDS = 1.5


@dataclass(slots=True)
class XlaActivity:
    """What XLA has done in all of a job's processes."""

    usage: Usage = field(default_factory=Usage)
    # XLA used these results, but neither found them in a directory nor wrote them there.
    from_elsewhere: dict[str, Submission] = field(default_factory=dict)
    invalid_files: set[str] = field(default_factory=set)
    # This is true if such results are normal: other ranks tune too, or XLA may not write to the directory.
    expects_other_sources: bool = False
    has_weaker_search: bool = False
    compile_times: CompileTimes = field(default_factory=CompileTimes)
    devices: dict[str, None] = field(default_factory=dict)  # These are the JAX plugin's readable names.


class Workspace:
    """A cache directory and a dump, which one command or one process uses."""

    def __init__(self, directory: Path, activity: XlaActivity) -> None:
        self.directory = LinkedDirectory(directory)
        self._activity = activity
        self._dump: Path | None = None
        self._dump_before_job: object = None
        self._dump_last_read: object = None
        self._next_dump_read_at = 0.0
        self._without_key: dict[str, Submission] = {}
        self._waiting_for_key: dict[str, float] = {}
        self.hits_known = False
        self.has_compiled = False
        self.files_written = 0

    def watch_dump(self, dump: Path | None) -> None:
        """Read the keys from this file. It may be left over from an earlier job, until XLA rewrites it."""
        if dump != self._dump:
            self._dump = dump
            self._dump_before_job = self._dump_last_read = _signature(dump)

    def use_earlier_dump(self, dump: Path | None) -> None:
        """Read the keys from a file that a killed job has left."""
        self._dump = dump

    def collect(self, *, thorough: bool) -> list[Submission]:
        """Count what XLA has done since the last call, and return the results to upload.

        Unless it is `thorough`, this limits the time that it takes, and holds back results without a key.
        """
        # The dump is read first, so that the files of all its new results are in the listing.
        dumped = self._read_dump(thorough=thorough)
        results = self._read_new_files(thorough=thorough)
        usage = self._activity.usage
        for result in dumped:
            digest = digest_of(result.key)
            if digest in self._without_key:
                self._waiting_for_key.pop(digest, None)
                results[digest] = Submission(result.key, self._without_key.pop(digest).result)
            elif not (digest in results or digest in usage.tuned or digest in usage.reused):
                self._count_dumped(digest, result)
        for digest, since in list(self._waiting_for_key.items()):
            if thorough or time.monotonic() - since >= _KEY_WAIT_SECONDS:
                del self._waiting_for_key[digest]
                results[digest] = self._without_key[digest]
        for digest, result in results.items():
            self.has_compiled = True
            usage.add_tuned(result)
            self._activity.from_elsewhere.pop(digest, None)
        return list(results.values())

    def _read_dump(self, *, thorough: bool) -> list[Submission]:
        signature = _signature(self._dump)
        if self._dump is None or signature in (None, self._dump_before_job):
            return []
        started = time.monotonic()
        is_due = self._waiting_for_key or started >= self._next_dump_read_at
        if not thorough and (signature == self._dump_last_read or not is_due):
            return []
        dumped, self.hits_known = _read(self._dump)
        self.has_compiled = True
        self._dump_last_read = signature
        # The dump grows with every compile, so reading it is kept to a tenth of the time.
        self._next_dump_read_at = started + 10 * (time.monotonic() - started)
        return dumped

    def _read_new_files(self, *, thorough: bool) -> dict[str, Submission]:
        """Return the new results that have a key, and set the others aside."""
        results = {}
        for name in self.directory.new_files(thorough=thorough):
            self.files_written += 1
            submissions = _read(self.directory.path / name)[0]
            if not submissions:
                self._activity.invalid_files.add(name)
            for submission in submissions:
                if isinstance(submission.key, Key):
                    results[submission.key.digest] = submission
                else:
                    self._without_key[submission.key] = submission
                    self._waiting_for_key[submission.key] = time.monotonic()
        return results

    def _count_dumped(self, digest: str, result: Submission) -> None:
        name = directory_path(digest, result.key)
        pulled = _read(self.directory.path / name)[0] if name in self.directory.linked else None
        if pulled is not None and all(_has_same_config(entry, result) for entry in pulled):
            # The file has the entry as the server does, apart from a classic key. A dump's may differ.
            entry = next(iter(pulled), result)
            self._activity.usage.add_hit(
                result.key, entry if isinstance(entry.key, Key) else replace(entry, key=result.key)
            )
            self._activity.from_elsewhere.pop(digest, None)
        elif name not in self._activity.invalid_files:
            self._activity.from_elsewhere[digest] = result


def _signature(path: Path | None) -> tuple[int, int] | None:
    try:
        return (path.stat().st_mtime_ns, path.stat().st_size) if path else None
    except OSError:
        return None


def _has_same_config(pulled: Submission, dumped: Submission) -> bool:
    """Return whether a pulled file has the dumped config. If it does not, XLA used another source."""
    from tunecache.kinds import registry

    if None in (dumped.result.text, dumped.result.binary):
        return True  # A result with unknown fields cannot be compared with one in the other encoding.
    config = registry.named(dumped.kind).config
    return pulled.result == dumped.result or config(pulled.result) == config(dumped.result)


def _read(path: Path) -> tuple[list[Submission], bool]:
    """Return a file's valid entries, and whether they are all of it. XLA may be writing it, or have died."""
    try:
        data = path.read_bytes() if path.is_file() else None
    except OSError:
        data = None
    if not data:
        return [], data is not None
    from tunecache.formats import xla_reader  # Most runs tune nothing, and need not load protobuf.

    submissions = []
    is_complete = True
    try:
        for item in xla_reader.read(data, str(path), Limits(max_keys=sys.maxsize)):
            # A key with no version, from JAX before 0.6, cannot be matched with its file.
            if isinstance(item, Submission) and not lacks_version(item.key):
                submissions.append(item)
            else:
                is_complete = False
    except InvalidInputError:
        is_complete = False
    return submissions, is_complete
