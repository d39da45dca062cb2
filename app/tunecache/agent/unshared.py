"""Lets a machine reuse the results that it has tuned but not shared, where the fleet has no winner."""

import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from tunecache.agent.job import Job, StartEpochs
from tunecache.agent.local import outbox
from tunecache.agent.local.outbox import UNKNOWN, Origin, Waiting
from tunecache.agent.messages import Messages
from tunecache.agent.remote import Remote
from tunecache.agent.uploads import EARLIER_OUTDATED
from tunecache.client import entries
from tunecache.client.mirror.database import Database
from tunecache.client.mirror.feed import TUNED_HERE, Entry
from tunecache.core.entries import Submission
from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import XLA, XLA_FINGERPRINT, Key, digest_of
from tunecache.core.limits import MIB, Limits
from tunecache.kinds.xla.paths import directory_path

_KEY_FIELDS = ("kind", "device", "hlo", "version", "digest")


def entry_of(result: Submission) -> Entry:
    """Return a result as a feed would hold it."""
    digest, key, text = digest_of(result.key), result.key, result.result.text
    if result.kind == XLA_FINGERPRINT and isinstance(key, Key) and result.result.binary is not None:
        from tunecache.kinds.xla import fingerprint  # It loads protobuf, which most runs do not need.

        body = fingerprint.entry_binary(key, result.result.binary)
        return Entry(TUNED_HERE, 0, digest, directory_path(digest, key), body)
    if result.kind == XLA and text is not None:
        return Entry(TUNED_HERE, 0, digest, directory_path(digest, key), f"{text}\n".encode())
    seconds = result.metadata.tuning_seconds if result.metadata else None
    return Entry(TUNED_HERE, 0, digest, "", (text or "").encode(), seconds)


class Unshared:
    """This job's own results, and those that earlier jobs with the same server and token left in the outbox.

    Each is used only in an epoch in which it is known that no invalidation has matched it.
    """

    def __init__(
        self, job: Job, database: Database, remote: Remote, epochs: StartEpochs, messages: Messages
    ) -> None:
        self._database = database
        self._remote = remote
        self._epochs = epochs
        self._messages = messages
        config = job.config
        self._timeout = config.timeout
        # Ranks must agree, and the other jobs are meant to show what the server has.
        self._uses_earlier = not (job.multi_process or config.frozen or config.warm)
        self._lock = threading.RLock()
        self._own: dict[str, tuple[str | None, str | None, Entry]] = {}  # Each has an epoch and a toolchain.
        self._earlier: dict[str, Waiting] | None = None
        self._converted: dict[str, Entry] = {}
        self._checked_in: str | None = None

    def add_own(self, results: Iterable[Submission], epoch: str | None, toolchain: str | None = None) -> None:
        for entry in map(entry_of, results):
            self._own[entry.digest] = epoch, toolchain, entry

    def earlier(self) -> dict[str, Waiting]:
        """Return the earlier jobs' results. They are read once, so that none is missed as it is uploaded."""
        with self._lock:
            if self._earlier is None:
                if deleted := outbox.trim(self._database):
                    self._messages.note(
                        f"dropped the {deleted:,} oldest waiting results, "
                        f"since more than {outbox.MAX_BYTES // MIB} MiB were waiting."
                    )
                results, damaged = outbox.load(self._database, self._remote.token)
                self._earlier = {
                    result.digest: result for result in results if self._is_for_server(result.origin)
                }
                if damaged:
                    self._messages.note("dropped results of an earlier run, since they are damaged.")
            return self._earlier

    def get(self, digest: str) -> Entry | None:
        if (own := self._own.get(digest)) and own[0] == self._remote.epoch:
            return own[2]
        result = self._checked_earlier().get(digest)
        return self._entry(result) if result and self._is_usable(result.origin) else None

    def for_xla(self, toolchain: str | None) -> dict[str, Entry]:
        if not self._uses_earlier or self._remote.is_refused:
            return {}
        usable = {
            result.digest: self._entry(result)
            for result in list(self._checked_earlier().values())
            if result.fields.get("kind", XLA) in (XLA, XLA_FINGERPRINT)
            and result.origin.toolchain == toolchain
            and self._is_usable(result.origin)
        }
        for epoch, own_toolchain, entry in list(self._own.values()):
            if entry.path and (epoch, own_toolchain) == (self._remote.epoch, toolchain):
                usable[entry.digest] = entry
        return usable

    def _is_for_server(self, origin: Origin) -> bool:
        if origin.epoch is None:
            return origin.server in (self._remote.server, UNKNOWN)
        # Epochs are random, so an equal one proves that another URL leads to the same server.
        return origin.server == self._remote.server or origin.epoch == self._remote.epoch

    def _is_usable(self, origin: Origin) -> bool:
        return (origin.token, origin.epoch) == (self._remote.token, self._remote.epoch)

    def _entry(self, result: Waiting) -> Entry:
        if result.digest not in self._converted:
            from tunecache.formats import jsonl  # It loads protobuf, which most runs do not need.

            submission = jsonl.to_submission(dict(result.fields), Limits(max_item_bytes=sys.maxsize))
            self._converted[result.digest] = entry_of(submission)
        return self._converted[result.digest]

    def _checked_earlier(self) -> dict[str, Waiting]:
        if not self._uses_earlier or self._remote.is_refused:
            return {}
        with self._lock:
            if self._remote.is_up and self._remote.epoch not in (None, self._checked_in):
                self._checked_in = self._remote.epoch
                with self._remote.reading("Earlier results are tuned again."):
                    self._check_earlier()
            return self.earlier()

    def _check_earlier(self) -> None:
        """Ask the server about the results from other epochs, the newest first, for at most one timeout."""
        deadline = time.monotonic() + self._timeout
        by_job = defaultdict(list)
        for result in reversed(self.earlier().values()):
            if result.origin.token == self._remote.token and not self._is_usable(result.origin):
                by_job[self._epochs.of(result.origin), *result.origin.labels.items()].append(result)
        for results in by_job.values():
            if time.monotonic() < deadline:
                with suppress(InvalidInputError):  # The upload finds the result that the server refuses.
                    self._check(results)

    def _check(self, results: list[Waiting]) -> None:
        origin = results[0].origin
        keys = [
            {name: result.fields[name] for name in _KEY_FIELDS if name in result.fields} for result in results
        ]
        options = {"since_epoch": self._epochs.of(origin), "labels": origin.labels, "counted": False}
        answers = entries.answers(self._remote.api, keys, options)
        valid, outdated = [], []
        for result, (answer, epoch) in zip(results, answers, strict=True):
            if answer.get("cannot_share") == "outdated":
                outdated.append(self.earlier().pop(result.digest))
            elif answer["status"] != "hit":
                valid.append(result.known_to_begin_in(epoch))
        self.earlier().update((result.digest, result) for result in valid)
        outbox.save(self._database, valid)
        outbox.delete(self._database, outdated)
        if outdated:
            self._messages.note(EARLIER_OUTDATED)
