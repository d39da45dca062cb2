"""Serves and uploads the results of Triton, Inductor and Helion."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tunecache.agent.prefetch import Prefetch
from tunecache.agent.remote import Remote
from tunecache.agent.uploader import Uploader
from tunecache.agent.usage import Usage
from tunecache.core.entries import Result, Submission
from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import Key, parse_version
from tunecache.core.limits import Limits
from tunecache.core.statistics import KeyDimensions
from tunecache.kinds import helion, inductor, triton

# The registry of all kinds would load protobuf, which these jobs do not need.
_KINDS = {kind.name: kind for kind in (triton.KIND, inductor.KIND, helion.KIND)}
_WITHDRAWAL_SECONDS = 1.0  # A pending write may still be withdrawn for this long.
_STUCK_SECONDS = 10.0

ClaimState = Literal["go", "wait", "join"]


@dataclass(slots=True)
class _Claim:
    """A process's promise to tune a key."""

    process: object
    progress_at: float
    is_timing: bool = False


def parse_key(fields: Sequence[str]) -> Key:
    kind, device, version, hlo = fields
    key = Key(device, hlo, parse_version(version), kind)
    _KINDS[kind].check_key(key, Limits())
    return key


def is_valid(key: Key, result: str) -> bool:
    try:
        _submission(key, result)
    except InvalidInputError:
        return False
    return True


def _submission(key: Key, result: str) -> Submission:
    return Submission(key, _KINDS[key.kind].read_result(result, Limits()))


class PluginResults:
    """The results that a job's processes read and write by key."""

    def __init__(self, remote: Remote, uploader: Uploader, snapshot: str | None) -> None:
        self._remote = remote
        self._uploader = uploader
        self._snapshot = snapshot
        self._prefetch_lock = threading.Lock()
        self._prefetches: dict[KeyDimensions, Prefetch] = {}
        # These are the job's results that a lookup on the server would not find, with their epochs.
        self._own: dict[Key, tuple[str | None, str]] = {}
        self._lock = threading.Lock()
        self._pending: dict[tuple[object, Key], tuple[float, Result]] = {}
        self._claims: dict[Key, _Claim] = {}
        self._kernels_for_all_ranks: set[str] = set()
        self.usage = Usage()

    def look_up(self, key: Key) -> str | None:
        with self._remote.reading("Kernels are tuned without the cache."):
            if prefetch := self._prefetch_for(KeyDimensions.of(key)):
                result = prefetch.get(key)
                self._remote.epoch = prefetch.epoch
                if result is not None:
                    return result
        epoch, own = self._own.get(key, (None, None))
        return own if epoch == self._remote.epoch else None

    def put(self, key: Key, result: str) -> str | None:
        """Upload a result. If another config was stored first, return that result."""
        submission = _submission(key, result)
        self.usage.add_tuned(key)
        written = self._uploader.put(submission, key.digest)
        if written is None or (self._snapshot is not None and written.status != "outdated"):
            self._own[key] = self._remote.epoch, str(written.result) if written else result
        return str(written.result) if written and written.status == "conflict" else None

    def put_pending(self, process: object, key: Key, result: str) -> None:
        with self._lock:
            self._pending[process, key] = time.monotonic(), _submission(key, result).result

    def withdraw_pending(self, process: object, key: Key) -> None:
        with self._lock:
            self._pending.pop((process, key), None)

    def queue_pending(self, *, only_settled: bool) -> None:
        """Hand the pending writes to the uploader."""
        before = time.monotonic() - (_WITHDRAWAL_SECONDS if only_settled else 0)
        with self._lock:
            settled = [write for write, (since, _) in self._pending.items() if since <= before]
            results = [Submission(write[1], self._pending.pop(write)[1]) for write in settled]
            for result in results:
                self.usage.add_tuned(result.key)
            self._uploader.add(results)

    def claim(self, process: object, key: Key) -> ClaimState:
        """Say whether a process should go ahead with a key, wait for another that is tuning it, or join that.

        A kernel that communicates can be timed only by all ranks together. It shows by getting stuck.
        """
        kernel = key.hlo.partition("(")[0]
        if key not in self._claims and self.look_up(key) is not None:
            return "go"
        with self._lock:
            claim = self._claims.setdefault(key, _Claim(process, time.monotonic()))
            if claim.process is process:
                return "go"
            is_stuck = time.monotonic() - claim.progress_at > _STUCK_SECONDS
            if claim.is_timing and (is_stuck or kernel in self._kernels_for_all_ranks):
                self._kernels_for_all_ranks.add(kernel)
                return "join"
            return "go" if is_stuck else "wait"

    def record_progress(self, process: object) -> None:
        with self._lock:
            for claim in self._claims.values():
                if claim.process is process:
                    claim.progress_at = time.monotonic()
                    claim.is_timing = True

    def release(self, process: object, key: Key | None) -> None:
        """End a process's claim of a key, or all its claims if `key` is None."""
        with self._lock:
            for claimed, claim in list(self._claims.items()):
                if claim.process is process and key in (None, claimed):
                    del self._claims[claimed]

    def _prefetch_for(self, group: KeyDimensions) -> Prefetch | None:
        with self._prefetch_lock:
            if not self._remote.is_up:
                # A snapshot stays valid, and the other ranks keep using it.
                return self._prefetches.get(group) if self._snapshot is not None else None
            if group not in self._prefetches:
                self._prefetches[group] = Prefetch(self._remote.api, group, self._snapshot)
            return self._prefetches[group]
