"""The steps that `tunecache run` takes before and after the command."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tunecache import plugins
from tunecache.agent import environment, threads, xla_flags
from tunecache.agent.agent import Agent, Summary
from tunecache.agent.disk_space import NoRoomError
from tunecache.agent.listener import Listener
from tunecache.agent.store import StoreFilter
from tunecache.core.errors import InvalidInputError, TunecacheError
from tunecache.kinds.xla import releases
from tunecache.plugins.frameworks import JAX, OLDEST_JAX, PLUGINS_VARIABLE, PluginSelection
from tunecache.plugins.job_config import JobConfig
from tunecache.runner import detection, locking
from tunecache.runner.advice import Advisor
from tunecache.runner.command_directory import CommandDirectory
from tunecache.runner.summary import RunReport

_BOOTSTRAP = Path(plugins.__file__).with_name("bootstrap")
_JAX_CACHE_VARIABLE = "JAX_ENABLE_COMPILATION_CACHE"


@dataclass(frozen=True, slots=True)
class Outcome:
    """What a job has done, and whether that fails the run."""

    summary: Summary
    failed: bool  # This is true if the job broke a rule of --frozen or --strict.
    stopped_by_plugin: bool  # This is true if a plugin has raised an error in place of tuning.


class RunSession:
    """One command's use of the cache. A failure that leaves the slot usable is a warning, unless strict."""

    def __init__(
        self,
        command: Sequence[str],
        installed: detection.Installed,
        config: JobConfig,
        log: Callable[[str], None],
    ) -> None:
        self._command = command
        self._installed = installed
        self._config = config
        self._agent = Agent(config, None, log)
        self._messages = self._agent.messages
        self._multi_process = environment.is_multi_process(os.environ) or config.snapshot is not None
        # Ranks must also agree on whether JAX's own cache is on, which depends on JAX's release.
        if installed.failure and (config.toolchain is None or self._multi_process):
            with self._warn_on_failure("The command may get another toolchain's entries."):
                raise TunecacheError(f"{installed.failure}, so its JAX is unknown. Raise --timeout.")
        self._user_flags = xla_flags.UserFlags(os.environ)
        self._selection = PluginSelection(os.environ)
        self._toolchain = config.toolchain or (installed.toolchain.tag if installed.toolchain else None)
        self._lacks_jax = bool(installed.plugins) and self._toolchain is None
        self._check_flags()
        self._slot = self._agent.take_slot(self._toolchain)
        # The command inherits the lock, in case this process is killed first.
        os.set_inheritable(self._slot.lock, True)
        self._wanted = StoreFilter(tuple(sorted(set(config.devices))), self._toolchain)
        self._directory = None
        if self._needs_full_directory():
            self._directory = CommandDirectory(self._agent, self._slot, self._wanted)

    def prepare(self) -> dict[str, str]:
        """Start the agent, and return the variables to set for the command."""
        agent, config = self._agent, self._config
        if not config.offline:
            self._contact_server()
        elif self._directory:
            self._directory.fill_offline()
        if config.warm and agent.remote.is_up:
            with self._warn_on_failure("Nothing that the command tunes is stored."):
                if agent.remote.api.is_read_only():
                    raise TunecacheError("--warm needs a token that may write, and this one may only read.")

        # A script may append to XLA_FLAGS without checking that it is set.
        variables = {"XLA_FLAGS": os.environ.get("XLA_FLAGS", "")}
        if self._directory:
            variables |= self._point_xla_to(self._directory)
        if config.frozen or config.writes_lock:
            variables[_JAX_CACHE_VARIABLE] = "false"  # A cached executable would hide its lookups.
        agent.begin_job(
            program=self._command[0],
            toolchain=self._toolchain,
            dump=self._directory.dump if self._directory else None,
            shares_xla_results=self._user_flags.sharing_obstacle is None,
        )
        xla = agent.xla()
        if self._directory:
            xla.add_command_workspace(self._directory.workspace)
        elif JAX in self._installed.plugins:
            threads.start(xla.prepare_first_compile)

        self._advisor = Advisor(agent, self._installed, has_directory=self._directory is not None)
        is_empty = self._directory is not None and not self._directory.workspace.directory.linked
        self._advisor.check_setup(
            self._plugins(), unexpectedly_empty=is_empty and not self._messages.has_failure
        )
        self._listener = Listener(agent)
        agent.start_sharing()
        # This is not limited to the frameworks that were detected, since the command may start any Python.
        python_path = [str(_BOOTSTRAP), *filter(None, [os.environ.get("PYTHONPATH")])]
        variables |= {PLUGINS_VARIABLE: self._plugins().setting, "PYTHONPATH": os.pathsep.join(python_path)}
        return variables | replace(agent.config, address=self._listener.address).to_variables()

    def finish(self, *, command_succeeded: bool) -> Outcome:
        """Share the last of what the command tuned, whether or not it succeeded, and report its usage."""
        agent, config = self._agent, self._config
        self._listener.close()
        summary = agent.finish(retry=True, expects_xla=self._directory is not None and not self._lacks_jax)
        if self._directory:
            self._directory.remove_temporary_paths()
        if agent.remote.is_up and config.snapshot is None:
            with suppress(TunecacheError, OSError):
                self._update_local_copies(has_shared=summary.shared > 0, command_succeeded=command_succeeded)
        self._finish_backlog()
        failed = self._advisor.check_output(summary, command_succeeded=command_succeeded)
        return Outcome(
            summary,
            failed=failed or (config.strict and agent.has_failed) or (config.frozen and summary.tuned > 0),
            stopped_by_plugin=agent.refused_kernels > 0,
        )

    def write_lock(self, path: Path, outcome: Outcome) -> None:
        count = locking.write(path, self._agent, outcome.summary)
        if self._agent.unshared_seconds:
            self._messages.note(f"warning: the tuning that cannot be shared is not in {path}.")
        self._messages.note(f"wrote {count:,} {'entry' if count == 1 else 'entries'} to {path}.")

    def report_end(self, outcome: Outcome, exit_status: int) -> RunReport:
        agent = self._agent
        missed = [
            use.name + (agent.locked.explain_miss(use.key) if agent.locked else "")
            for use in agent.uses().values()
            if use.outcome != "hit"
        ]
        return RunReport(
            summary=outcome.summary,
            program=agent.program,
            unshared_seconds=agent.unshared_seconds,
            forbidden_kernels=missed if self._config.frozen else [],
            frozen_option=self._config.frozen_option,
            exit_status=exit_status,
            job_url=agent.report_end(exit_status),
            failure=self._messages.failure,
        )

    def _needs_full_directory(self) -> bool:
        """Return false if the plugins will see all of the command's tuning, and fetch just what it needs."""
        installed = self._installed
        if not (installed.loads_plugins and installed.plugins) or installed.has_other_xla:
            return True
        if self._toolchain is None and JAX not in installed.plugins:
            return False
        newest = tuple(map(int, releases.RELEASES[0].jax.split(".")))
        is_hooked = JAX in installed.plugins and JAX in self._selection.plugins
        is_known = installed.jax is not None and OLDEST_JAX <= installed.jax <= newest
        # A snapshot that is no longer valid must fail before the command starts.
        is_explicit = bool(self._config.devices) or self._config.snapshot is not None
        return is_explicit or not (is_hooked and is_known)

    def _check_flags(self) -> None:
        config, flags = self._config, self._user_flags
        if config.warm and config.strict and flags.sharing_obstacle and not self._lacks_jax:
            raise InvalidInputError(f"{flags.sharing_obstacle}, so --warm would store nothing. Remove it.")
        for conflict in flags.conflicts(self._installed.jax, frozen=config.frozen):
            if conflict.disables_cache and (config.strict or not flags.allows_our_directory):
                raise InvalidInputError(f"{conflict.message} Remove it.")
            self._messages.note(conflict.message)

    def _contact_server(self) -> None:
        """Learn the epoch, and bring the command's directory up to date if it has one."""
        agent, config = self._agent, self._config
        with self._warn_on_failure("The command runs without the shared results."):
            agent.stores.pin_snapshot()
            self._fetch()
            can_reuse_earlier_results = not config.frozen and config.snapshot is None
            if can_reuse_earlier_results and agent.backlog.send_newest(agent.remote.api, agent.remote.epoch):
                self._fetch()
            return
        agent.remote.mark_down()
        if self._directory:
            self._directory.workspace.directory.reset(None)  # The local entries may be stale.

    def _fetch(self) -> None:
        if self._directory:
            try:
                self._directory.sync()
                return
            except NoRoomError as error:
                if self._config.strict:
                    raise
                self._messages.fail(str(error))
                self._directory.workspace.directory.reset(None)
        self._agent.remote.ping()

    def _point_xla_to(self, directory: CommandDirectory) -> dict[str, str]:
        user = self._user_flags
        if launcher := detection.remote_launcher(self._command):
            self._messages.note(
                f"what {launcher} starts on another machine or in a container may not get the cache. "
                "Put `tunecache run` inside it."
            )
        flags, variables = directory.point_xla_here(user, may_leave_machine=launcher is not None)
        # The JAX plugin needs none of this, and undoes it.
        for_jax = {xla_flags.JAX_XLA_CACHES: xla_flags.jax_xla_caches(user)}
        is_off = self._config.frozen or self._config.writes_lock
        if not is_off and self._must_turn_jax_cache_off(directory):
            for_jax[_JAX_CACHE_VARIABLE] = "false"
        replaced = {name: (os.environ.get(name), value) for name, value in for_jax.items()}
        self._agent.config = replace(self._agent.config, added_xla_flags=flags, replaced_variables=replaced)
        return variables | for_jax | {"XLA_FLAGS": f"{user.text} {flags}".lstrip()}

    def _must_turn_jax_cache_off(self, directory: CommandDirectory) -> bool:
        """Return whether the key of JAX's compilation cache could differ between ranks, which then hang."""
        installed = self._installed
        if not (self._multi_process or self._slot.number):
            return False
        is_temporary = directory.path_in_flags != directory.workspace.directory.path
        if not (is_temporary or xla_flags.directory_enters_jax_key(directory.path_in_flags, installed.jax)):
            return False
        is_hooked = (
            JAX in installed.plugins and JAX in self._selection.plugins and not installed.has_other_xla
        )
        if installed.toolchain and not is_hooked:
            self._messages.note(
                "JAX's persistent compilation cache is off, since its key includes the path of "
                "XLA's autotune directory, which may differ between processes."
            )
        return True

    def _plugins(self) -> PluginSelection:
        if not self._config.offline or self._config.locked is not None:
            return self._selection
        # Only XLA's entries are kept on disk. The other frameworks use their own caches.
        return PluginSelection({PLUGINS_VARIABLE: JAX if JAX in self._selection.plugins else "none"})

    def _update_local_copies(self, *, has_shared: bool, command_succeeded: bool) -> None:
        """Leave the stores as a later --offline run needs them."""
        stores = self._agent.stores
        # This fetches the winners, which may be other writers' results.
        outdated = set(stores.synced) if has_shared and self._agent.xla_activity.usage.tuned else set()
        if command_succeeded and self._toolchain and not (stores.synced or self._agent.installed_plugins):
            outdated.add(self._wanted)  # A Python that imports no framework is a way to fill an image.
        for wanted in outdated:
            with stores.current(wanted):
                pass

    def _finish_backlog(self) -> None:
        backlog = self._agent.backlog
        self._agent.wait_for_housekeeping()
        if backlog.uploaded:
            self._messages.note(
                f"uploaded the waiting results of earlier runs ({backlog.uploaded:,} in all)."
            )
        for note in backlog.notes:
            self._messages.note(note)
        if backlog.failure and not self._messages.has_failure:
            self._messages.note(f"warning: {backlog.failure}")

    @contextmanager
    def _warn_on_failure(self, consequence: str) -> Iterator[None]:
        """Turn a failure of the cache into a warning that ends with `consequence`, unless strict."""
        try:
            yield
        except TunecacheError as error:
            if self._config.strict:
                raise
            self._messages.fail(str(error), consequence)
