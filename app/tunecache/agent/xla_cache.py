"""Keeps a job's XLA directories: the command's, and one for each process in which the JAX plugin runs."""

import itertools
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunecache.agent import disk_space, environment, recovery, slots, stores
from tunecache.agent.messages import Messages
from tunecache.agent.outbox import Job
from tunecache.agent.remote import Remote
from tunecache.agent.store import FILES_FOLDER, Store, StoreFilter
from tunecache.agent.stores import Stores
from tunecache.agent.uploader import Uploader
from tunecache.agent.workspace import Workspace, XlaActivity
from tunecache.agent.xla_flags import DUMP_NAME
from tunecache.client.files import read_whole
from tunecache.core.entries import GPU_LABEL
from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import Key
from tunecache.plugins import entry_sets, xla_options
from tunecache.plugins.job_config import JobConfig

if TYPE_CHECKING:
    from tunecache.agent.compile_request import CompileRequest

# A process fetches the changes before a compile, unless that would take over a twentieth of its time. While
# it is tuning, it always does, since one hit saves far more than many requests cost.
_REFRESH_COST_FACTOR = 20
_TUNING_SECONDS = 10.0
_LONGEST_REFRESH_PAUSE_SECONDS = 10.0
_WITHOUT_ENTRIES = "The job compiles without the cached entries."


@dataclass(slots=True)
class _Assignment:
    """A workspace, and the process that uses it."""

    workspace: Workspace
    job: Job
    wanted: StoreFilter | None = None  # This is None for the command's own workspace.
    request: "CompileRequest | None" = None  # This is the last one.
    process: object = None  # This is None once the process has ended, and the next one may take over.
    is_agreed: bool = False
    compiles: int = 0
    refreshed_at: float | None = None
    refresh_seconds: float = 0.0
    refresh_pause: float = 0.0
    is_tuning_until: float = 0.0
    files_before_compile: int = 0
    would_show_tuning: bool = False  # This is false if XLA may tune without writing a file.


class XlaCache:
    """XLA's side of one job."""

    def __init__(
        self,
        config: JobConfig,
        job: Job,
        slot: Path,
        job_stores: Stores,
        remote: Remote,
        uploader: Uploader,
        messages: Messages,
        activity: XlaActivity,
    ) -> None:
        self._config = config
        self._job = job
        self._slot = slot
        self._stores = job_stores
        self._remote = remote
        self._uploader = uploader
        self._messages = messages
        self._activity = activity
        self._lock = threading.RLock()
        self._assignments: list[_Assignment] = []
        self._folder_numbers = itertools.count()
        self._prepared: tuple[Store, Workspace] | None = None  # No process may use this before a sync.
        self._is_finished = False
        self._unexplained_failures: list[tuple[_Assignment, str | None]] = []  # Each has its module's dump.
        self.failed_compiles = 0

    @property
    def active_workspaces(self) -> list[Workspace]:
        return [assigned.workspace for assigned in self._assignments if assigned.workspace.has_compiled]

    @property
    def toolchain(self) -> str | None:
        """The toolchain that the JAX plugin has reported."""
        return next(filter(None, (assigned.job.toolchain for assigned in list(self._assignments))), None)

    def add_command_workspace(self, workspace: Workspace) -> None:
        """Watch the directory that XLA_FLAGS names. It is not updated while the command runs."""
        self._assignments.append(_Assignment(workspace, self._job))

    def prepare_first_compile(self) -> None:
        """Check and link the files that the job will probably use, while it is still importing JAX."""
        with self._lock, suppress(OSError), self._stores.last_used(self._slot.parent) as store:
            if store and not (self._is_finished or self._assignments):
                workspace = Workspace(self._folder_of(0) / FILES_FOLDER, self._activity)
                workspace.directory.reset(store)
                self._prepared = store, workspace

    def begin_compile(
        self, process: object, fields: Mapping[str, Any], *, has_own_directory: bool
    ) -> dict[str, Any]:
        """Update the process's directory, and say what XLA may do in it. An empty plan leaves XLA alone."""
        with self._lock:
            request = self._parse(fields)
            assigned = self._find(process, request) or self._find(None, request)
            if assigned is None:
                with self._entries(request.wanted) as store:
                    assigned = self._new_assignment(process, request, store, is_agreed=False)
            else:
                if assigned.process is None:
                    assigned.process = process
                    assigned.refresh_pause = 0.0
                self._refresh(assigned, request.wanted)
            if assigned.refreshed_at is None and has_own_directory and not self._config.frozen:
                return {}  # In an outage, JAX's own directory is better than an empty one.
            return self._plan(assigned, request)

    def export_entries(self, fields: Mapping[str, Any]) -> dict[str, str]:
        """Return the current entries, for all ranks of a multi-process job."""
        with self._lock, self._entries(self._parse(fields).wanted) as store:
            if store is None:
                return {}
            files = {name: read_whole(f"{store.directory}/{name}") for name in sorted(store.files)}
        return {"packed": entry_sets.pack(files)}

    def adopt_entries(self, process: object, fields: Mapping[str, Any], packed: str) -> None:
        """Give a rank a directory that holds exactly the agreed entries, and never changes."""
        with self._lock:
            request = self._parse(fields)
            with self._stores.holding(packed, request.wanted) as store:
                self._new_assignment(process, request, store, is_agreed=True)

    def begin_agreed_compile(self, process: object, fields: Mapping[str, Any]) -> dict[str, Any]:
        with self._lock:
            request = self._parse(fields)
            for assigned in reversed(self._assignments):
                if assigned.process is process and assigned.is_agreed:
                    return self._plan(assigned, request)
        return {}

    def end_compile(
        self, directory: str | None, *, missed: bool, seconds: float | None, module_dump: str | None
    ) -> None:
        with self._lock:
            self.failed_compiles += missed
            for assigned in self._assignments:
                if str(assigned.workspace.directory.path) != directory:
                    continue
                assigned.compiles -= 1
                if missed:
                    self._unexplained_failures.append((assigned, module_dump))
                elif seconds is not None and assigned.would_show_tuning and not self._is_finished:
                    self._collect(assigned, thorough=False)
                    has_tuned = assigned.workspace.files_written > assigned.files_before_compile
                    self._activity.compile_times.add(seconds, has_tuned=has_tuned)

    def _name_missed_kernels(self) -> None:
        """Count the kernels of each compile that has failed for a miss. The job does not wait for this."""
        while self._unexplained_failures:
            from tunecache.agent import xla_misses  # It loads the HLO parser.

            assigned, module_dump = self._unexplained_failures.pop(0)
            request = assigned.request
            missed = []
            if module_dump and request:
                with suppress(OSError, InvalidInputError):
                    missed = xla_misses.find(
                        Path(module_dump), request.spec, assigned.workspace.directory.path
                    )
                slots.remove(Path(module_dump))
            for kernel in missed:
                self._activity.usage.add_refused_miss(
                    kernel.key, label=kernel.name, classic_hlo=kernel.classic_hlo
                )
            if request and not missed:
                self._activity.usage.add_unnamed_miss((request.kind, request.device, None))

    def end_process(self, process: object) -> None:
        with self._lock:
            for assigned in self._assignments:
                if assigned.process is process and not self._is_finished:
                    self._collect(assigned, thorough=True)
                    assigned.process = None
                    assigned.compiles = 0

    def collect(self) -> None:
        """Queue the results that XLA has written since the last call."""
        with self._lock:
            self._name_missed_kernels()
            for assigned in () if self._is_finished else self._assignments:
                if assigned.process or assigned.wanted is None:
                    self._collect(assigned, thorough=False)

    def finish(self) -> None:
        self._stores.interrupted.set()
        with self._lock:
            self._stores.interrupted.clear()
            self._is_finished = True
            self._name_missed_kernels()
            for assigned in self._assignments:
                if assigned.process or assigned.wanted is None:
                    self._collect(assigned, thorough=True)

    def _parse(self, fields: Mapping[str, Any]) -> "CompileRequest":
        from tunecache.agent import compile_request  # It loads protobuf, which a plain run does not need.

        if self._is_finished:
            raise stores.JobEndedError
        request = compile_request.parse(fields, self._config)
        if self._too_narrow_marker(request.wanted).exists():
            return replace(request, wanted=StoreFilter(toolchain=request.wanted.toolchain))
        return request

    def _find(self, process: object, request: "CompileRequest") -> _Assignment | None:
        for assigned in self._assignments:
            if assigned.process is process and assigned.wanted == request.wanted and not assigned.is_agreed:
                return assigned
        return None

    def _folder_of(self, number: int) -> Path:
        return self._slot / recovery.PROCESSES_FOLDER / str(number)

    def _new_assignment(
        self, process: object, request: "CompileRequest", store: Store | None, *, is_agreed: bool
    ) -> _Assignment:
        folder = self._folder_of(next(self._folder_numbers))
        prepared, self._prepared = self._prepared, None
        # This precedes the job's record, or what XLA wrote here in an earlier job could pass as this job's.
        if prepared and prepared[0] is store:
            workspace = prepared[1]
            workspace.directory.update(prepared[0])
        else:
            workspace = Workspace(folder / FILES_FOLDER, self._activity)
            workspace.directory.reset(store)
        (folder / recovery.OUTPUTS_FOLDER).mkdir(parents=True)
        labels = environment.with_labels(self._job.labels, {GPU_LABEL: request.model})
        job = replace(self._job, toolchain=request.wanted.toolchain, labels=labels, dump=None)
        recovery.record_job(folder, None if self._config.frozen else job)
        assigned = _Assignment(workspace, job, request.wanted, process=process, is_agreed=is_agreed)
        assigned.refreshed_at = time.monotonic() if store else None
        self._assignments.append(assigned)
        return assigned

    def _refresh(self, assigned: _Assignment, wanted: StoreFilter) -> None:
        started = time.monotonic()
        if assigned.refreshed_at is not None:
            # Files should change only between compiles. But threads that always overlap must see a bump too.
            pause = _LONGEST_REFRESH_PAUSE_SECONDS
            if not assigned.compiles:
                pause = 0.0 if started < assigned.is_tuning_until else assigned.refresh_pause
            is_fixed = self._config.offline or self._config.snapshot is not None
            if is_fixed or started < assigned.refreshed_at + pause:
                return
        directory = assigned.workspace.directory
        with self._entries(wanted) as store:
            if store is None:
                return
            if assigned.workspace.has_compiled:
                # A hit can be told from the dump only while its file is still there.
                self._collect(assigned, thorough=bool(directory.outdated(store)))
            directory.update(store)
        assigned.refreshed_at = time.monotonic()
        # The faster of two refreshes counts, so that one large download does not delay the next.
        seconds = assigned.refreshed_at - started
        usual_seconds = min(seconds, assigned.refresh_seconds)
        assigned.refresh_seconds = seconds
        assigned.refresh_pause = min(_REFRESH_COST_FACTOR * usual_seconds, _LONGEST_REFRESH_PAUSE_SECONDS)

    @contextmanager
    def _entries(self, wanted: StoreFilter) -> Iterator[Store | None]:
        """Lock a store whose entries may be used now, or yield None."""
        if self._config.offline:
            from tunecache.agent.compile_request import covers

            groups = [self._stores.group(wanted.toolchain), self._slot.parent]
            with self._stores.offline(groups, lambda store: covers(store.filter, wanted)) as store:
                if store is None:
                    self._messages.note("the local copy has no entries for this server, GPU and toolchain.")
                yield store
            return
        if self._remote.is_up:
            with self._remote.reading(_WITHOUT_ENTRIES), self._stores.current(wanted) as store:
                yield store
                return
        yield None

    def _plan(self, assigned: _Assignment, request: "CompileRequest") -> dict[str, Any]:
        workspace = assigned.workspace
        has_room = disk_space.has_room_for_xla(self._slot)
        if not has_room:
            self._messages.warn(f"the disk of {self._slot} is full, so XLA's new results are not shared.")
        if request.weaker_search and not self._config.frozen:
            self._activity.has_weaker_search = True
            self._messages.note(f"{request.weaker_search}, so this job shares none of XLA's results.")
        dump = None
        if has_room and not request.flags.find(xla_options.DUMP + xla_options.LOAD):
            dump = workspace.directory.path.parent / recovery.OUTPUTS_FOLDER / DUMP_NAME
        workspace.watch_dump(dump or request.flags.own_dump({}))
        workspace.has_compiled = True
        assigned.request = request
        assigned.compiles += 1
        assigned.files_before_compile = workspace.files_written
        self._activity.devices[request.device_name] = None
        may_share = self._job.shares_xla_results and not (request.weaker_search or self._config.frozen)
        assigned.would_show_tuning = (may_share and has_room) or self._config.frozen
        self._activity.expects_other_sources |= assigned.is_agreed or not (may_share and has_room)
        return {
            "directory": str(workspace.directory.path),
            "may_write": may_share and has_room,
            "dump": dump and str(dump),
        }

    def _collect(self, assigned: _Assignment, *, thorough: bool) -> None:
        results = assigned.workspace.collect(thorough=thorough)
        if results:
            assigned.is_tuning_until = time.monotonic() + _TUNING_SECONDS
        if self._job.shares_xla_results:
            self._uploader.add(results, toolchain=assigned.job.toolchain, labels=assigned.job.labels)
        if assigned.wanted and not self._config.devices:
            self._check_filter(assigned.wanted, [result.key for result in results])

    def _check_filter(self, wanted: StoreFilter, tuned: list[Key | str]) -> None:
        """If XLA names its device or format differently than was expected, fetch everything from now on."""
        from tunecache.agent.compile_request import selects

        if not all(selects(wanted, key) for key in tuned if isinstance(key, Key)):
            self._messages.warn(
                "XLA's keys are not those that its GPU spec and release suggest. "
                "This machine will download the entries of all devices."
            )
            with suppress(OSError):
                self._too_narrow_marker(wanted).touch()

    def _too_narrow_marker(self, wanted: StoreFilter) -> Path:
        return self._stores.group(wanted.toolchain) / f"{stores.store_name(wanted.to_json())}.too-narrow"
