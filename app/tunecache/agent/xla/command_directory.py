"""The full cache directory that XLA_FLAGS names, for the programs of a command that have no plugin."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from tunecache.agent.command import JAX, Command
from tunecache.agent.local import folders
from tunecache.agent.parts import Parts
from tunecache.agent.xla import flags
from tunecache.agent.xla.flags import DUMP_NAME, OUTPUTS_VARIABLE, UserFlags
from tunecache.agent.xla.workspace import Workspace
from tunecache.client.mirror.feed import Filter
from tunecache.kinds.xla.releases import NEWEST_JAX
from tunecache.plugins.protocol.job_config import JobConfig
from tunecache.plugins.protocol.xla_options import JAX_CACHE_OFF, JAX_CACHE_VARIABLE, OLDEST_JAX


def filter_of(config: JobConfig, command: Command) -> Filter:
    return Filter(tuple(sorted(set(config.devices))), config.toolchain or command.toolchain_tag)


def is_needed(config: JobConfig, command: Command) -> bool:
    """Return false if the plugins will see all of the command's tuning, and fetch just what it needs."""
    if command.is_running:
        return False
    if not (command.loads_plugins and command.frameworks) or command.has_other_xla:
        return True
    if command.lacks_jax(config) and JAX not in command.frameworks:
        return False
    is_known = command.jax is not None and OLDEST_JAX <= command.jax <= NEWEST_JAX
    # A snapshot that is no longer valid must fail before the command starts.
    is_explicit = bool(config.devices) or config.snapshot is not None
    return is_explicit or not (command.plugin_serves_xla and is_known)


class CommandDirectory:
    """The directory and the dump of a command, and the variables that lead XLA to them."""

    def __init__(self, parts: Parts, user: UserFlags) -> None:
        config, launcher = parts.job.config, parts.job.command.launcher
        self._parts = parts
        self._temporary_paths: list[Path] = []
        self.workspace = Workspace(parts, filter_of(config, parts.job.command))
        self.variables: dict[str, str] = {}

        path = self.workspace.directory.path
        if launcher:
            parts.messages.note(
                f"what {launcher} starts on another machine or in a container may not get the cache. "
                "Put `tunecache run` inside it."
            )
            # XLA fails a compile if it cannot write. On any machine, it can create this path itself.
            path = Path("/tmp", f"tunecache-{secrets.token_hex(16)}")
            path.symlink_to(self.workspace.directory.path)
            self._temporary_paths.append(path)
        has_room = folders.has_room_for_xla(self.workspace.folder)
        if not has_room:
            parts.messages.warn(
                f"the disk of {self.workspace.folder} is full, so XLA's new results are not shared."
            )
        dump = None
        if user.allows_our_dump and has_room:
            dump = self._watch_our_dump()
        else:
            self.workspace.watch_dump(user.own_dump(os.environ))
        self.added_flags = flags.added_flags(
            user, path, dump, read_only=config.frozen or not has_room, fail_on_miss=config.frozen
        )

        # The JAX plugin needs none of these, and undoes them.
        self.jax_variables = {flags.JAX_XLA_CACHES: flags.jax_xla_caches(user)}
        if config.check_option is None and self._must_turn_jax_cache_off(path):
            self.jax_variables[JAX_CACHE_VARIABLE] = JAX_CACHE_OFF
        self.variables |= self.jax_variables | {"XLA_FLAGS": f"{user.text} {self.added_flags}".lstrip()}

    def remove_temporary_paths(self) -> None:
        for path in self._temporary_paths:
            path.unlink(missing_ok=True)

    def _watch_our_dump(self) -> str:
        """Return the value of the dump's flag."""
        if self._parts.job.command.launcher:
            dump = Path("/tmp", f"{secrets.token_hex(16)}-{DUMP_NAME}")
            dump.touch(0o600, exist_ok=False)
        else:
            dump = self._outputs_folder() / DUMP_NAME
            dump.unlink(missing_ok=True)
            self.variables[OUTPUTS_VARIABLE] = str(dump.parent)
        self._temporary_paths.append(dump)
        self.workspace.watch_dump(dump)
        return f"{OUTPUTS_VARIABLE}/{DUMP_NAME}" if OUTPUTS_VARIABLE in self.variables else str(dump)

    def _outputs_folder(self) -> Path:
        """Bazel sets the variable for its own use, so its folder is kept unless another run has locked it."""
        if (configured := os.environ.get(OUTPUTS_VARIABLE)) and os.access(configured, os.W_OK):
            with suppress(OSError):
                if folders.try_lock(Path(configured), os.O_RDONLY | os.O_DIRECTORY) is not None:
                    return Path(configured).absolute()
        return self.workspace.own_dump.parent

    def _must_turn_jax_cache_off(self, path: Path) -> bool:
        """Return whether the key of JAX's compilation cache could differ between ranks, which then hang."""
        job = self._parts.job
        if not job.multi_process and self._parts.local.require_folder().is_first:
            return False
        if not (job.command.launcher or flags.directory_enters_jax_key(path, job.command.jax)):
            return False
        if job.command.toolchain and not job.command.plugin_serves_xla:
            self._parts.messages.note(
                "JAX's persistent compilation cache is off, since its key includes the path of "
                "XLA's autotune directory, which may differ between processes."
            )
        return True
