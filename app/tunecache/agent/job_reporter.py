"""Keeps the job's record on the server up to date, from a thread that nothing else waits for."""

import hashlib
import itertools
import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlencode

from tunecache.agent import threads
from tunecache.agent.remote import Remote
from tunecache.agent.usage import Use
from tunecache.client.api import Fields
from tunecache.core import jobs
from tunecache.core.errors import TunecacheError, UnavailableError
from tunecache.core.jobs import UploadOutcome
from tunecache.core.keys import XLA, Key
from tunecache.core.validation import MAX_NOTE_BYTES, shortened

_FIRST_REPORT_SECONDS = 1.0  # A job that ends sooner needs only one request.
_NEWS_SECONDS = 5.0
_MAX_KERNEL_BYTES = 700_000  # This leaves room for the rest of a request under nginx's default limit of 1 MB.
_SHOWN_CONFIG_BYTES = 400


@dataclass(frozen=True, slots=True)
class JobState:
    """What a job has done so far."""

    description: Fields
    counts: Mapping[str, float]
    uses: Mapping[str, Use]
    uploads: Mapping[str, UploadOutcome]


class JobReporter:
    """Reports one rank. A failure is never shown, since the record is not worth a warning."""

    def __init__(
        self, remote: Remote, state: Callable[[], JobState], *, rank_id: str, group: str | None
    ) -> None:
        self._remote = remote
        self._state = state
        self._identity = {"rank_id": rank_id, "group": group}
        self._started_at = time.monotonic()
        self._numbers = itertools.count(1)
        self._sent: dict[str, tuple[Use, UploadOutcome | None]] = {}
        self._sent_totals: object = None
        self._due_at = 0.0
        self._pause = _NEWS_SECONDS
        self._ending = threading.Event()
        self._exit_status: int | None = None
        self._thread: threading.Thread | None = None
        self._url: str | None = None

    def start(self) -> None:
        self._thread = threads.start(self._report_continuously)

    def finish(self, exit_status: int | None, *, wait_seconds: float) -> str | None:
        """Report the job's end. Return the address of its page, or None if the server has no record."""
        self._exit_status = exit_status
        self._ending.set()
        if self._thread and self._remote.is_up:
            self._thread.join(wait_seconds)
        return self._url

    def _report_continuously(self) -> None:
        has_ended = self._ending.wait(_FIRST_REPORT_SECONDS)
        # A server that refuses a report, as the first release does, would refuse the later ones too.
        with suppress(Exception):
            while True:
                if self._remote.is_up:
                    with suppress(UnavailableError):
                        self._report(has_ended=has_ended)
                if has_ended:
                    return
                has_ended = self._ending.wait(self._pause)

    def _report(self, *, has_ended: bool) -> None:
        state = self._state()
        changed = {
            digest: (use, upload)
            for digest, use in _kept(state.uses)
            if self._sent.get(digest) != (use, upload := _upload_outcome(use, state.uploads.get(digest)))
        }
        totals = (state.description, state.counts)
        if not (changed or has_ended or totals != self._sent_totals or time.monotonic() >= self._due_at):
            return
        *earlier, last = _batches([_kernel_fields(digest, *sent) for digest, sent in changed.items()])
        for batch in earlier:
            self._send(state, batch, has_ended=False)
        self._send(state, last, has_ended=has_ended)
        self._sent |= changed
        self._sent_totals = totals

    def _send(self, state: JobState, kernels: list[Fields], *, has_ended: bool) -> None:
        api = self._remote.api
        body = {
            **self._identity,
            "number": next(self._numbers),
            "age_seconds": time.monotonic() - self._started_at,
            "ended": has_ended,
            "exit_status": self._exit_status if has_ended else None,
            "description": state.description,
            "counts": state.counts,
        }
        try:
            receipt = api.report_job(body | {"kernels": kernels})
        except TunecacheError as error:
            if isinstance(error, UnavailableError) or not kernels:
                raise
            receipt = api.report_job(body)  # A gateway may take only small bodies. The totals still fit.
        self._url = f"{api.url.rstrip('/')}/jobs/{receipt['id']}?{urlencode({'namespace': api.namespace})}"
        self._pause = min(_NEWS_SECONDS, receipt["report_within_seconds"])
        self._due_at = time.monotonic() + receipt["report_within_seconds"] - self._pause


def _kept(uses: Mapping[str, Use]) -> Iterator[tuple[str, Use]]:
    """Yield as many uses as a record keeps, the misses first."""
    missed = (item for item in uses.items() if item[1].outcome != "hit")
    hits = (item for item in uses.items() if item[1].outcome == "hit")
    yield from itertools.islice(missed, jobs.MAX_MISSED_KERNELS)
    yield from itertools.islice(hits, jobs.MAX_HIT_KERNELS)


def _upload_outcome(use: Use, known: UploadOutcome | None) -> UploadOutcome | None:
    return (known or "withheld") if use.outcome == "tuned" else None


def _kernel_fields(digest: str, use: Use, upload: UploadOutcome | None) -> Fields:
    key = use.key if isinstance(use.key, Key) else None
    kernel = f"{key.kind} {key.hlo}" if key else digest
    fields = {
        "digest": digest,
        "kernel_id": hashlib.sha256(kernel.encode()).hexdigest()[:16],
        "name": shortened(use.name, MAX_NOTE_BYTES),
        "kind": key.kind if key else XLA,
        "device": key and key.device,
        "version": key and key.version,
        "outcome": use.outcome,
        "config": _config(use),
        "tuning_seconds": use.tuning_seconds,
        "upload": upload,
    }
    if use.outcome != "hit":
        fields["age_seconds"] = time.monotonic() - use.at
        for name, text in (("hlo", key.hlo if key else None), ("classic_hlo", use.classic_hlo)):
            if text and len(text.encode()) <= jobs.MAX_HLO_BYTES:
                fields[name] = text
    return {name: value for name, value in fields.items() if value is not None}


def _config(use: Use) -> str | None:
    if use.entry is None:
        return None
    from tunecache.kinds import registry  # It loads protobuf, which a job that used nothing does not need.

    text = registry.config_text(use.entry.kind, use.entry.result)
    if (start := shortened(text, _SHOWN_CONFIG_BYTES)) == text:
        return text
    # The hash keeps two long configs apart if they differ only in the part that is cut off.
    return f"{start}... ({hashlib.sha256(text.encode()).hexdigest()[:12]})"


def _batches(kernels: list[Fields]) -> list[list[Fields]]:
    """Split kernels into requests. There is always at least one."""
    batches: list[list[Fields]] = [[]]
    size = 0
    for kernel in kernels:
        kernel_size = len(json.dumps(kernel))
        if size + kernel_size > _MAX_KERNEL_BYTES or len(batches[-1]) == jobs.MAX_KERNELS_PER_REPORT:
            batches.append([])
            size = 0
        batches[-1].append(kernel)
        size += kernel_size
    return batches
