"""What `tunecache run` does before and after the command."""

import json
import os
import secrets
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from tunecache.client import harvest, jobs, journal, pull, slots, toolchain, usage, xla_flags
from tunecache.client.connection import Connection
from tunecache.client.files import replacing
from tunecache.client.harvest import Harvest
from tunecache.client.mirror import Mirror
from tunecache.client.outbox import Job, Outbox
from tunecache.core.errors import InvalidInputError, TunecacheError, UnavailableError
from tunecache.core.names import check_name


@dataclass(frozen=True, slots=True)
class Options:
    url: str
    namespace: str
    devices: Sequence[str]
    toolchain: str | None
    labels: Mapping[str, str]
    snapshot: str | None
    timeout: float
    strict: bool
    frozen: bool
    offline: bool
    warm: bool


@dataclass(frozen=True, slots=True)
class Summary:
    reused: int | None
    tuned: int
    to_share: int
    shared: int
    fate: str  # of the last to go up: an outbox's `Fate`, "waiting" or "frozen"


class Run:
    """One command's use of a slot. Trouble that leaves the slot usable is a warning, unless strict."""

    def __init__(self, installed: toolchain.Installed, options: Options, say: Callable[[str], None]) -> None:
        self._options, self._say = options, say
        self._warned = False
        self._server: Connection | None = None
        self._synced = self._reachable = False
        self._user_flags = xla_flags.UserFlags(os.environ)
        for clash in self._user_flags.clashes(installed.jax, frozen=options.frozen):
            if clash.defeats_the_cache and (options.strict or not self._user_flags.allows_our_directory):
                raise InvalidInputError(f"{clash.message} Remove it.")
            say(clash.message)
        self._installed = installed
        self._toolchain = options.toolchain or (installed.toolchain.tag if installed.toolchain else None)
        self._only_plugins = bool(installed.plugins) and self._toolchain is None
        self._multi_process = jobs.is_multi_process(os.environ) or options.snapshot is not None
        state, namespace = slots.state_directory(os.environ), check_name("namespace", options.namespace)
        self._slot = slots.take(state, namespace, self._toolchain)
        self._job_file = self._slot.path / "job.json"
        self._mirror = Mirror(self._slot.path)
        self._outbox = Outbox(state / namespace / "outbox")

    def prepare(self) -> dict[str, str]:
        """Bring the directory up to date, and return the variables to set for the command."""
        options = self._options
        self._collect(self._unfinished_job())
        if not options.offline:
            with self._tolerating("The command runs with an empty cache."):
                self._sync()
                if not options.frozen and self._send_earlier_results() and not options.snapshot:
                    self._sync()
                self._synced = self._reachable = True
            if not self._synced:
                self._mirror.park()
        settings = xla_flags.settings(self._user_flags, self._mirror.directory, frozen=options.frozen)
        settings |= self._jax_cache_settings()
        dump = None
        if self._user_flags.allows_our_dump:
            settings[xla_flags.OUTPUTS_VARIABLE] = str(outputs := self._outputs_directory())
            (dump := outputs / xla_flags.DUMP_NAME).unlink(missing_ok=True)
        labels = jobs.labels(options.labels, os.environ, socket.gethostname())
        self._job = Job(
            secrets.token_hex(16),
            time.time(),
            self._mirror.epoch,
            self._synced,
            self._toolchain,
            labels,
            str(dump) if dump else None,
            self._multi_process,
        )
        # If we are killed, the slot's next run shares the results. It also proves that the disk takes writes.
        with replacing(self._job_file) as file:
            file.write(json.dumps(None if options.frozen else asdict(self._job)).encode())
        settings |= self._plugin_settings()
        self._mirror.seal()
        self._advise()
        return settings

    def finish(self) -> Summary:
        """Share what the command tuned, whether or not it succeeded, and report its usage."""
        of_xla, account = self._collect(self._job, keep=not self._options.frozen)
        of_plugins = account.found
        for warning in account.warnings:
            self._say(f"warning: {warning}")
        waiting = len(of_xla.to_share) + len(of_plugins.to_share)
        fate = self._share() if waiting else "shared"
        if used_plugins := of_plugins.reused or of_plugins.tuned:
            self._report(of_plugins, f"{self._job.id}-plugins")
        if (used_plugins or self._only_plugins) and of_xla.reused is None and not of_xla.tuned:
            of_xla.reused = []  # There is no sign that XLA ran.
        else:
            self._report(of_xla, self._job.id)
        if account.failure:
            with self._tolerating("Kernels were tuned without the cache."):
                raise TunecacheError(account.failure)
        to_share = len(of_xla.to_share) + len(of_plugins.tuned)
        return Summary(
            None if of_xla.reused is None else len(of_xla.reused) + len(of_plugins.reused or ()),
            len(of_xla.tuned) + len(of_plugins.tuned),
            to_share,
            to_share - waiting * (fate != "shared"),
            fate,
        )

    def _share(self) -> str:
        """Send this job's results, and return their fate."""
        options = self._options
        fate = "frozen" if options.frozen else "waiting"
        if not (options.frozen or options.offline):
            self._reachable = True
            with self._tolerating("New results go up on a later run."):
                fate = self._outbox.send(self._connection(), self._job.id)
        if fate == "shared" and not options.snapshot:
            with suppress(TunecacheError):
                self._sync()  # brings the winners, which may be other writers'
        return fate

    def _report(self, found: Harvest, id: str) -> None:
        try:
            if self._reachable:
                usage.report(
                    self._connection(),
                    found,
                    id=id,
                    started_at=self._job.started_at,
                    labels=self._job.labels,
                    warm=self._options.warm,
                    saw_the_cache=self._synced,
                )
        except TunecacheError:
            self._reachable = False

    def _connection(self) -> Connection:
        options = self._options
        self._server = self._server or Connection(
            options.url, namespace=options.namespace, timeout=options.timeout
        )
        return self._server

    def _sync(self) -> None:
        if self._options.snapshot is not None:
            pull.pin(self._connection(), self._options.snapshot)
        question = {"device": sorted(set(self._options.devices)), "toolchain": self._toolchain}
        self._mirror.sync(self._connection(), question, self._options.snapshot)

    @contextmanager
    def _tolerating(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except TunecacheError as error:
            if self._options.strict:
                raise
            self._reachable &= not isinstance(error, UnavailableError)
            self._warn(f"{error} {consequence}")

    def _warn(self, message: str) -> None:
        if not self._warned:
            self._say(f"warning: {message}")
        self._warned = True

    def _send_earlier_results(self) -> bool:
        """Whether any went up. A server that takes no writes may still serve this run."""
        fates = []
        try:
            for job_id in self._outbox.waiting():
                fates.append(self._outbox.send(self._connection(), job_id))
        except TunecacheError as error:
            self._warn(f"{error} Results of earlier runs have not gone up.")
        if "outdated" in fates:
            self._say(
                "dropped results of an earlier run, since entries may have been invalidated after it began."
            )
        return "shared" in fates

    def _unfinished_job(self) -> Job | None:
        try:
            return Job(**json.loads(self._job_file.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return None

    def _collect(self, job: Job | None, *, keep: bool = True) -> tuple[Harvest, journal.Account]:
        """Move what `job` tuned to the outbox, and leave only pulled files in the directory.

        Returns what XLA did, and what the plugins did.
        """
        written, found, account = self._mirror.survey(), Harvest(), journal.Account()
        if job:
            dump = Path(job.dump) if job.dump else None
            found = harvest.gather(
                self._mirror.directory, written, self._mirror.intact, dump, multi_process=job.multi_process
            )
            account = journal.read(self._journal(job))
            if keep and (results := found.to_share + account.found.to_share):
                self._outbox.add(job, results)
            if dump:
                dump.unlink(missing_ok=True)
        for each in self._slot.path.glob("*.journal"):
            each.unlink()
        self._job_file.unlink(missing_ok=True)
        self._mirror.tidy(written)
        return found, account

    def _outputs_directory(self) -> Path:
        """Bazel sets the variable for its own use, so we keep to its directory unless another run has it."""
        if (given := os.environ.get(xla_flags.OUTPUTS_VARIABLE)) and os.access(given, os.W_OK):
            with suppress(OSError):
                if slots.try_lock(Path(given), os.O_RDONLY | os.O_DIRECTORY) is not None:
                    return Path(given).absolute()
        (private := self._slot.path / "outputs").mkdir(exist_ok=True)
        return private

    def _jax_cache_settings(self) -> dict[str, str]:
        """A cached executable hides a miss from --frozen. And if only some ranks have one, the rest hang."""
        off = {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        if self._options.frozen:
            return off
        if (self._multi_process or self._slot.number) and xla_flags.directory_enters_jax_key(
            self._mirror.directory, self._installed.jax
        ):
            if not self._only_plugins:
                self._say(
                    "JAX's persistent compilation cache is off, since its key may differ between slots."
                )
            return off
        return {}

    def _plugin_settings(self) -> dict[str, str]:
        options, job = self._options, self._job
        if options.offline:
            return {journal.PLUGINS_VARIABLE: "none"}
        briefing = journal.Briefing(
            url=options.url,
            namespace=options.namespace,
            timeout=options.timeout,
            labels=job.labels,
            journal=str(self._journal(job)),
            reachable=self._synced,
            epoch=job.epoch,
            snapshot=options.snapshot,
            frozen=options.frozen,
            warm=options.warm,
        )
        return journal.begin(briefing, os.environ)

    def _journal(self, job: Job) -> Path:
        return self._slot.path / f"{job.id}.journal"

    def _advise(self) -> None:
        options, installed = self._options, self._installed
        plugins_off = options.offline or os.environ.get(journal.PLUGINS_VARIABLE) == "none"
        if installed.complaint and not plugins_off:
            self._say(installed.complaint)
        if options.frozen and installed.plugins and (plugins_off or installed.complaint):
            self._say("warning: the plugins are off, so --frozen checks only XLA's kernels.")
        if not (self._mirror.intact or self._warned or self._only_plugins):
            nothing = f"there are no entries for XLA from namespace {options.namespace}"
            if options.devices:
                self._say(f"{nothing} for that --device, which must be named as `tunecache ls` shows it.")
            elif options.frozen:
                self._say(f"{nothing}.")
        if self._toolchain is None and not self._only_plugins:
            self._say("found no JAX in the command's environment. If it uses one, name it with --toolchain.")
        if self._multi_process and self._options.snapshot is None:
            self._say("this job has several processes. Pass --snapshot JOB_ID to give all the same entries.")
