"""Tells the user when a job works outside the cache, or when --frozen cannot see what it did."""

from tunecache.agent.agent import Agent, Summary
from tunecache.plugins.frameworks import JAX, PluginSelection
from tunecache.runner.detection import Installed

_NO_EVIDENCE_FROM_XLA = (
    "warning: {option} has no evidence that XLA consulted the cache, since XLA wrote no dump. "
    "The command may have compiled nothing on a GPU, or replaced XLA_FLAGS instead of adding to it."
)
_NO_EVIDENCE_FROM_PLUGINS = (
    "warning: {option} has no evidence that the command consulted the cache, "
    "since neither XLA nor a plugin reported a lookup."
)


class Advisor:
    """Checks one job's setup before the command runs, and its output afterwards."""

    def __init__(self, agent: Agent, installed: Installed, *, has_directory: bool) -> None:
        self._agent = agent
        self._config = agent.config
        self._installed = installed
        self._has_directory = has_directory
        self._log = agent.messages.note
        self._lacks_jax = bool(installed.plugins) and agent.job.toolchain is None

    def check_setup(self, selection: PluginSelection, *, unexpectedly_empty: bool) -> None:
        """`unexpectedly_empty` means that XLA's directory is empty, and no warning has said why."""
        config, installed, job = self._config, self._installed, self._agent.job
        self._check_plugins(selection)
        if unexpectedly_empty and not self._lacks_jax and config.locked is None:
            no_entries = f"there are no entries for XLA from namespace {config.namespace}"
            if config.devices:
                self._log(f"{no_entries} for that --device. `tunecache ls` shows the models that have some.")
            elif config.offline:
                self._log(f"{no_entries} in the local copy for this server and toolchain.")
            elif config.frozen:
                self._log(f"{no_entries}.")
        ranks_agree = installed.plugins == (JAX,) and JAX in selection.plugins and not installed.has_other_xla
        if job.multi_process and config.snapshot is None and config.locked is None and not ranks_agree:
            self._log(
                "this job has several processes. Unless it uses only JAX, "
                "pass --snapshot JOB_ID to give all the same entries."
            )

    def _check_plugins(self, selection: PluginSelection) -> None:
        # Without its plugin, JAX is checked through XLA_FLAGS.
        installed = [plugin for plugin in self._installed.plugins if plugin != JAX]
        off = [plugin for plugin in installed if plugin not in selection.plugins]
        if self._config.writes_lock and off:
            self._log(f"warning: these plugins are off, so their kernels are not locked: {', '.join(off)}.")
        if not (self._config.frozen and off):
            return
        option = self._config.frozen_option
        if off == installed:
            self._log(f"warning: the plugins are off, so {option} checks only XLA's kernels.")
        else:
            self._log(
                f"warning: these plugins are off, so {option} does not check their kernels: {', '.join(off)}."
            )

    def check_output(self, summary: Summary, *, command_succeeded: bool) -> bool:
        """Report what the job did outside the cache, and return whether that fails the run."""
        agent, config = self._agent, self._config
        xla = agent.xla_activity
        failed = agent.frozen_misses > 0
        if failed:
            self._log(
                f"error: {agent.frozen_misses:,} of the job's compiles or kernels missed the cache, "
                f"which {config.frozen_option} forbids."
            )
        if xla.invalid_files:
            self._log(
                f"left out {len(xla.invalid_files):,} of the files that XLA wrote, such as "
                f"{min(xla.invalid_files)}, since they cannot be read as valid results."
            )
            failed |= config.frozen
        # A rank's dump normally holds what the other ranks tuned, and XLA cannot write in read-only mode.
        is_expected = agent.job.multi_process or not agent.job.shares_xla_results or xla.expects_other_sources
        if xla.from_elsewhere and (config.frozen or not is_expected):
            is_error = config.frozen or (config.warm and config.strict)
            self._log(
                f"{'error' if is_error else 'warning'}: {len(xla.from_elsewhere):,} of the results that XLA "
                "used never passed through tunecache's directory, and are not shared. Check whether the "
                "script sets jax_persistent_cache_enable_xla_caches, or gives XLA an autotune directory or "
                "file of its own."
            )
            failed |= is_error
        if config.warm and config.strict and xla.has_weaker_search:
            self._log("error: --warm has stored nothing of the compiles with a weaker search.")
            failed = True
        if xla.usage.tuned and agent.job.toolchain is None and JAX not in agent.installed_plugins:
            self._log("found no JAX in the command's environment. If it uses one, name it with --toolchain.")
        if config.frozen and command_succeeded and not (failed or agent.xla().active_workspaces):
            self._check_evidence(summary)
        return failed

    def _check_evidence(self, summary: Summary) -> None:
        """Warn about a job in which XLA has left no trace."""
        expects_dump = self._has_directory and not self._lacks_jax
        option = self._config.frozen_option
        if not (summary.reused or summary.tuned):
            self._log(
                (_NO_EVIDENCE_FROM_XLA if expects_dump else _NO_EVIDENCE_FROM_PLUGINS).format(option=option)
            )
        elif expects_dump and self._agent.job.toolchain is not None:
            self._log(_NO_EVIDENCE_FROM_XLA.format(option=option))
