"""Tells the user of `run` when a job works outside the cache."""

from tunecache.agent.command import JAX, Command
from tunecache.agent.job import is_multi_process
from tunecache.agent.messages import Messages
from tunecache.agent.parts import Parts
from tunecache.agent.xla.flags import UserFlags
from tunecache.core.errors import InvalidInputError
from tunecache.plugins.protocol.job_config import JobConfig

_NOT_SERVED = "This release of XLA is not served by this tunecache, which may need an upgrade"


def check_command(config: JobConfig, command: Command, flags: UserFlags, messages: Messages) -> None:
    """Raise an error if the command cannot use the cache as it was asked to."""
    # Ranks must also agree on whether JAX's own cache is on, which depends on JAX's release.
    if command.failure and (config.toolchain is None or is_multi_process(config)):
        messages.fail(
            f"{command.failure}, so its JAX is unknown. Raise --timeout.",
            "The command may get another toolchain's entries.",
        )
    if config.warm and config.strict and flags.sharing_obstacle and not command.lacks_jax(config):
        raise InvalidInputError(f"{flags.sharing_obstacle}, so --warm would store nothing. Remove it.")
    for conflict in flags.conflicts(command.jax, frozen=config.frozen):
        if conflict.disables_cache and (config.strict or not flags.allows_our_directory):
            raise InvalidInputError(f"{conflict.message} Remove it.")
        messages.note(conflict.message)


def check_setup(parts: Parts, *, has_empty_directory: bool) -> None:
    job, config, command, note = parts.job, parts.job.config, parts.job.command, parts.messages.note
    if config.warm and parts.remote.is_up:
        with parts.remote.reading("Nothing that the command tunes is stored."):
            is_read_only = parts.remote.api.is_read_only()
        if parts.remote.is_up and is_read_only:
            parts.messages.fail(
                "--warm needs a token that may write, and this one may only read.",
                "Nothing that the command tunes is stored.",
            )
    if has_empty_directory and not (parts.messages.has_failure or command.lacks_jax(config) or config.locked):
        no_entries = f"there are no entries for XLA from namespace {config.namespace}"
        if config.devices:
            note(f"{no_entries} for that --device. `tunecache ls` shows the models that have some.")
        elif config.offline:
            note(f"{no_entries} in the local copy for this server and toolchain.")
        elif config.frozen:
            note(f"{no_entries}.")
    ranks_agree = command.plugin_serves_xla and len(command.frameworks) == 1
    if job.multi_process and config.snapshot is None and config.locked is None and not ranks_agree:
        note(
            "this job has several processes. Unless it uses only JAX, "
            "pass --snapshot JOB_ID to give all the same entries."
        )


def check_output(parts: Parts) -> bool:
    """Report what the job did outside the cache, and return whether that fails the run."""
    config, xla, usage, note = parts.job.config, parts.xla_activity, parts.usage, parts.messages.note
    frozen_misses = usage.refused_kernels + xla.failed_compiles * config.frozen
    failed = frozen_misses > 0
    if failed:
        note(
            f"error: {frozen_misses:,} of the job's compiles or kernels missed the cache, "
            f"which {config.frozen_option} forbids."
        )
    if xla.invalid_files:
        note(
            f"left out {len(xla.invalid_files):,} of the files that XLA wrote, such as "
            f"{min(xla.invalid_files)}, since they cannot be read as valid results."
        )
        failed |= config.check_option is not None
    if problem := why_xla_is_not_served(parts):
        note(f"{'error' if config.strict else 'warning'}: {problem}")
        failed |= config.strict
    if config.warm and config.strict and xla.has_weaker_search:
        note("error: --warm has stored nothing of the compiles with a weaker search.")
        failed = True
    if xla.has_tuned and parts.job.origin.toolchain is None and JAX not in usage.plugins:
        note("found no JAX in the command's environment. If it uses one, name it with --toolchain.")
    return failed


def why_xla_is_not_served(parts: Parts) -> str | None:
    """Describe any sign that XLA does not read or write its directory in a way that the agent knows."""
    job, xla = parts.job, parts.xla_activity
    if xla.unknown_files:
        return f"XLA wrote files of an unknown kind, such as {min(xla.unknown_files)}. {_NOT_SERVED}."
    # A rank's dump normally holds what the other ranks tuned, and XLA cannot write in read-only mode.
    if (
        job.multi_process or not job.shares_xla_results or xla.expects_other_sources
    ) and not job.config.frozen:
        return None
    if xla.from_elsewhere:
        return (
            f"{len(xla.from_elsewhere):,} of the results that XLA used never passed through tunecache's "
            f"directory, and are not shared. {_NOT_SERVED}, or else the script sets "
            "jax_persistent_cache_enable_xla_caches, or gives XLA an autotune directory or file of its own."
        )
    if xla.retuned:
        return (
            f"XLA tuned {len(xla.retuned):,} of the kernels whose results it was given. {_NOT_SERVED}, "
            "or else a flag keeps XLA from reading its directory."
        )
    return None
