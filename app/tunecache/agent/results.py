"""Serves and uploads the results of every plugin but JAX's."""

import math
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tunecache.agent import uploads
from tunecache.agent.claims import Claims, ClaimState
from tunecache.agent.parts import Parts
from tunecache.client import entries
from tunecache.client.api import Fields
from tunecache.client.mirror.feed import OTHER_VARIANT, Entry, Filter
from tunecache.core.durations import MAX_TUNING_SECONDS, check_tuning_seconds
from tunecache.core.entries import Metadata, Result, Submission
from tunecache.core.keys import Key, parse_version
from tunecache.core.limits import Limits
from tunecache.kinds import flashinfer, helion, inductor, inductor_template, triton

# The registry of all kinds would load protobuf, which these jobs do not need.
_KINDS = {module.NAME: module.KIND for module in (triton, inductor, inductor_template, helion, flashinfer)}
# The job's first lookup waits for one page, so a page must cost less than compiling a kernel.
_PAGE_SIZE = 5000
_FRESH_SECONDS = 10  # A bump may take this long to reach a running job.
# Inductor looks up hundreds of kernels in a burst, long before it tunes any. A feed that is this recent
# answers its misses. The other tuners are about to tune, so a request costs them next to nothing.
_CURRENT_SECONDS = 0.25
_WITHDRAWAL_SECONDS = 1.0  # A pending write may still be withdrawn for this long.
_SILENT_WAIT_SECONDS = 20.0  # A longer wait with no message would look like a hang.
_WITHOUT_CACHE = "Kernels are tuned without the cache."
_WHY_NOT_SHARED = {
    "outdated": uploads.OUTDATED,
    "quota": "the namespace's quota is full, so this job's results wait on this machine.",
}


def parse_key(fields: Sequence[str]) -> Key:
    kind, device, version, hlo = fields
    key = Key(device, hlo, parse_version(version), kind)
    _KINDS[kind].check_key(key, Limits())
    return key


def to_submission(key: Key, result: str, seconds: float | None = None) -> Submission:
    metadata = None
    if seconds is not None:
        metadata = Metadata(tuning_seconds=check_tuning_seconds(min(seconds, MAX_TUNING_SECONDS)))
    return Submission(key, _KINDS[key.kind].read_result(result, Limits()), metadata)


@dataclass(slots=True)
class _Freshness:
    """When the job last followed the feed of one kind, device and version."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    followed_at: float = -math.inf
    epoch: str | None = None
    is_complete: bool = False
    snapshot: Mapping[str, Entry] | None = None


class PluginResults:
    """The results that a job's processes read and write by key."""

    def __init__(self, parts: Parts) -> None:
        self._job = parts.job
        self._origin = replace(parts.job.origin, toolchain=None)
        self._remote = parts.remote
        self._feeds = parts.feeds
        self._epochs = parts.epochs
        self._uploader = parts.uploader
        self._unshared = parts.unshared
        self._usage = parts.usage
        self._messages = parts.messages
        self._freshness: dict[Filter, _Freshness] = {}
        # The server gave these answers, each in an epoch. A miss is used once, by the lookup after a claim.
        self._answers: dict[str, tuple[str | None, Entry | None]] = {}
        self._last_found: dict[Key, Entry] = {}
        self._lock = threading.Lock()
        self._pending: dict[tuple[object, Key], tuple[float, Submission]] = {}
        self.claims = Claims(parts.remote, self._ask_with_claims)

    @property
    def is_available(self) -> bool:
        return self._feeds.locked is not None or self._remote.is_up

    def look_up(self, key: Key) -> str | None:
        entry = self._find(key, may_ask=True) or self._unshared.get(key.digest)
        if entry is None:
            return None
        self._last_found[key] = entry
        return entry.body.decode()

    def count_hit(self, key: Key) -> None:
        """Record that a process has used the result that it last looked up."""
        found = self._last_found.get(key)
        entry = Submission(key, Result(found.body.decode(), None)) if found else None
        self._usage.add_hit(key, entry, found.seconds if found else None)

    def put(self, key: Key, result: str, seconds: float | None) -> str | None:
        """Upload a result. If another config was stored first, return that result."""
        submission = to_submission(key, result, seconds)
        self._usage.add_tuned(submission)
        written = self._uploader.put(submission, self._origin)
        if written is None or written.status == "outdated":
            self._unshared.add_own([submission], self._remote.epoch)
            return None
        winner = Submission(key, Result(str(written.result), None))
        self._unshared.add_own([winner], self._remote.epoch)
        self._usage.add_tuned(winner)
        self.claims.record_write(key)
        return winner.result.text if written.status == "conflict" else None

    def put_pending(self, process: object, key: Key, result: str, seconds: float | None) -> None:
        with self._lock:
            self._pending[process, key] = time.monotonic(), to_submission(key, result, seconds)

    def withdraw_pending(self, process: object, key: Key) -> None:
        with self._lock:
            self._pending.pop((process, key), None)

    def is_pending(self, digest: str) -> bool:
        with self._lock:
            return any(key.digest == digest for _, key in self._pending)

    def queue_pending(self, *, only_settled: bool) -> None:
        """Hand the pending writes to the uploader."""
        before = time.monotonic() - (_WITHDRAWAL_SECONDS if only_settled else 0)
        with self._lock:
            settled = [write for write, (since, _) in self._pending.items() if since <= before]
            results = [self._pending.pop(write)[1] for write in settled]
            for result in results:
                self._usage.add_tuned(result)
            self._uploader.add(results, self._origin)
            self._unshared.add_own(results, self._remote.epoch)

    def claim(self, process: object, key: Key, *, is_rank: bool) -> ClaimState:
        """Say whether a process should go ahead with a key, or wait for another that is tuning it.

        In a distributed job, a kernel may communicate, and then all ranks must time it together. Inductor
        says which ones do. For Triton it soon shows among the processes of one agent, but not across agents.
        """
        config = self._job.config
        may_need_all_ranks = (is_rank or self._job.multi_process) and key.kind != inductor_template.NAME
        if may_need_all_ranks and key.kind != triton.NAME:
            return "go"
        # A job under a snapshot would not see another machine's result, and the others would share none.
        across_fleet = not (may_need_all_ranks or config.frozen or self._uploader.is_refused)
        across_fleet &= config.snapshot is None
        # Across the fleet, the request for the claim is the lookup.
        if key not in self.claims and (
            self._find(key, may_ask=not across_fleet) or self._unshared.get(key.digest)
        ):
            return "hit"
        state = self.claims.take(process, key, across_fleet=across_fleet)
        if state == "wait" and self.claims.age(key) > _SILENT_WAIT_SECONDS:
            self._messages.note("waiting for another process that is tuning the same kernel.")
        return state

    def _find(self, key: Key, *, may_ask: bool) -> Entry | None:
        """Return the fleet's winner."""
        digest = key.digest
        if self._feeds.locked is not None:
            return self._feeds.locked.get(digest)
        wanted = Filter(devices=(key.device,), kind=key.kind, version=str(key.version))
        freshness = self._freshness.get(wanted) or self._freshness.setdefault(wanted, _Freshness())
        with self._remote.reading(_WITHOUT_CACHE):
            if self._job.config.snapshot is not None:
                return self._snapshot_of(wanted, freshness).get(digest)
            if not self._remote.is_up:
                return None
            if entry := self._from_feed(wanted, freshness, digest, _FRESH_SECONDS):
                return entry
            epoch, entry = self._answers.get(digest, ("", None))
            if epoch == self._remote.epoch:
                if entry is None:
                    self._answers.pop(digest, None)
                return entry
            # A damaged feed can lack a row, so only the server can say that an unshared result has no rival.
            if key.kind == inductor.NAME and freshness.is_complete and not self._unshared.get(digest):
                return self._from_feed(wanted, freshness, digest, _CURRENT_SECONDS)
            if may_ask:  # The entry may be on a later page, or have just been written.
                self._ask([key], {})
                return self._answers.get(digest, ("", None))[1]
        return None

    def _snapshot_of(self, wanted: Filter, freshness: _Freshness) -> Mapping[str, Entry]:
        """Return all of a snapshot's entries. They stay valid in an outage, since other ranks use them."""
        with freshness.lock:
            if freshness.snapshot is None and self._remote.is_up:
                freshness.snapshot = self._feeds.current_entries(wanted)
            return freshness.snapshot or {}

    def _from_feed(self, wanted: Filter, freshness: _Freshness, digest: str, max_age: float) -> Entry | None:
        with freshness.lock:
            now, feed = time.monotonic(), self._feeds.open(wanted)
            is_old = now > freshness.followed_at + max_age or freshness.epoch != self._remote.epoch
            if is_old or feed.was_damaged:
                page = self._feeds.follow(wanted, _PAGE_SIZE)
                freshness.followed_at, freshness.epoch = now, page["epoch"]
                freshness.is_complete = not page["more"]
            return feed.get(digest)

    def _ask_with_claims(self, keys: Sequence[Key], options: Fields) -> list[str]:
        """Ask for claims. The server grants none on a key whose result it would refuse from this job."""
        since_epoch = self._epochs.of(self._origin) if self._remote.epoch else None
        return self._ask(keys, {**options, "since_epoch": since_epoch, "labels": self._origin.labels})

    def _ask(self, keys: Sequence[Key], options: Fields) -> list[str]:
        response = self._remote.api.lookup(
            {"keys": list(map(entries.key_fields, keys)), "counted": False, **options}
        )
        self._remote.epoch = response["epoch"]
        for answer in response["results"]:
            digest, text = answer["digest"], answer.get("result")
            if text is not None:
                entry = Entry(OTHER_VARIANT, 0, digest, "", text.encode(), answer.get("tuning_seconds"))
                self._answers[digest] = response["epoch"], entry
            elif options and answer["status"] != "pending":
                self._answers[digest] = response["epoch"], None
            else:
                self._answers.pop(digest, None)
            if reason := answer.get("cannot_share"):
                self._messages.note(_WHY_NOT_SHARED[reason])
        return [answer["status"] for answer in response["results"]]
