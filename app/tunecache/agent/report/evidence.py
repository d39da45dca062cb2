"""Keeps a strict run from passing when the job has tuned, or may have tuned, out of the agent's sight."""

import threading

from tunecache.agent.command import JAX
from tunecache.agent.parts import Parts
from tunecache.agent.xla.command_directory import CommandDirectory

_HOW_PLUGINS_ARE_LOST = (
    "A Python loses them through -I, -E or -S, a changed environment, another sitecustomize that comes "
    "first on PYTHONPATH, or a sandbox that hides /var/tmp. Put `tunecache run` directly in front of it."
)


def watch(parts: Parts, directory: CommandDirectory | None, ending: threading.Event) -> None:
    """Warn as soon as a framework runs without the plugins, once for each."""
    named = {JAX} if directory else set()  # Without its plugin, JAX is served through XLA_FLAGS.
    for package, process in parts.descendants.watch(ending):
        if package not in named:
            named.add(package)
            parts.messages.note(
                f"warning: {process} has loaded {package} without this run's plugins, so it does not use "
                f"the cache. {_HOW_PLUGINS_ARE_LOST}"
            )


def check(parts: Parts, directory: CommandDirectory | None, *, command_succeeded: bool) -> bool:
    """Report what the agent could not see, and return whether that fails the run."""
    config, note = parts.job.config, parts.messages.note
    if config.strict and (unseen := _ran_without_plugin(parts, directory)):
        note(
            f"error: these frameworks ran without their plugins, which {config.check_option or '--strict'} "
            f"forbids: {', '.join(sorted(unseen))}."
        )
        if config.offline and not config.locked:
            note("--offline turns off every plugin but JAX's. To check without a server, use --locked.")
        return True
    has_lookups = parts.usage.uses() or parts.xla_activity.used_workspaces
    if has_lookups or not (config.check_option and command_succeeded):
        return False
    no_evidence = f"{config.check_option} has no evidence that the command consulted the cache"
    if doubt := _why_tuning_may_be_hidden(parts):
        note(f"error: {no_evidence}, and {doubt}.")
    elif config.write_lock is None and not any(parts.artifact_usage.counts().values()):
        note(f"warning: {no_evidence}, since neither XLA nor a plugin reported a lookup.")
    return doubt is not None


def _ran_without_plugin(parts: Parts, directory: CommandDirectory | None) -> set[str]:
    is_check = parts.job.config.check_option is not None
    frameworks = parts.descendants.without_plugins() | parts.usage.failed_plugins
    if is_check:  # Otherwise, turning a plugin off is the user's choice.
        frameworks |= parts.usage.turned_off_plugins
    # A checking run needs proof that XLA_FLAGS has reached XLA, since a script may overwrite it.
    if directory and (not is_check or directory.workspace.folder in parts.xla_activity.used_workspaces):
        frameworks.discard(JAX)
    return frameworks


def _why_tuning_may_be_hidden(parts: Parts) -> str | None:
    """Return None if a job without a single lookup is known to have had nothing to look up."""
    if parts.usage.unshared_seconds:
        return "all of its tuning has bypassed the cache"
    if launcher := parts.job.command.launcher:
        return f"it cannot see what {launcher} starts. Put `tunecache run` inside it"
    if parts.descendants.are_any_left_unseen():
        return "the command has ended before a process that it started"
    if parts.descendants.has_blind_spot and not parts.usage.plugins:
        return "it cannot see all of the command's processes"
    return None
