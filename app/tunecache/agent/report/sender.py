"""Reports the job to the server, from a thread that nothing else waits for.

The server makes both the job's record and the statistics from these reports. Each has the totals so far, and
the kernels that are new or have changed. Its last kernels are those by which the totals have grown.
"""

import hashlib
import itertools
import json
import os
import secrets
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from urllib.parse import urlencode

from tunecache.agent import environment, threads
from tunecache.agent.parts import Parts
from tunecache.agent.report import outcome
from tunecache.agent.report.usage import Use, UseId
from tunecache.client.api import Fields
from tunecache.core import jobs
from tunecache.core.errors import TunecacheError, UnavailableError
from tunecache.core.jobs import UploadOutcome
from tunecache.core.keys import XLA, XLA_FINGERPRINT, Key
from tunecache.core.validation import MAX_NOTE_BYTES, shortened

_FIRST_REPORT_SECONDS = 1.0  # A job that ends sooner needs only one request.
_NEWS_SECONDS = 5.0
_MAX_KERNEL_BYTES = 700_000  # This leaves room for the rest of a request under nginx's default limit of 1 MB.
_SHOWN_CONFIG_BYTES = 400
_XLA_KINDS = (XLA, XLA_FINGERPRINT)


class Sender:
    """Reports one rank. A failure is never shown, since a report is not worth a warning."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        job = parts.job
        self._group = environment.job_group(job.config.labels, os.environ, has_ranks=job.multi_process)
        self._rank = parts.remote.token, secrets.token_hex(16)
        self._started_at = time.monotonic()
        self._numbers = itertools.count(1)
        self._sent: dict[UseId, tuple[Use, UploadOutcome | None]] = {}
        self._of_other_tokens: set[UseId] = set()
        self._sent_totals: object = None
        self._due_at = 0.0
        self._pause = _NEWS_SECONDS
        self._ending = threading.Event()
        self._exit_status: int | None = None
        self._thread: threading.Thread | None = None
        self._url: str | None = None

    def start(self) -> None:
        self._thread = threads.start(self._report_continuously)

    def finish(self, exit_status: int | None) -> str | None:
        """Report the job's end. Return the address of its page, or None if the server has no record."""
        self._exit_status = exit_status
        self._ending.set()
        last_sent = None
        while self._thread and self._parts.remote.is_up and last_sent != (last_sent := len(self._sent)):
            self._thread.join(self._parts.job.config.timeout)
        return self._url

    def _report_continuously(self) -> None:
        has_ended = self._ending.wait(_FIRST_REPORT_SECONDS)
        while True:
            if self._parts.remote.is_up:
                with suppress(Exception):
                    self._report(has_ended=has_ended)
            if has_ended:
                return
            has_ended = self._ending.wait(self._pause)

    def _report(self, *, has_ended: bool) -> None:
        parts = self._parts
        if self._rank[0] != parts.remote.token:  # A record belongs to one token.
            self._rank = parts.remote.token, secrets.token_hex(16)
            self._of_other_tokens.update(self._sent)
            self._sent = {}
        # Until XLA's hits are known, its misses alone would make the hit rate seem lower than it is.
        are_hits_known = parts.xla_activity.are_hits_known
        uses = parts.usage.to_report(lambda use: has_ended or are_hits_known or use.kind not in _XLA_KINDS)
        current = {
            name: (
                use,
                parts.uploader.outcomes.get(use.digest, "withheld") if use.outcome == "tuned" else None,
            )
            for name, use in uses.items()
            if name not in self._of_other_tokens
        }
        changed = {name: current[name] for name, sent in self._sent.items() if sent != current[name]}
        changed |= {name: state for name, state in current.items() if name not in self._sent}
        description = _description(parts, uses)
        totals = description, outcome.counts(parts, ())
        if not (changed or has_ended or totals != self._sent_totals or time.monotonic() >= self._due_at):
            return
        batches = list(_batches(changed, in_outage=not parts.job.config.reachable))
        for batch in batches:
            sent = self._sent | {name: changed[name] for name in batch}
            counts = outcome.counts(parts, [use for use, _ in sent.values()])
            counts["ranks_with_unknown_hits"] = int(has_ended and not are_hits_known)
            body = {"description": description, "counts": counts}
            self._send(body, list(batch.values()), has_ended=has_ended and batch is batches[-1])
            self._sent = sent
        self._sent_totals = totals

    def _send(self, body: Fields, kernels: list[Fields], *, has_ended: bool) -> None:
        api = self._parts.remote.api
        body = {
            **body,
            "rank_id": self._rank[1],
            "group": self._group,
            "number": next(self._numbers),
            "age_seconds": time.monotonic() - self._started_at,
            "ended": has_ended,
            "exit_status": self._exit_status if has_ended else None,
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


def _description(parts: Parts, uses: Mapping[UseId, Use]) -> Fields:
    job, config = parts.job, parts.job.config
    options = {
        "frozen": config.frozen,
        "strict": config.strict and not config.frozen,
        "warm": config.warm,
        "snapshot": config.snapshot is not None,
        "write-lock": config.write_lock is not None,
    }
    # The JAX plugin's names of devices are better than those in XLA's keys.
    devices = list(parts.xla_activity.devices)
    skipped_kinds = _XLA_KINDS if devices else ()
    keys = (use.key for use in uses.values() if isinstance(use.key, Key))
    devices += [key.device for key in keys if key.kind not in skipped_kinds]
    return {
        "program": job.command.name,
        "labels": job.origin.labels,
        "devices": list(dict.fromkeys(devices))[: jobs.MAX_DEVICES],
        "toolchain": job.origin.toolchain or parts.xla_activity.toolchain,
        "driver": environment.driver_version(),
        "options": [name for name, is_on in options.items() if is_on],
    }


def _batches(
    changed: Mapping[UseId, tuple[Use, UploadOutcome | None]], *, in_outage: bool
) -> Iterator[dict[UseId, Fields]]:
    """Split kernels into requests. There is always at least one."""
    batch: dict[UseId, Fields] = {}
    size = 0
    for name, (use, upload) in changed.items():
        kernel = _kernel_fields(use, upload, in_outage=in_outage)
        kernel_size = len(json.dumps(kernel))
        if size + kernel_size > _MAX_KERNEL_BYTES or len(batch) == jobs.MAX_KERNELS_PER_REPORT:
            yield batch
            batch, size = {}, 0
        batch[name] = kernel
        size += kernel_size
    yield batch


def _kernel_fields(use: Use, upload: UploadOutcome | None, *, in_outage: bool) -> Fields:
    key = use.key if isinstance(use.key, Key) else None
    kernel = f"{key.kind} {key.hlo}" if key else use.digest
    fields = {
        "digest": use.digest,
        "kernel_id": hashlib.sha256(kernel.encode()).hexdigest()[:16],
        "name": shortened(use.name, MAX_NOTE_BYTES),
        "kind": use.kind,
        "device": key and key.device,
        "version": key and key.version,
        "outcome": use.outcome,
        "config": _config(use),
        "tuning_seconds": use.tuning_seconds,
        "upload": upload,
        "age_seconds": time.monotonic() - use.at,
    }
    if use.outcome != "hit":
        fields["in_outage"] = in_outage or None  # Such a miss does not show that the entry is missing.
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
