"""Serves and uploads the results of every plugin but JAX's."""

import threading
import time
from collections.abc import Mapping, Sequence

from tunecache.agent.claims import Claims, ClaimState
from tunecache.agent.messages import Messages
from tunecache.agent.prefetch import Found, Prefetch
from tunecache.agent.remote import Remote
from tunecache.agent.uploader import Uploader
from tunecache.agent.usage import Usage
from tunecache.core.durations import MAX_TUNING_SECONDS, check_tuning_seconds
from tunecache.core.entries import Metadata, Result, Submission
from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import Key, parse_version
from tunecache.core.limits import Limits
from tunecache.core.statistics import KeyDimensions
from tunecache.kinds import flashinfer, helion, inductor, inductor_template, triton
from tunecache.plugins.job_config import JobConfig

# The registry of all kinds would load protobuf, which these jobs do not need.
_KINDS = {module.NAME: module.KIND for module in (triton, inductor, inductor_template, helion, flashinfer)}
_WITHDRAWAL_SECONDS = 1.0  # A pending write may still be withdrawn for this long.
_SILENT_WAIT_SECONDS = 20.0  # A longer wait with no message would look like a hang.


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


def _submission(key: Key, result: str, seconds: float | None = None) -> Submission:
    metadata = (
        None
        if seconds is None
        else Metadata(tuning_seconds=check_tuning_seconds(min(seconds, MAX_TUNING_SECONDS)))
    )
    return Submission(key, _KINDS[key.kind].read_result(result, Limits()), metadata)


class PluginResults:
    """The results that a job's processes read and write by key."""

    def __init__(
        self,
        config: JobConfig,
        remote: Remote,
        uploader: Uploader,
        messages: Messages,
        *,
        has_ranks: bool,
        locked: Mapping[Key, str] | None,
    ) -> None:
        self._remote = remote
        self._uploader = uploader
        self._messages = messages
        self._snapshot = config.snapshot
        self._frozen = config.frozen
        self._has_ranks = has_ranks
        self._locked = locked
        self._last_found: dict[Key, Found] = {}
        self._kinds_unknown_to_server: set[str] = set()
        self._prefetch_lock = threading.Lock()
        self._prefetches: dict[KeyDimensions, Prefetch] = {}
        # These are the job's results that a lookup on the server would not find, with their epochs.
        self._own: dict[Key, tuple[str | None, str]] = {}
        self._lock = threading.Lock()
        self._pending: dict[tuple[object, Key], tuple[float, Submission]] = {}
        self.claims = Claims(remote)
        self.usage = Usage()

    def is_available(self, kind: str | None) -> bool:
        return self._locked is not None or (self._remote.is_up and kind not in self._kinds_unknown_to_server)

    def look_up(self, key: Key) -> str | None:
        if (found := self._find(key)) is None:
            return None
        self._last_found[key] = found
        return found.text

    def _find(self, key: Key) -> Found | None:
        if self._locked is not None:
            return Found(self._locked[key]) if key in self._locked else None
        with self._remote.reading("Kernels are tuned without the cache."):
            if prefetch := self._prefetch_for(KeyDimensions.of(key)):
                found = prefetch.get(key)
                self._remote.epoch = prefetch.epoch
                if found is not None:
                    return found
        epoch, own = self._own.get(key, (None, None))
        return Found(own) if own is not None and epoch == self._remote.epoch else None

    def count_hit(self, key: Key) -> None:
        """Record that a process has used the result that it last looked up."""
        found = self._last_found.get(key)
        entry = Submission(key, Result(found.text, None)) if found else None
        self.usage.add_hit(key, entry, found.tuning_seconds if found else None)

    def put(self, key: Key, result: str, seconds: float | None) -> str | None:
        """Upload a result. If another config was stored first, return that result."""
        submission = _submission(key, result, seconds)
        if key.kind in self._kinds_unknown_to_server:
            return None
        self._count_tuned(submission)
        written = self._uploader.put(submission, key.digest)
        self._expect_new_results(key)
        if written and written.status != "outdated":
            self.claims.record_write(key)
            self.usage.add_tuned(Submission(key, Result(str(written.result), None)))
        if written is None or (self._snapshot is not None and written.status != "outdated"):
            self._own[key] = self._remote.epoch, str(written.result) if written else result
        return str(written.result) if written and written.status == "conflict" else None

    def _count_tuned(self, submission: Submission) -> None:
        self.usage.add_tuned(submission, submission.metadata.tuning_seconds if submission.metadata else None)

    def put_pending(self, process: object, key: Key, result: str, seconds: float | None) -> None:
        with self._lock:
            self._pending[process, key] = time.monotonic(), _submission(key, result, seconds)

    def withdraw_pending(self, process: object, key: Key) -> None:
        with self._lock:
            self._pending.pop((process, key), None)

    def queue_pending(self, *, only_settled: bool) -> None:
        """Hand the pending writes to the uploader."""
        before = time.monotonic() - (_WITHDRAWAL_SECONDS if only_settled else 0)
        with self._lock:
            settled = [write for write, (since, _) in self._pending.items() if since <= before]
            results = [self._pending.pop(write)[1] for write in settled]
            for result in results:
                self._count_tuned(result)
            self._uploader.add(results)

    def claim(self, process: object, key: Key, *, is_rank: bool) -> ClaimState:
        """Say whether a process should go ahead with a key, or wait for another that is tuning it.

        In a distributed job, a kernel may communicate, and then all ranks must time it together. Inductor
        says which ones do. For Triton it soon shows among the processes of one agent, but not across agents.
        """
        may_need_all_ranks = (is_rank or self._has_ranks) and key.kind != inductor_template.NAME
        if may_need_all_ranks and key.kind != triton.NAME:
            return "go"
        if key not in self.claims and self.look_up(key) is not None:
            return "go"
        if key.kind in self._kinds_unknown_to_server:
            return "go"
        # A job under a snapshot would not see another machine's result, and a frozen one shares none.
        across_fleet = not (may_need_all_ranks or self._frozen) and self._snapshot is None
        state = self.claims.take(process, key, across_fleet=across_fleet)
        self._expect_new_results(key)
        if state == "wait" and self.claims.age(key) > _SILENT_WAIT_SECONDS:
            self._messages.note("waiting for another process that is tuning the same kernel.")
        return state

    def _expect_new_results(self, key: Key) -> None:
        if prefetch := self._prefetches.get(KeyDimensions.of(key)):
            prefetch.expect_new_results()

    def _prefetch_for(self, group: KeyDimensions) -> Prefetch | None:
        with self._prefetch_lock:
            if not self._remote.is_up:
                # A snapshot stays valid, and the other ranks keep using it.
                return self._prefetches.get(group) if self._snapshot is not None else None
            if group not in self._prefetches and group.kind not in self._kinds_unknown_to_server:
                try:
                    self._prefetches[group] = Prefetch(self._remote.api, group, self._snapshot)
                except InvalidInputError as error:
                    if "must be one of" not in str(error):
                        raise
                    self._kinds_unknown_to_server.add(group.kind)
                    self._messages.fail(
                        f"the server is too old to store results of kind {group.kind}.",
                        "They are not shared until it is upgraded.",
                    )
            return self._prefetches.get(group)
