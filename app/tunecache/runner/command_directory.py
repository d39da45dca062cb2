"""The full cache directory that XLA_FLAGS names, for the programs of a command that have no plugin."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from tunecache.agent import disk_space, recovery, slots, xla_flags
from tunecache.agent.agent import Agent
from tunecache.agent.slots import Slot
from tunecache.agent.store import FILES_FOLDER, StoreFilter
from tunecache.agent.workspace import Workspace
from tunecache.agent.xla_flags import DUMP_NAME, OUTPUTS_VARIABLE, UserFlags


class CommandDirectory:
    """The directory and the dump of a command, and the flags that lead XLA to them."""

    def __init__(self, agent: Agent, slot: Slot, wanted: StoreFilter) -> None:
        self._agent = agent
        self._slot = slot
        self._wanted = wanted
        self.workspace = Workspace(slot.path / FILES_FOLDER, agent.xla_activity)
        self.path_in_flags = self.workspace.directory.path
        self.dump: Path | None = None
        self._temporary_paths: list[Path] = []

    def sync(self) -> None:
        with self._agent.stores.current(self._wanted) as store:
            self.workspace.directory.reset(store)

    def fill_offline(self) -> None:
        # A store with a kind was filled by the JAX plugin, and may lack what another program needs.
        for is_suitable in (lambda store: "kind" not in store.filter, lambda store: True):
            with self._agent.stores.offline([self._slot.path.parent], is_suitable) as store:
                if store:
                    self.workspace.directory.reset(store)
                    self._agent.remote.epoch = store.epoch
                    return
        self.workspace.directory.reset(None)

    def point_xla_here(self, user: UserFlags, *, may_leave_machine: bool) -> tuple[str, dict[str, str]]:
        """Return the flags to append to XLA_FLAGS, and the variables that they need."""
        variables = {}
        dump_flag = None
        has_room = disk_space.has_room_for_xla(self._slot.path)
        if not has_room:
            self._agent.messages.warn(
                f"the disk of {self._slot.path} is full, so XLA's new results are not shared."
            )
        if may_leave_machine:
            # XLA fails a compile if it cannot write. On any machine, it can create these paths itself.
            self.path_in_flags = Path("/tmp", f"tunecache-{secrets.token_hex(16)}")
            self.path_in_flags.symlink_to(self.workspace.directory.path)
            self._temporary_paths.append(self.path_in_flags)
        if not (user.allows_our_dump and has_room):
            self.dump = user.own_dump(os.environ)
        elif may_leave_machine:
            self.dump = Path("/tmp", f"{secrets.token_hex(16)}-{DUMP_NAME}")
            self.dump.touch(0o600, exist_ok=False)
            dump_flag = str(self.dump)
        else:
            outputs = self._outputs_directory()
            self.dump = outputs / DUMP_NAME
            self.dump.unlink(missing_ok=True)
            dump_flag = f"{OUTPUTS_VARIABLE}/{DUMP_NAME}"
            variables[OUTPUTS_VARIABLE] = str(outputs)
        if self.dump and dump_flag:
            self._temporary_paths.append(self.dump)
        self.workspace.watch_dump(self.dump)
        frozen = self._agent.config.frozen
        flags = xla_flags.added_flags(
            user, self.path_in_flags, dump_flag, read_only=frozen or not has_room, fail_on_miss=frozen
        )
        return flags, variables

    def remove_temporary_paths(self) -> None:
        for path in self._temporary_paths:
            path.unlink(missing_ok=True)

    def _outputs_directory(self) -> Path:
        """Return the directory for XLA's dump.

        Bazel sets the variable for its own use, so its directory is kept unless another run has locked it.
        """
        if (configured := os.environ.get(OUTPUTS_VARIABLE)) and os.access(configured, os.W_OK):
            with suppress(OSError):
                if slots.try_lock(Path(configured), os.O_RDONLY | os.O_DIRECTORY) is not None:
                    return Path(configured).absolute()
        private = self._slot.path / recovery.OUTPUTS_FOLDER
        private.mkdir(exist_ok=True)
        return private
