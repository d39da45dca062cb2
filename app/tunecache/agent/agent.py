"""The agent's parts, and the thread that shares results while the job runs."""

import os
import secrets
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from tunecache.agent import (
    disk_space,
    environment,
    identity,
    recovery,
    slots,
    threads,
    totals,
    uptime,
    usage_reports,
)
from tunecache.agent.backlog import Backlog
from tunecache.agent.job_reporter import JobReporter, JobState
from tunecache.agent.messages import Messages, describe
from tunecache.agent.outbox import Job, Outbox
from tunecache.agent.plugin_results import PluginResults
from tunecache.agent.remote import Remote
from tunecache.agent.slots import Slot
from tunecache.agent.stores import Stores
from tunecache.agent.uploader import Uploader, UploadStatus
from tunecache.agent.usage import Use
from tunecache.agent.workspace import XlaActivity
from tunecache.agent.xla_cache import XlaCache
from tunecache.client.connection import setting
from tunecache.core.defaults import DEFAULT_NAMESPACE, DEFAULT_URL
from tunecache.core.validation import check_name, shortened
from tunecache.plugins.job_config import JobConfig

_TICK_SECONDS = 0.5
_REPORT_SECONDS = 5.0


@dataclass(frozen=True, slots=True)
class Summary:
    """What a job has done."""

    reused: int | None
    tuned: int
    shared: int
    status: UploadStatus  # This says what became of the results that were not shared.
    counts: Mapping[str, float]  # These are the counts of the job's record.


class Agent:
    """One job's use of the cache. `tunecache run` hosts it, or else the job's own process does.

    A host contacts the server, and then calls `begin_job`, `start_sharing`, `finish` and `report_end`.
    """

    def __init__(self, config: JobConfig, token: str | None, log: Callable[[str], None]) -> None:
        url = setting("URL", config.url, DEFAULT_URL)
        namespace = check_name("namespace", setting("NAMESPACE", config.namespace, DEFAULT_NAMESPACE))
        labels = environment.labels(config.labels, os.environ, socket.gethostname())
        self.config = replace(config, namespace=namespace, labels=labels)
        self.messages = Messages(log, strict=config.strict)
        self.remote = Remote(self.config, token, self.messages)
        self._server = identity.server_id(url)
        self._token = identity.token_id(token)
        self._directory_error: OSError | None = None
        try:
            self._directory = slots.namespace_directory(os.environ, namespace)
        except OSError as error:
            # Only XLA needs a disk. Nothing can be saved under this path, so other results stay in memory.
            self._directory_error = error
            self._directory = Path(os.devnull)
        self._outbox = Outbox(self._directory)
        self.backlog = Backlog(self._outbox, self._server, self._token)
        self.locked = None
        if config.locked is not None:
            from tunecache.agent import locked  # It loads protobuf, which a plain run does not need.

            self.locked = locked.load(config.locked)
        locked_files = self.locked.xla_files if self.locked else None
        self.stores = Stores(self._directory, self.config, self._server, self.remote, locked_files)
        self.xla_activity = XlaActivity()
        self.installed_plugins: set[str] = set()
        self.unshared_seconds: defaultdict[str, float] = defaultdict(float)
        self.refused_kernels = 0  # --frozen kept these from being tuned.
        self._slot: Slot | None = None
        self._xla: XlaCache | None = None
        self._xla_lock = threading.Lock()
        self._tick_lock = threading.Lock()
        self._wake = threading.Event()
        self._is_finished = False
        self._hits_known = True
        self._has_timed_out = False  # If the last usage report got no answer, the job waits for no more.
        self._unsent_reports: list[usage_reports.Report] = []
        self._housekeeper: threading.Thread | None = None

    def take_slot(self, toolchain: str | None) -> Slot:
        """Lock a slot, and save what a killed job has left in it."""
        if self._directory_error:
            raise self._directory_error
        if self._slot is None:
            self._slot = slots.acquire(self.stores.group(toolchain))
            recovery.recover(self._slot.path, self._outbox, self.messages.note)
        return self._slot

    def begin_job(
        self, *, program: str, toolchain: str | None, dump: Path | None, shares_xla_results: bool
    ) -> None:
        """Fix the job's epoch: the current one if the server has answered, or else the last one seen."""
        config = self.config
        server = self._slot.server if self._slot else self._server
        if config.started_at is None:
            if self.remote.is_up:
                slots.save_last_epoch(self._directory, self._server, self.remote.epoch)
            boot_id, seconds_since_boot = uptime.now()
            config = replace(config, started_at=time.time(), boot_id=boot_id, uptime=seconds_since_boot)
            if config.epoch is None:
                last_seen = server and slots.last_epoch(self._directory, server)
                epoch = self.remote.epoch if self.remote.is_up else last_seen or self.remote.epoch
                config = replace(config, epoch=epoch, reachable=self.remote.is_up)
        self.config = config
        self.job = Job(
            id=secrets.token_hex(16),
            started_at=config.started_at or 0.0,
            epoch=config.epoch,
            epoch_confirmed=config.reachable,
            toolchain=toolchain,
            labels=dict(config.labels),
            dump=str(dump) if dump else None,
            multi_process=environment.is_multi_process(os.environ) or config.snapshot is not None,
            server=server,
            token=self._token,
            boot_id=config.boot_id,
            uptime=config.uptime,
            shares_xla_results=shares_xla_results,
        )
        self._uploader = Uploader(self.job, self._outbox, self.remote, self.messages, frozen=config.frozen)
        self.results = PluginResults(
            config,
            self.remote,
            self._uploader,
            self.messages,
            has_ranks=self.job.multi_process,
            locked=self.locked.results if self.locked else None,
        )
        self.program = shortened(Path(program).name)
        group = environment.job_group(config.labels, os.environ, has_ranks=self.job.multi_process)
        self._reporter = JobReporter(self.remote, self._job_state, rank_id=self.job.id, group=group)

    def xla(self) -> XlaCache:
        """Return XLA's side of the job. A job that never needs it writes nothing to disk."""
        with self._xla_lock:
            if self._xla is None:
                slot = self.take_slot(self.job.toolchain)
                recovery.record_job(slot.path, None if self.config.frozen else self.job)
                self._xla = XlaCache(
                    self.config,
                    self.job,
                    slot.path,
                    self.stores,
                    self.remote,
                    self._uploader,
                    self.messages,
                    self.xla_activity,
                )
            return self._xla

    def start_sharing(self) -> None:
        threads.start(self._share_continuously)
        if not self.config.offline:
            self._housekeeper = threads.start(self._keep_house)
            self._reporter.start()

    def wake(self) -> None:
        """Look for new results now."""
        self._wake.set()

    def end_process(self, process: object) -> None:
        self.results.claims.release(process, None)
        if self._xla:
            with self._reporting_errors():
                self._xla.end_process(process)
        self.wake()

    @property
    def has_failed(self) -> bool:
        """Whether anything has happened that --strict forbids."""
        return self.messages.has_failure or self._uploader.has_problem

    @property
    def frozen_misses(self) -> int:
        return self.refused_kernels + (self._xla.failed_compiles if self._xla and self.config.frozen else 0)

    def finish(self, *, retry: bool, expects_xla: bool) -> Summary:
        """Share the last results, and report the usage.

        With `retry`, a server that is known to be down gets one more chance. With `expects_xla`, the lack of
        a dump means that the reuse is unknown, and not that XLA never ran.
        """
        self._is_finished = True
        if self._xla:
            self._xla.finish()
        with self._tick_lock:
            self.results.queue_pending(only_settled=False)
            if retry and not self.config.offline:
                self._uploader.send_at_exit()
            else:
                self._uploader.send()
            # If the disk is full too, the slot is the only place that has the results.
            if self._slot and not self._uploader.has_unsaved_results:
                recovery.clear(self._slot.path)
            xla, plugins = self.xla_activity.usage, self.results.usage
            may_have_used_xla = expects_xla and not (plugins.reused or plugins.tuned)
            hits_known = self._hits_known = self._xla_hits_known(default=not may_have_used_xla)
            self._report_usage(xla_hits_known=hits_known, include_xla=xla.has_news or not hits_known)
        self.messages.finish()
        return Summary(
            reused=len(xla.reused) + len(plugins.reused) if hits_known else None,
            tuned=len(xla.tuned) + len(plugins.tuned),
            shared=len(self._uploader.shared),
            status=self._uploader.status,
            counts=self._counts(self.uses()),
        )

    def report_end(self, exit_status: int | None) -> str | None:
        """Complete the job's record, and return the address of its page if it has one."""
        return self._reporter.finish(
            exit_status, wait_seconds=0 if self._has_timed_out else self.config.timeout
        )

    def uses(self) -> dict[str, Use]:
        return self.xla_activity.usage.uses() | self.results.usage.uses()

    def _counts(self, uses: Mapping[str, Use]) -> dict[str, float]:
        xla = self.xla_activity
        counts = totals.of_uses(uses)
        counts["misses"] += xla.usage.unnamed_misses
        return counts | {
            "tuned": len(xla.usage.tuned) + len(self.results.usage.tuned),
            "shared": len(self._uploader.shared),
            "unshared_seconds": round(sum(list(self.unshared_seconds.values())), 3),
            "ranks_with_unknown_hits": int(not self._hits_known),
            **asdict(xla.compile_times),
        }

    def _job_state(self) -> JobState:
        config, uses = self.config, self.uses()
        options = {
            "frozen": config.frozen,
            "strict": config.strict and not config.frozen,
            "warm": config.warm,
            "snapshot": config.snapshot is not None,
            "write-lock": config.writes_lock,
        }
        description = {
            "program": self.program,
            "labels": self.job.labels,
            "devices": totals.devices(uses, list(self.xla_activity.devices)),
            "toolchain": self.job.toolchain or (self._xla.toolchain if self._xla else None),
            "driver": environment.driver_version(),
            "options": [name for name, is_on in options.items() if is_on],
        }
        return JobState(description, self._counts(uses), uses, self._uploader.outcomes)

    def wait_for_housekeeping(self) -> None:
        if self._housekeeper:
            self._housekeeper.join()

    def _share_continuously(self) -> None:
        report_at = time.monotonic() + _REPORT_SECONDS
        while not self._is_finished:
            self._wake.wait(_TICK_SECONDS)
            self._wake.clear()
            # The job's end does not wait for this, which may take a whole timeout.
            self.remote.reconnect_if_due()
            with self._reporting_errors():
                self.results.claims.renew_leases()
            if self._xla:
                with self._reporting_errors():
                    self._xla.collect()
            with self._tick_lock, self._reporting_errors():
                if self._is_finished:
                    return
                self.results.queue_pending(only_settled=True)
                self._uploader.send()
                if time.monotonic() >= report_at:
                    has_hits = self.xla_activity.usage.has_news and self._xla_hits_known(default=False)
                    self._report_usage(xla_hits_known=True, include_xla=has_hits)
                    report_at = time.monotonic() + _REPORT_SECONDS

    def _keep_house(self) -> None:
        """Upload what earlier jobs have left, and remove what none has used for a while."""
        with suppress(OSError):
            if self.remote.is_up and not self.config.frozen:
                recovery.recover_abandoned_slots(self._directory, self._outbox, self.backlog.notes.append)
                self.backlog.send_all(self.remote.api, self.remote.epoch, self.job.id)
            if self.remote.is_up and not self._directory_error:
                disk_space.remove_unused(self._directory.parent)

    def _xla_hits_known(self, *, default: bool) -> bool:
        workspaces = self._xla.active_workspaces if self._xla else []
        return all(workspace.hits_known for workspace in workspaces) if workspaces else default

    def _report_usage(self, *, xla_hits_known: bool, include_xla: bool) -> None:
        if not self.remote.is_up:
            return
        # A miss during an outage does not show that the entry is missing.
        list_missed = self.config.reachable and not self.config.warm
        if self.results.usage.has_news:
            self._unsent_reports.append(
                self.results.usage.take_report(hits_known=True, list_missed=list_missed)
            )
        if include_xla:
            report = self.xla_activity.usage.take_report(hits_known=xla_hits_known, list_missed=list_missed)
            self._unsent_reports.append(report)

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Not even a bug in tunecache may fail a job.
            self.messages.fail(describe(error), "New results may not be shared.")
