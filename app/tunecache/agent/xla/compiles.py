"""Keeps a job's XLA workspaces: the command's, and one for each process in which the JAX plugin runs."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunecache.agent import environment
from tunecache.agent.local import folders, records
from tunecache.agent.local.feeds import JobEndedError
from tunecache.agent.local.outbox import Origin
from tunecache.agent.parts import Parts
from tunecache.agent.xla.directory import NoRoomError
from tunecache.agent.xla.workspace import Workspace
from tunecache.client.mirror import layouts
from tunecache.client.mirror.feed import Entry, Filter, short_hash
from tunecache.core.entries import GPU_LABEL
from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import Key
from tunecache.plugins.protocol import entry_sets, xla_options

if TYPE_CHECKING:
    from tunecache.agent.xla.request import CompileRequest

# A process fetches the changes before a compile, unless that would take over a twentieth of its time. While
# it is tuning, it always does, since one hit saves far more than many requests cost.
_REFRESH_COST_FACTOR = 20
_TUNING_SECONDS = 10.0
_LONGEST_REFRESH_PAUSE_SECONDS = 10.0


@dataclass(slots=True)
class _Assignment:
    """A workspace, and the process that uses it."""

    workspace: Workspace
    origin: Origin
    request: "CompileRequest | None"  # This is the last one. The command's own workspace has none.
    process: object = None  # This is None once the process has ended, and the next one may take over.
    is_agreed: bool = False
    epoch: str | None = None  # The workspace was last given entries in this epoch.
    compiles: int = 0
    has_overlap: bool = False  # The last compile began before the one before it had ended.
    refreshed_at: float | None = None  # This is None while the workspace has none of the fleet's entries.
    refresh_seconds: float = 0.0
    refresh_pause: float = 0.0
    is_tuning_until: float = 0.0
    results_before_compile: int = 0
    would_show_tuning: bool = False  # This is false if XLA may tune without writing a result.

    @property
    def is_in_use(self) -> bool:
        return self.process is not None or self.request is None


class Compiles:
    """XLA's side of one job."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._config = parts.job.config
        self._activity = parts.xla_activity
        self._shares = parts.job.shares_xla_results and not self._config.frozen
        self._lock = threading.Lock()
        self._assignments: list[_Assignment] = []
        self._prepared: Workspace | None = None  # No process may use this before a refresh.
        self._is_finished = False
        self._unexplained_failures: list[tuple[_Assignment, str | None]] = []  # Each has its module's dump.

    def add_command_workspace(self, workspace: Workspace, entries: Mapping[str, Entry] | None) -> None:
        """Fill and watch the directory that XLA_FLAGS names. It is not updated while the command runs."""
        job = self._parts.job
        assigned = _Assignment(workspace, job.origin, request=None)
        entries = {} if self._must_search(job.wider_search) else self._with_unshared(entries, assigned)
        self._give(assigned, entries, layouts.for_jax(job.command.jax))
        self._hand_over(assigned)
        self._assignments.append(assigned)

    def prepare_first_compile(self) -> None:
        """Check the files that the job will probably use, while it is still importing JAX."""
        parts = self._parts
        toolchain = parts.job.origin.toolchain
        with self._lock, suppress(OSError, NoRoomError):
            feeds = parts.feeds.stored(lambda stored: stored.toolchain == toolchain and bool(stored.devices))
            if feeds and not (self._is_finished or self._assignments):
                workspace = Workspace(parts, feeds[0].filter)
                self._prepared = workspace
                workspace.give(feeds[0].stored_entries(), layouts.for_jax(parts.job.command.jax))

    def begin_compile(
        self, process: object, fields: Mapping[str, Any], *, has_own_directory: bool
    ) -> dict[str, Any]:
        """Update the process's directory, and say what XLA may do in it. An empty plan leaves XLA alone."""
        with self._lock:
            request = self._parse(fields)
            assigned = self._assign(process, request)
            if assigned.refreshed_at is None and has_own_directory and not self._config.frozen:
                return {}  # In an outage, JAX's own directory is better than an empty one.
            return self._plan(assigned, request)

    def export_entries(self, fields: Mapping[str, Any]) -> dict[str, str]:
        """Return the current entries, for all ranks of a multi-process job."""
        with self._lock:
            request = self._parse(fields)
            entries = self._shared_entries(request.wanted)
        if entries is None or self._must_search(request.wider_search):
            return {}
        files = layouts.files(layouts.select(entries.values(), request.layout), request.layout)
        return {"packed": entry_sets.pack(dict(sorted(files.items())))}

    def adopt_entries(self, process: object, fields: Mapping[str, Any], packed: str) -> None:
        """Give a rank a directory that holds exactly the agreed entries, and never changes."""
        with self._lock:
            request = self._parse(fields)
            assigned = self._add(request)
            # If this fails, the rank writes the files itself, since it must have the same as the others.
            assigned.workspace.give(layouts.entries_in(entry_sets.unpack(packed)), request.layout)
            assigned.process, assigned.is_agreed = process, True
            self._hand_over(assigned)

    def begin_agreed_compile(self, process: object, fields: Mapping[str, Any]) -> dict[str, Any]:
        with self._lock:
            request = self._parse(fields)
            assigned = self._find_agreed(process)
            return self._plan(assigned, request) if assigned else {}

    def end_compile(
        self, directory: str | None, *, missed: bool, seconds: float | None, module_dump: str | None
    ) -> None:
        with self._lock:
            self._activity.failed_compiles += missed
            for assigned in self._assignments:
                if str(assigned.workspace.directory.path) != directory:
                    continue
                assigned.compiles -= 1
                if missed:
                    self._unexplained_failures.append((assigned, module_dump))
                elif seconds is not None and assigned.would_show_tuning and not self._is_finished:
                    self._collect(assigned, thorough=False)
                    has_tuned = assigned.workspace.results_written > assigned.results_before_compile
                    self._activity.compile_times.add(seconds, has_tuned=has_tuned)

    def find_choices(
        self, directory: str | None, *, has_dump: bool, module_dump: str | None
    ) -> dict[str, Any]:
        """Describe what a compile that has just ended was built from. Unknown choices are None."""
        from tunecache.agent.xla import choices  # It loads the HLO parser.

        job = self._parts.job
        built_from: dict[str, Any] = {
            "choices": None,
            "can_share": False,
            "epoch": job.origin.epoch,
            "has_no_entries": True,
        }
        with self._lock:
            assigned = next(
                (a for a in self._assignments if str(a.workspace.directory.path) == directory), None
            )
            if self._is_finished or assigned is None or (request := assigned.request) is None:
                return built_from
            # This also queues the compile's results, which must reach the server before its executable.
            self._collect(assigned, thorough=True)
            used, given = assigned.workspace.dumped if has_dump else None, assigned.workspace.given
            # Compiles that overlap overwrite each other's dump.
            is_dump_complete = not (assigned.compiles or assigned.has_overlap)
        built_from["has_no_entries"] = False
        built_in = None
        if used is not None and module_dump and request.version:
            built_in = choices.in_module(Path(module_dump), used, request.version)
        if built_in is None and is_dump_complete:
            built_in = used
        if built_in is not None:
            built_from["choices"] = choices.to_fields(built_in, given)
            built_from["can_share"] = job.shares_xla_results and not request.weaker_search
        return built_from

    def check_choices(
        self, process: object, fields: Mapping[str, Any], built_from: Mapping[str, Any], *, is_rank: bool
    ) -> bool:
        """Return whether an executable may stand in for a compile.

        `built_from` is from `find_choices`. A shared executable has only its choices, which the server has
        checked. Otherwise a choice without an entry may have been invalidated, unless the epoch is the same.
        """
        from tunecache.agent.xla import choices

        with self._lock:
            request = self._parse(fields)
            assigned = self._find_agreed(process) if is_rank else self._assign(process, request)
            if assigned is None:
                return False
            is_outage = not (self._parts.remote.is_up or self._config.offline)
            entries = assigned.workspace.given
            if is_outage and not is_rank and assigned.refreshed_at is None:
                entries = entries | self._last_seen_entries(request.wanted)
        needs_entries = self._config.frozen or self._config.warm
        may_lack_entries = "epoch" not in built_from or (
            built_from["epoch"] == self._parts.remote.epoch and not needs_entries
        )
        if built_from["choices"] is None:
            # Without a plan, XLA has used JAX's own autotune directory, which no invalidation reaches.
            return (
                "epoch" in built_from and may_lack_entries and (is_outage or not built_from["has_no_entries"])
            )
        differs, lacks_entries = choices.compare(choices.from_fields(built_from["choices"]), entries)
        return not differs and (may_lack_entries or not lacks_entries)

    def count_choices(self, fields: Mapping[str, Any], built_in: list[dict[str, Any]]) -> None:
        """Count the choices of an executable that a process has loaded as hits."""
        from tunecache.agent.xla import choices

        with self._lock:
            request = self._parse(fields)
            self._activity.devices[request.device_name] = None
            self._activity.toolchain = self._activity.toolchain or request.wanted.toolchain
        for choice in choices.from_fields(built_in):
            self._parts.usage.add_hit(choice.key, choice)

    def end_process(self, process: object) -> None:
        # Most processes never compile, and need not wait for another's download.
        for assigned in [assigned for assigned in list(self._assignments) if assigned.process is process]:
            with self._lock:
                if not self._is_finished:
                    self._collect(assigned, thorough=True)
                    assigned.process, assigned.compiles = None, 0

    def collect(self) -> None:
        """Queue the results that XLA has written since the last call, unless a download is under way."""
        if self._lock.acquire(blocking=False):
            try:
                if not self._is_finished:
                    self._collect_all(thorough=False)
            finally:
                self._lock.release()

    def finish(self) -> None:
        with self._lock:
            self._is_finished = True
            self._collect_all(thorough=True)

    def close_records(self) -> None:
        """Say that every result is on the server or in the outbox."""
        for assigned in self._assignments:
            records.close(assigned.workspace.folder)

    def _parse(self, fields: Mapping[str, Any]) -> "CompileRequest":
        from tunecache.agent.xla.request import parse  # It loads protobuf, which a plain run does not need.

        if self._is_finished:
            raise JobEndedError
        request = parse(fields, self._config)
        if self._parts.local.database.fact(_too_narrow(request.wanted)):
            return replace(request, wanted=Filter(toolchain=request.wanted.toolchain))
        return request

    def _assign(self, process: object, request: "CompileRequest") -> _Assignment:
        assigned = self._find(process, request) or self._find(None, request) or self._add(request)
        if assigned.process is None or self._is_refresh_due(assigned, request):
            self._refresh(assigned, request)
        assigned.process = process
        return assigned

    def _find_agreed(self, process: object) -> _Assignment | None:
        agreed = [assigned for assigned in self._assignments if assigned.is_agreed]
        return next((assigned for assigned in reversed(agreed) if assigned.process is process), None)

    def _last_seen_entries(self, wanted: Filter) -> dict[str, Entry]:
        for feed in self._parts.feeds.stored(lambda stored: stored == wanted):
            if feed.stored_epoch() == self._parts.remote.epoch:
                return dict(feed.stored_entries())
        return {}

    def _find(self, process: object, request: "CompileRequest") -> _Assignment | None:
        for assigned in self._assignments:
            is_free_to_change = assigned.request and not assigned.is_agreed
            if (
                is_free_to_change
                and assigned.process is process
                and assigned.workspace.wanted == request.wanted
            ):
                return assigned
        return None

    def _add(self, request: "CompileRequest") -> _Assignment:
        workspace, self._prepared = self._prepared, None
        if workspace is None or workspace.wanted != request.wanted:
            workspace = Workspace(self._parts, request.wanted)
        origin = self._parts.job.origin
        labels = environment.with_labels(origin.labels, {GPU_LABEL: request.model})
        self._activity.toolchain = self._activity.toolchain or request.wanted.toolchain
        assigned = _Assignment(
            workspace, replace(origin, toolchain=request.wanted.toolchain, labels=labels), request
        )
        self._assignments.append(assigned)
        return assigned

    def _is_refresh_due(self, assigned: _Assignment, request: "CompileRequest") -> bool:
        last_request = assigned.request or request
        if assigned.refreshed_at is None or last_request.wider_search != request.wider_search:
            return True
        now = time.monotonic()
        # Files should change only between compiles. But threads that always overlap must see a bump too.
        pause = _LONGEST_REFRESH_PAUSE_SECONDS
        if not assigned.compiles:
            pause = 0.0 if now < assigned.is_tuning_until else assigned.refresh_pause
        is_fixed = self._config.offline or self._config.snapshot is not None
        return not is_fixed and now >= assigned.refreshed_at + pause

    def _refresh(self, assigned: _Assignment, request: "CompileRequest") -> None:
        started = time.monotonic()
        shared = self._shared_entries(request.wanted)
        # In an outage, a process keeps what it has, as XLA does in its memory. A new process gets none of it.
        if (
            shared is None
            and assigned.process
            and assigned.refreshed_at
            and not self._parts.remote.is_refused
        ):
            return
        workspace = assigned.workspace
        self._collect(assigned, thorough=False)
        entries = {} if self._must_search(request.wider_search) else self._with_unshared(shared, assigned)
        if not workspace.is_holding(entries, request.layout):
            if workspace.would_withdraw(entries):
                self._collect(assigned, thorough=True)
            self._give(assigned, entries, request.layout)
        self._hand_over(assigned)
        assigned.refreshed_at = None if shared is None else time.monotonic()
        # The faster of two refreshes counts, so that one large download does not delay the next.
        seconds = time.monotonic() - started
        usual_seconds = min(seconds, assigned.refresh_seconds)
        assigned.refresh_seconds = seconds
        assigned.refresh_pause = min(_REFRESH_COST_FACTOR * usual_seconds, _LONGEST_REFRESH_PAUSE_SECONDS)

    def _shared_entries(self, wanted: Filter) -> Mapping[str, Entry] | None:
        from tunecache.agent.xla.request import covers

        toolchains = wanted.toolchain, self._parts.job.origin.toolchain
        entries = self._parts.feeds.for_xla(
            wanted, lambda stored: stored.toolchain in toolchains and covers(stored, wanted)
        )
        if entries is None and self._config.offline:
            self._parts.messages.note("the local copy has no entries for this server, GPU and toolchain.")
        return entries

    def _must_search(self, wider_search: str | None) -> bool:
        """Return whether XLA is to get no entries. The server records a different winner as a conflict."""
        if not wider_search or self._config.frozen:
            return False
        self._parts.messages.note(f"{wider_search} asks for a wider search, so XLA is given no entries.")
        return True

    def _with_unshared(
        self, shared: Mapping[str, Entry] | None, assigned: _Assignment
    ) -> Mapping[str, Entry]:
        unshared = self._parts.unshared.for_xla(assigned.origin.toolchain)
        return {**unshared, **shared} if unshared and shared else shared or unshared

    def _give(self, assigned: _Assignment, entries: Mapping[str, Entry], layout: layouts.Layout) -> None:
        workspace = assigned.workspace
        try:
            workspace.give(entries, layout, is_compiling=assigned.compiles > 0)
        except NoRoomError as error:
            self._parts.messages.fail(str(error))
            workspace.give({}, layout, is_compiling=assigned.compiles > 0)

    def _hand_over(self, assigned: _Assignment) -> None:
        """Take the last steps before XLA may use a workspace's entries."""
        assigned.epoch = self._parts.remote.epoch
        if not self._config.offline:  # In a container, a new time would copy each file into a new layer.
            assigned.workspace.renew_times()
        if self._shares:
            assigned.workspace.record(assigned.origin)

    def _plan(self, assigned: _Assignment, request: "CompileRequest") -> dict[str, Any]:
        workspace, activity, messages = assigned.workspace, self._activity, self._parts.messages
        has_room = folders.has_room_for_xla(workspace.folder)
        if not has_room:
            messages.warn(f"the disk of {workspace.folder} is full, so XLA's new results are not shared.")
        if request.weaker_search and not self._config.frozen:
            activity.has_weaker_search = True
            messages.note(f"{request.weaker_search}, so this job shares none of XLA's results.")
        wants_dump = has_room and not request.flags.find(xla_options.DUMP + xla_options.LOAD)
        workspace.watch_dump(workspace.own_dump if wants_dump else request.flags.own_dump({}))
        workspace.mark_used()
        assigned.request = request
        assigned.has_overlap = assigned.compiles > 0
        assigned.compiles += 1
        assigned.results_before_compile = workspace.results_written
        activity.devices[request.device_name] = None
        may_write = self._shares and has_room and not request.weaker_search
        assigned.would_show_tuning = may_write or self._config.frozen
        activity.expects_other_sources |= assigned.is_agreed or not may_write
        return {
            "directory": str(workspace.directory.path),
            "may_write": may_write,
            "dump": str(workspace.own_dump) if wants_dump else None,
        }

    def _collect_all(self, *, thorough: bool) -> None:
        while self._unexplained_failures:
            self._name_missed_kernels(*self._unexplained_failures.pop(0))
        for assigned in self._assignments:
            if assigned.is_in_use:
                self._collect(assigned, thorough=thorough)

    def _collect(self, assigned: _Assignment, *, thorough: bool) -> None:
        if not (results := assigned.workspace.collect(thorough=thorough)):
            return
        assigned.is_tuning_until = time.monotonic() + _TUNING_SECONDS
        if self._parts.job.shares_xla_results:
            self._parts.uploader.add(results, assigned.origin)
            self._parts.unshared.add_own(results, assigned.epoch, assigned.origin.toolchain)
        if assigned.request and not self._config.devices:
            self._check_filter(assigned.workspace.wanted, [result.key for result in results])

    def _check_filter(self, wanted: Filter, tuned: list[Key | str]) -> None:
        """If XLA names its device or format differently than was expected, fetch everything from now on."""
        from tunecache.agent.xla.request import selects

        if not all(selects(wanted, key) for key in tuned if isinstance(key, Key)):
            self._parts.messages.warn(
                "XLA's keys are not those that its GPU spec and release suggest. "
                "This machine will download the entries of all devices."
            )
            self._parts.local.database.set_fact(_too_narrow(wanted), "yes")

    def _name_missed_kernels(self, assigned: _Assignment, module_dump: str | None) -> None:
        """Count the kernels of a compile that has failed for a miss. The process does not wait for this."""
        from tunecache.agent.xla import misses  # It loads the HLO parser.

        missed = []
        if module_dump and assigned.request:
            with suppress(OSError, InvalidInputError):
                missed = misses.find(
                    Path(module_dump), assigned.request.spec, assigned.workspace.given.values()
                )
            folders.remove(Path(module_dump))
        for kernel in missed:
            self._parts.usage.add_refused_miss(kernel.key, label=kernel.name, classic_hlo=kernel.classic_hlo)
        self._parts.usage.unnamed_misses += not missed


def _too_narrow(wanted: Filter) -> str:
    """Return the name of the fact that XLA has used keys which this filter leaves out."""
    return f"too narrow {short_hash(asdict(wanted))}"
