"""The steps that `tunecache run` takes before and after the command."""

import os
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tunecache.client.api import ApiClient
from tunecache.client.jobs import environment, event_log, usage
from tunecache.client.jobs.job_usage import JobUsage
from tunecache.client.jobs.plugin_config import CONFIG_VARIABLE, PluginConfig
from tunecache.core.errors import InvalidInputError, TunecacheError, UnavailableError
from tunecache.core.frameworks import PLUGINS_VARIABLE, PluginSelection
from tunecache.core.limits import MIB
from tunecache.core.validation import check_name
from tunecache.runner import (
    collection,
    identity,
    outbox,
    slots,
    toolchain,
    uploads,
    uptime,
    xla_flags,
)
from tunecache.runner.advice import Advisor
from tunecache.runner.backlog import Backlog
from tunecache.runner.collection import JobOutput
from tunecache.runner.mirror import Mirror
from tunecache.runner.options import RunOptions
from tunecache.runner.outbox import Job, Outbox, WaitingBatch

UploadStatus = Literal["shared", "outdated", "read-only", "waiting", "frozen"]


@dataclass(frozen=True, slots=True)
class Summary:
    """The counts that the last line of a run reports."""

    reused: int | None
    tuned: int
    shared: int
    status: UploadStatus  # The status of the results that the plugins had not uploaded themselves.
    failed: bool  # This is true if the job broke a rule of --frozen or --strict.


class RunSession:
    """One command's use of the cache, from taking a slot to uploading the results.

    A failure that leaves the slot usable is a warning, unless the run is strict.
    """

    def __init__(
        self, installed: toolchain.Installed, options: RunOptions, log: Callable[[str], None]
    ) -> None:
        self._options = options
        self._log = log
        self._installed = installed
        self._warned = False
        self._failed = False
        self._api_client: ApiClient | None = None
        self._synced = False
        self._reachable = False
        self._multi_process = environment.is_multi_process(os.environ) or options.snapshot is not None
        # Ranks must also agree on whether JAX's own cache is on, which depends on JAX's release.
        if installed.failure and (options.toolchain is None or self._multi_process):
            with self._warn_on_failure("The command may get another toolchain's entries."):
                raise TunecacheError(f"{installed.failure}, so its JAX is unknown. Raise --timeout.")
        self._user_flags = xla_flags.UserFlags(os.environ)
        self._toolchain = options.toolchain or (installed.toolchain.tag if installed.toolchain else None)
        self._only_plugins = bool(installed.plugins) and self._toolchain is None
        self._check_flags()
        self._directory = slots.namespace_directory(os.environ, check_name("namespace", options.namespace))
        server = identity.server_id(options.url)
        self._token = identity.token_id(os.environ)
        if options.offline:
            group = slots.offline_folder(
                self._directory, self._toolchain, server, url_was_given=options.url_was_given
            )
        else:
            group = slots.online_folder(self._directory, self._toolchain, server)
        self._slot = slots.acquire(group)
        self._mirror = Mirror(self._slot.path)
        self._outbox = Outbox(self._directory)
        self._backlog = Backlog(self._directory, server, self._token)

    def prepare(self) -> dict[str, str]:
        """Bring the directory up to date, and return the variables to set for the command."""
        options = self._options
        collection.recover(self._slot.path, self._mirror, self._outbox, self._log)
        if not options.offline:
            self._fetch_entries()
        if options.warm and self._synced:
            with self._warn_on_failure("Nothing that the command tunes is stored."):
                if self._api().is_read_only():
                    raise TunecacheError("--warm needs a token that may write, and this one may only read.")
        settings = xla_flags.settings(self._user_flags, self._mirror.directory, frozen=options.frozen)
        settings |= self._jax_cache_settings()
        dump = self._user_flags.own_dump(os.environ)
        if self._user_flags.allows_our_dump:
            outputs = collection.outputs_directory(self._slot.path, os.environ)
            settings[xla_flags.OUTPUTS_VARIABLE] = str(outputs)
            dump = outputs / xla_flags.DUMP_NAME
            dump.unlink(missing_ok=True)
        self._dump = dump
        self._earlier_dump_time = _modified_at(dump)
        self._job = self._new_job()
        self._started = time.monotonic()
        collection.record_job(self._slot.path, None if options.frozen else self._job)
        settings |= self._plugin_settings()
        self._mirror.mark_clean()
        self._advisor = Advisor(
            options, self._installed, self._job, self._log, only_plugins=self._only_plugins
        )
        self._advisor.check_setup(
            PluginSelection(settings), unexpectedly_empty=not (self._mirror.intact or self._warned)
        )
        if self._synced and not options.frozen:
            self._backlog.start(self._new_api_client, self._mirror.epoch, self._job.id)
        return settings

    def finish(self, *, command_succeeded: bool) -> Summary:
        """Share what the command tuned, whether or not it succeeded, and report its usage."""
        written = self._mirror.scan()
        # The user's own dump may be left over from an earlier job.
        dump = self._dump if _modified_at(self._dump) != self._earlier_dump_time else None
        output = collection.read_output(self._slot.path, self._mirror, written, self._job, dump)
        self._failed |= self._advisor.check_output(
            output, has_dump=dump is not None, command_succeeded=command_succeeded
        )
        status, uploaded = self._share(output, written)
        xla = output.xla
        plugins = output.plugins.usage
        if used_plugins := plugins.reused or plugins.tuned:
            self._report_usage(plugins, f"{self._job.id}-plugins")
        if (used_plugins or self._only_plugins) and xla.reused is None and not xla.tuned:
            xla.reused = []  # There is no sign that XLA ran.
        else:
            self._report_usage(xla, self._job.id)
        self._finish_backlog()
        if output.plugins.failure:
            with self._warn_on_failure("Kernels were tuned without the cache."):
                raise TunecacheError(output.plugins.failure)
        tuned = len(xla.tuned) + len(plugins.tuned)
        return Summary(
            reused=None if xla.reused is None else len(xla.reused) + len(plugins.reused or ()),
            tuned=tuned,
            shared=uploaded + len(plugins.tuned) - len(plugins.to_share),
            status=status,
            failed=self._failed or (self._options.frozen and tuned > 0),
        )

    def _check_flags(self) -> None:
        options, flags = self._options, self._user_flags
        if options.warm and options.strict and flags.sharing_obstacle and not self._only_plugins:
            raise InvalidInputError(f"{flags.sharing_obstacle}, so --warm would store nothing. Remove it.")
        for conflict in flags.conflicts(self._installed.jax, frozen=options.frozen):
            if conflict.disables_cache and (options.strict or not flags.allows_our_directory):
                raise InvalidInputError(f"{conflict.message} Remove it.")
            self._log(conflict.message)

    def _fetch_entries(self) -> None:
        options = self._options
        with self._warn_on_failure("The command runs with an empty cache."):
            self._sync()
            can_reuse_earlier_results = not options.frozen and options.snapshot is None
            if can_reuse_earlier_results and self._backlog.send_newest(self._api(), self._mirror.epoch):
                self._sync()
            self._synced = self._reachable = True
        if not self._synced:
            self._mirror.stash()

    def _new_job(self) -> Job:
        boot_id, seconds_since_boot = uptime.now()
        return Job(
            id=secrets.token_hex(16),
            started_at=time.time(),
            epoch=self._mirror.epoch,
            epoch_confirmed=self._synced,
            toolchain=self._toolchain,
            labels=environment.labels(self._options.labels, os.environ, socket.gethostname()),
            dump=str(self._dump) if self._dump else None,
            multi_process=self._multi_process,
            server=self._slot.server,
            token=self._token,
            boot_id=boot_id,
            uptime=seconds_since_boot,
            shares_xla_results=self._user_flags.sharing_obstacle is None,
        )

    def _share(self, output: JobOutput, written: list[str]) -> tuple[UploadStatus, int]:
        """Upload the job's results and clear the slot. Return their status, and how many were uploaded."""
        options = self._options
        batch = None if options.frozen else collection.batch_of(output, self._job, self._outbox)
        upload = None
        if batch:
            try:
                batch.save()
            except OSError:
                # The disk is full. Unless the server takes the results now, they must stay in the slot.
                if (upload := self._upload(batch)) is None:
                    raise
            if deleted := self._outbox.trim(keep=batch.path):
                self._log(
                    f"dropped the waiting results of {deleted:,} earlier jobs, "
                    f"since more than {outbox.MAX_BYTES // MIB} MiB were waiting."
                )
        collection.clear(self._slot.path, self._mirror, written, self._job)
        if batch is None:
            return ("frozen" if options.frozen else "shared"), 0
        if (upload := upload or self._upload(batch)) is None:
            return "waiting", 0
        if upload.shared and options.snapshot is None:
            with suppress(TunecacheError, OSError):
                self._sync()  # This fetches the winners, which may be other writers' results.
        return upload.status, upload.shared

    def _upload(self, batch: WaitingBatch) -> uploads.Upload | None:
        """Upload a batch. Return None if it has to wait for a later run."""
        if self._options.offline:
            return None
        self._reachable = True
        with self._warn_on_failure("New results will be uploaded on a later run."):
            upload = uploads.send(self._api(), batch)
            if upload.all_outdated:
                batch.delete()
            if upload.problem:
                self._log(f"{'error' if self._options.strict else 'warning'}: {upload.problem}")
                self._failed |= self._options.strict
            return upload
        return None

    def _finish_backlog(self) -> None:
        self._backlog.wait()
        if self._backlog.uploaded:
            self._log(f"uploaded the waiting results of earlier runs ({self._backlog.uploaded:,} in all).")
        for note in dict.fromkeys(self._backlog.notes):
            self._log(note)
        if self._backlog.failure:
            self._warn_once(self._backlog.failure)

    def _report_usage(self, job_usage: JobUsage, report_id: str) -> None:
        try:
            if self._reachable:
                usage.report(
                    self._api(),
                    job_usage,
                    report_id=report_id,
                    # The wall clock may have been corrected while the job ran.
                    started_at=time.time() - (time.monotonic() - self._started),
                    labels=self._job.labels,
                    warm=self._options.warm,
                    cache_was_available=self._synced,
                )
        except TunecacheError:
            self._reachable = False

    def _new_api_client(self) -> ApiClient:
        options = self._options
        return ApiClient(options.url, namespace=options.namespace, timeout=options.timeout)

    def _api(self) -> ApiClient:
        self._api_client = self._api_client or self._new_api_client()
        return self._api_client

    def _sync(self) -> None:
        if self._options.snapshot is not None:
            self._api().pin_snapshot(self._options.snapshot)
        filters = {"device": sorted(set(self._options.devices)), "toolchain": self._toolchain}
        self._mirror.sync(self._api(), filters, self._options.snapshot)

    @contextmanager
    def _warn_on_failure(self, consequence: str) -> Iterator[None]:
        """Turn a failure of the cache into a warning that ends with `consequence`, unless strict."""
        try:
            yield
        except TunecacheError as error:
            if self._options.strict:
                raise
            if isinstance(error, UnavailableError):
                self._reachable = False
            self._warn_once(f"{error} {consequence}")

    def _warn_once(self, message: str) -> None:
        if not self._warned:
            self._log(f"warning: {message}")
        self._warned = True

    def _jax_cache_settings(self) -> dict[str, str]:
        """Return the variable that turns JAX's compilation cache off, if that is necessary.

        A cached executable hides a miss from --frozen. And if only some ranks have one, the others hang.
        """
        off = {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        if self._options.frozen:
            return off
        if (self._multi_process or self._slot.number) and xla_flags.directory_enters_jax_key(
            self._mirror.directory, self._installed.jax
        ):
            if not self._only_plugins:
                self._log(
                    "JAX's persistent compilation cache is off, since its key includes the path of "
                    "XLA's autotune directory, which may differ between processes."
                )
            return off
        return {}

    def _plugin_settings(self) -> dict[str, str]:
        """Return the variables that turn the plugins on, and create their event log."""
        options = self._options
        if options.offline:
            return {PLUGINS_VARIABLE: "none"}
        log_path = collection.event_log_path(self._slot.path, self._job)
        event_log.create(log_path)
        config = PluginConfig(
            url=options.url,
            namespace=options.namespace,
            timeout=options.timeout,
            labels=self._job.labels,
            event_log=str(log_path),
            reachable=self._synced,
            epoch=self._job.epoch,
            snapshot=options.snapshot,
            frozen=options.frozen,
            warm=options.warm,
        )
        # This is not limited to the frameworks that were detected, since the command may start any Python.
        return {PLUGINS_VARIABLE: PluginSelection(os.environ).setting, CONFIG_VARIABLE: config.to_json()}


def _modified_at(path: Path | None) -> int | None:
    try:
        return path.stat().st_mtime_ns if path else None
    except OSError:
        return None
