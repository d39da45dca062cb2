"""Builds an agent's parts, starts its threads, and finishes the job."""

import fcntl
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from tunecache.agent import calls, descendants, housekeeping, threads
from tunecache.agent.artifacts.service import Artifacts
from tunecache.agent.command import JAX, Command
from tunecache.agent.job import Job, with_settings
from tunecache.agent.listener import Listener
from tunecache.agent.local.feeds import Feeds, offline_server
from tunecache.agent.local.state import LocalState
from tunecache.agent.messages import Messages, describe
from tunecache.agent.parts import Parts
from tunecache.agent.remote import Remote
from tunecache.agent.report import advice, evidence, outcome
from tunecache.agent.report.outcome import Outcome
from tunecache.agent.report.sender import Sender
from tunecache.agent.results import PluginResults
from tunecache.agent.xla import command_directory, recovery
from tunecache.agent.xla.command_directory import CommandDirectory
from tunecache.agent.xla.compiles import Compiles
from tunecache.agent.xla.flags import UserFlags
from tunecache.client.mirror.feed import Entry
from tunecache.core.errors import CACHE_FAILURE, TunecacheError
from tunecache.plugins.protocol.job_config import JobConfig
from tunecache.plugins.protocol.own_socket import FIRST_DESCRIPTOR
from tunecache.plugins.protocol.xla_options import JAX_CACHE_OFF, JAX_CACHE_VARIABLE

_TICK_SECONDS = 0.5


class Agent:
    """One job's use of the cache. `tunecache run` hosts it, or else `python -m tunecache.agent` does.

    A failure that leaves the cache usable is a warning. Under --strict, it is raised at the start.
    """

    def __init__(
        self, config: JobConfig, command: Command, token: str | None, log: Callable[[str], None]
    ) -> None:
        """Contact the server, which fixes the epoch in which the job began."""
        config = with_settings(config)
        messages = Messages(log, strict=config.strict)
        # The JAX plugin reports the flags of a process that is already running.
        flags = UserFlags({} if command.is_running else os.environ)
        advice.check_command(config, command, flags, messages)
        self._locked = None
        if config.locked or config.write_lock:
            from tunecache.agent.report import locks  # It loads protobuf, which a plain run does not need.

            if config.write_lock:
                locks.check_target(Path(config.write_lock))
            self._locked = locks.load(config.locked) if config.locked else None

        local = LocalState(str(config.namespace), config.timeout, messages.warn)
        remote = Remote(config, token, messages)
        if config.offline and config.url is None:
            remote.server = offline_server(local.database, remote.server)
        remote.epoch = local.last_epoch(remote.server)
        feeds = Feeds(config, local, remote, self._locked.entries if self._locked else None)
        has_directory = _can_have_directory(config, command, local, messages)
        entries = _contact_server(config, command, remote, feeds, has_directory=has_directory)
        local.set_last_epoch(remote.server, remote.epoch)

        self._parts = parts = Parts.around(
            Job.begin(config, command, flags, remote), messages, local, remote, feeds
        )
        self._results = PluginResults(parts)
        self._compiles = Compiles(parts)
        self._artifacts = Artifacts(parts, self._results.is_pending)
        self._sender = Sender(parts)
        recovery.recover(local, config.timeout, messages.note)
        self._directory = CommandDirectory(parts, flags) if has_directory else None
        if self._directory:
            self._compiles.add_command_workspace(self._directory.workspace, entries)
        if not command.is_running:
            is_empty = bool(self._directory and not self._directory.workspace.given)
            advice.check_setup(parts, has_empty_directory=is_empty)
        self._wake = threading.Event()
        self._ending = threading.Event()
        self._listener = Listener(
            partial(calls.Process, parts, self._results, self._compiles, self._artifacts, self._wake), parts
        )
        self._housekeeper: threading.Thread | None = None

    def prepare(self) -> dict[str, str]:
        """Start to serve, and return the variables to set for the command."""
        parts, directory = self._parts, self._directory
        config, command = parts.job.config, parts.job.command
        variables: dict[str, str] = {}
        if directory:
            variables |= directory.variables
            replaced = {
                name: (os.environ.get(name), value) for name, value in directory.jax_variables.items()
            }
            config = replace(config, added_xla_flags=directory.added_flags, replaced_variables=replaced)
        elif JAX in command.frameworks and config.snapshot is None and config.locked is None:
            threads.start(self._compiles.prepare_first_compile)
        if config.check_option:  # Without the plugin, a cached executable would hide its lookups.
            variables[JAX_CACHE_VARIABLE] = JAX_CACHE_OFF
            jax_cache = {JAX_CACHE_VARIABLE: (os.environ.get(JAX_CACHE_VARIABLE), JAX_CACHE_OFF)}
            config = replace(config, replaced_variables={**config.replaced_variables, **jax_cache})
        if parts.local.folder and not command.is_running:
            # The command inherits this copy of the lock, in case this process is killed first.
            fcntl.fcntl(parts.local.folder.lock, fcntl.F_DUPFD, FIRST_DESCRIPTOR)

        parts.messages.has_command_started = True
        threads.start(partial(self._repeat, self._share, self._wake))
        if config.strict:
            descendants.adopt_orphans()
        if not command.is_running:
            threads.start(self._watch_descendants)
        if not config.offline:
            # A download or a large upload must not let the claims lapse.
            threads.start(partial(self._repeat, self._results.claims.renew_leases, threading.Event()))
            self._housekeeper = threads.start(self._keep_house)
            self._sender.start()
        return variables | replace(config, address=self._listener.address).to_variables()

    def finish(self, status: int | None) -> Outcome:
        """Share the last results, and report the job. `status` is the command's, if there is one."""
        parts, config, messages = self._parts, self._parts.job.config, self._parts.messages
        if not parts.local.progress.wait_for(threads.start(partial(self._wind_up, succeeded=status == 0))):
            messages.fail("the agent has stopped making progress.", "New results may not have been shared.")
        if self._housekeeper:
            self._housekeeper.join(config.timeout)
        if uploaded := parts.uploader.earlier_uploaded:
            messages.note(f"uploaded the waiting results of earlier runs ({uploaded:,} in all).")
        messages.finish()

        uses = parts.usage.uses()
        expects_dump = self._directory is not None and not parts.job.command.lacks_jax(config)
        xla = parts.xla_activity
        xla.has_left_no_trace = expects_dump and not (uses or xla.used_workspaces)
        counts = outcome.counts(parts, uses) | {"ranks_with_unknown_hits": int(not xla.are_hits_known)}
        if status is None:
            self._warn_host(has_tuned=counts["tuned"] > 0)
        else:
            status = self._judge(status, tuned=counts["tuned"], shared=counts["shared"])
        missed = [use for use in uses if config.frozen and use.outcome != "hit"]
        job_url = self._sender.finish(None if status is None else outcome.exit_status(status))
        parts.local.close()
        return Outcome(
            status=status or 0,
            program=parts.job.command.name,
            counts=counts,
            why_not_shared=outcome.why_not_shared(parts),
            unshared_seconds=parts.usage.unshared_seconds,
            forbidden_kernels=[
                use.name + (self._locked.explain_miss(use.key) if self._locked else "") for use in missed
            ],
            frozen_option=config.frozen_option,
            job_url=job_url,
            failure=messages.failure,
        )

    def _repeat(self, work: Callable[[], None], wake: threading.Event) -> None:
        while True:
            wake.wait(_TICK_SECONDS)
            wake.clear()
            if self._ending.is_set():
                return
            with self._reporting_errors():
                work()

    def _share(self) -> None:
        # The job's end does not wait for this, which may take a whole timeout.
        self._parts.remote.reconnect_if_due()
        self._compiles.collect()
        self._results.queue_pending(only_settled=True)
        if not self._ending.is_set():
            self._parts.uploader.send()

    def _watch_descendants(self) -> None:
        with self._reporting_errors():
            evidence.watch(self._parts, self._directory, self._ending)

    def _keep_house(self) -> None:
        with self._reporting_errors():
            housekeeping.keep_house(self._parts, self._ending)

    def _wind_up(self, *, succeeded: bool) -> None:
        parts = self._parts
        job, uploader = parts.job, parts.uploader
        self._ending.set()
        parts.feeds.interrupted.set()
        self._listener.close()
        with self._reporting_errors():
            self._compiles.finish()
        with self._reporting_errors():
            self._results.queue_pending(only_settled=False)
            # The machine of a `run` may be about to vanish, so a server that is down gets one more chance.
            uploader.send(retry=not job.command.is_running)
            if not uploader.has_unsaved_results:
                self._compiles.close_records()
            if self._directory:
                self._directory.remove_temporary_paths()
        with self._reporting_errors():
            self._artifacts.finish()
        parts.feeds.interrupted.clear()
        if parts.remote.is_up and job.config.snapshot is None and not job.command.is_running:
            with suppress(TunecacheError, OSError):
                self._update_local_copies(succeeded=succeeded)
        parts.local.set_last_epoch(parts.remote.server, parts.remote.epoch)

    def _update_local_copies(self, *, succeeded: bool) -> None:
        """Leave the feeds as a later --offline run needs them."""
        parts, job = self._parts, self._parts.job
        followed = {wanted for wanted in parts.feeds.followed if wanted.is_for_xla}
        # This fetches the winners, which may be other writers' results.
        outdated = followed if parts.xla_activity.has_tuned and parts.uploader.has_shared else set()
        if (
            succeeded
            and job.origin.toolchain
            and not (followed or parts.usage.plugins or parts.local.obstacle)
        ):
            # A Python that imports no framework is a way to fill an image.
            outdated.add(command_directory.filter_of(job.config, job.command))
        for wanted in outdated:
            parts.feeds.follow(wanted)

    def _judge(self, status: int, *, tuned: float, shared: float) -> int:
        """Apply the rules of --frozen, --strict and --write-lock, and return the status of the run."""
        parts, config = self._parts, self._parts.job.config
        failed = advice.check_output(parts)
        failed |= evidence.check(parts, self._directory, command_succeeded=status == 0 and not failed)
        failed |= config.strict and (parts.messages.has_failure or parts.uploader.has_problem)
        failed |= config.frozen and tuned > 0
        failed |= config.warm and config.strict and (shared < tuned or parts.artifact_usage.has_lost_upload)
        if (failed and status == 0) or (parts.usage.refused_kernels and status > 0):
            status = CACHE_FAILURE
        if config.write_lock and status != 0:
            parts.messages.note(f"the run has failed, so {config.write_lock} is not written.")
        elif config.write_lock:
            from tunecache.agent.report import locks

            try:
                locks.write(Path(config.write_lock), parts)
            except (TunecacheError, OSError) as error:
                parts.messages.note(f"error: {describe(error)}")
                return CACHE_FAILURE
        return status

    def _warn_host(self, *, has_tuned: bool) -> None:
        """Say what the last lines of `run` would."""
        parts = self._parts
        if parts.job.config.frozen and has_tuned:
            parts.messages.note("a kernel was tuned in spite of --frozen, out of the reach of `run`.")
        if problem := advice.why_xla_is_not_served(parts):
            parts.messages.note(problem)

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Not even a bug in tunecache may fail a job.
            self._parts.messages.fail(describe(error), "New results may not be shared.")


def _can_have_directory(config: JobConfig, command: Command, local: LocalState, messages: Messages) -> bool:
    """Return whether XLA_FLAGS is to name a directory, and report an unusable TUNECACHE_DIR."""
    is_needed = command_directory.is_needed(config, command)
    if local.obstacle is None or command.is_running or (config.offline and local.folder):
        return is_needed
    if is_needed:  # Every run would download the whole namespace.
        messages.fail(describe(local.obstacle), "Only the plugins use the cache.")
    else:
        messages.warn(f"{describe(local.obstacle)} This job keeps nothing for later ones.")
    return False


def _contact_server(
    config: JobConfig, command: Command, remote: Remote, feeds: Feeds, *, has_directory: bool
) -> Mapping[str, Entry] | None:
    """Learn the epoch with as few requests as possible, and return the entries of the command's directory."""
    if has_directory:
        wanted = command_directory.filter_of(config, command)
        return feeds.for_xla(wanted, lambda stored: stored.toolchain == wanted.toolchain)
    if remote.is_up:
        tuning = "Kernels are tuned without the cache."
        with remote.reading(tuning if command.is_running else "The command runs without the shared results."):
            feeds.pin_snapshot()
            remote.ping()
    return None
