"""Points XLA at the agent's directory for each GPU compile of JAX.

The options are set after JAX has computed the key of its own compilation cache, so that key stays the same.
"""

import os
import re
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, partial, wraps
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import jax
from jax._src import compiler
from jax._src.lib import xla_client

from ..common import artifacts, compat, connection, reports
from ..protocol import entry_sets, xla_options
from . import ranks

NEEDS: compat.Needs = {
    compiler: ["backend_compile_and_load(backend, module, executable_devices, options, host_callbacks)"],
    xla_client: ["get_topology_for_devices"],
    xla_client.CompileOptions: ["env_option_overrides", "executable_build_options"],
}

_GPU_PLATFORMS = ("gpu", "cuda", "rocm")
_PACKAGES = ("jax", "nvidia_", "libtpu")
_MODULE_DUMP_FLAG = re.compile(r"xla_dump_(?!autotune)")
_TUNING_PASS = re.compile(
    rb'pass_name: "(?:autotuner|config-assigner)"[^}]*?'
    rb"start_timestamp_usec: (\d+)\s+end_timestamp_usec: (\d+)"
)
_MISS = "No cached config found"
_UNKNOWN_OPTION = "No such compile option"
# JAX sets these options itself under `jax_disable_most_optimizations`, so no flag shows them.
_SET_BY_JAX = ("xla_backend_optimization_level", "xla_llvm_disable_expensive_passes")

_compile = compiler.backend_compile_and_load
# XLA reads XLA_FLAGS once, at a time that is not known here. Every value that was seen may be in effect.
_xla_flags: dict[str, None] = {}
_agreement_lock = threading.Lock()
# A backend that the program has cleared must be freed, because it holds the GPU's memory.
_descriptions: WeakKeyDictionary[Any, tuple[str, str]] = WeakKeyDictionary()


@dataclass(frozen=True, slots=True)
class _Plan:
    """Where XLA reads and writes during one compile."""

    directory: str
    may_write: bool
    dump: str | None = None
    # XLA writes the module as its autotuner sees it, and the time of each pass, into this folder.
    module_dump: str | None = None
    module_name: str = ""


@dataclass(slots=True)
class Observation:
    """What XLA leaves behind in one compile, from which the agent tells what is built into the executable."""

    module_name: str
    is_wanted: bool = False
    plan: _Plan | None = None
    module_dump: str | None = None
    seconds: float = 0.0

    def choices(self) -> dict[str, Any]:
        plan = self.plan
        reply = connection.call(
            "find_choices",
            directory=plan and plan.directory,
            has_dump=bool(plan and plan.dump),
            module_dump=self.module_dump,
        )
        return reply or {"choices": None, "can_share": False}

    def seconds_without_tuning(self) -> float:
        files = Path(self.module_dump).glob("*.metadata.textproto") if self.module_dump else ()
        passes = (times for file in files for times in _TUNING_PASS.findall(file.read_bytes()))
        return max(self.seconds - sum(int(end) - int(start) for start, end in passes) / 1e6, 0)


_observation: ContextVar[Observation | None] = ContextVar("observation", default=None)


def install() -> None:
    compiler.backend_compile_and_load = _compile_with_cache
    seen_xla_flags()


def is_gpu(backend: Any) -> bool:
    return backend.platform in _GPU_PLATFORMS


def seen_xla_flags() -> list[str]:
    """Return the values that XLA_FLAGS has had, without what `run` has added for programs with no plugin."""
    _xla_flags[os.environ.get("XLA_FLAGS", "")] = None
    return [text.replace(connection.config().added_xla_flags, "").strip() for text in list(_xla_flags)]


@contextmanager
def observing(observation: Observation | None) -> Iterator[None]:
    token = _observation.set(observation)
    try:
        yield
    finally:
        _observation.reset(token)
        if observation and observation.module_dump:
            shutil.rmtree(observation.module_dump, ignore_errors=True)


def choices_hold(backend: Any, options: Any, built_from: dict[str, Any]) -> bool:
    """Return whether a compile would now be given the results that are built into an executable."""
    request = _request(backend, options)
    if client := ranks.coordinator():
        _agree(client, request)
    reply = connection.call("check_choices", request=request, is_rank=bool(client), built_from=built_from)
    return bool(reply and reply["hold"])


def count_choices(backend: Any, options: Any, choices: list[Any]) -> None:
    with artifacts.catch_errors():
        connection.notify("count_choices", request=_request(backend, options), choices=choices)


@wraps(_compile)
def _compile_with_cache(
    backend: Any, module: Any, executable_devices: Any, options: Any, host_callbacks: Any
) -> Any:
    compile_module = partial(_compile, backend, module, executable_devices, options, host_callbacks)
    if not is_gpu(backend):
        return compile_module()
    plan = None
    observation = _observation.get() or Observation("")
    with reports.catch_errors():
        plan = _begin(backend, options)
        if plan and plan.dump and observation.is_wanted and not _has_own_module_dump(options):
            with suppress(OSError):
                observation.module_dump = tempfile.mkdtemp(prefix="module-", dir=Path(plan.dump).parent)
                plan = replace(plan, module_dump=observation.module_dump, module_name=observation.module_name)
    missed = False
    seconds = module_dump = None
    started = time.monotonic()
    try:
        executable, observation.plan = _compile_by_plan(compile_module, options, plan)
        seconds = observation.seconds = time.monotonic() - started
        return executable
    except jax.errors.JaxRuntimeError as error:
        missed = _MISS in str(error)
        if missed and plan and connection.config().frozen:
            with suppress(OSError):
                module_dump = _dump_module(compile_module, options, plan)
        raise
    finally:
        connection.notify(
            "end_compile",
            directory=plan and plan.directory,
            missed=missed,
            seconds=seconds,
            module_dump=module_dump,
        )


def _dump_module(compile_module: Callable[[], Any], options: Any, plan: _Plan) -> str:
    """Repeat a compile that has failed for a miss, with a dump from which the agent can name its kernels."""
    folder = tempfile.mkdtemp(prefix="missed-", dir=Path(plan.directory).parent)
    with suppress(jax.errors.JaxRuntimeError):
        _compile_by_plan(compile_module, options, replace(plan, module_dump=folder))
    return folder


def _has_own_module_dump(options: Any) -> bool:
    return bool(_MODULE_DUMP_FLAG.search(" ".join([*_xla_flags, *dict(options.env_option_overrides)])))


def _begin(backend: Any, options: Any) -> _Plan | None:
    """Have the agent bring the entries up to date. Return None if XLA is to run as without tunecache."""
    request = _request(backend, options)
    if client := ranks.coordinator():
        return _begin_as_rank(client, request)
    own_directory = getattr(options.executable_build_options.debug_options, xla_options.DIRECTORY[0], "")
    reply = connection.call("begin_compile", request=request, has_own_directory=bool(own_directory))
    return _Plan(**reply) if reply else None


def _request(backend: Any, options: Any) -> dict[str, Any]:
    spec, model = _describe(backend)
    debug_options = options.executable_build_options.debug_options
    in_effect = {name: getattr(debug_options, name, None) for name in _SET_BY_JAX}
    in_effect.update(options.env_option_overrides)
    return {
        "spec": spec,
        "model": model,
        "jax": list(jax.__version_info__),
        "packages": [package.name for package in packages()],
        "xla_flags": seen_xla_flags(),
        "options": {name: str(value) for name, value in in_effect.items() if value is not None},
    }


def _begin_as_rank(client: Any, request: dict[str, Any]) -> _Plan:
    with reports.catch_errors():
        _agree(client, request)
        if reply := connection.call("begin_agreed_compile", request=request):
            return _Plan(**reply)
    # The other ranks use these entries, so this one must too, even without an agent.
    return _Plan(_unpack(ranks.agreed_entries[request["model"]]), may_write=False)


def _agree(client: Any, request: dict[str, Any]) -> None:
    def fetch() -> str | None:
        reply = connection.call("export_entries", request=request)
        return reply.get("packed") if reply else None

    model, agreed = request["model"], ranks.agreed_entries
    with _agreement_lock:
        if model not in agreed:
            agreed[model] = ranks.agree(client, model, fetch)
            connection.call("adopt_entries", request=request, packed=agreed[model])


@cache
def _unpack(packed: str) -> str:
    directory = tempfile.mkdtemp(prefix="tunecache-entries-")
    Finalize(None, shutil.rmtree, (directory, True), exitpriority=0)
    for name, content in entry_sets.unpack(packed).items():
        Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
        Path(directory, name).write_bytes(content)
    return directory


def _compile_by_plan(
    compile_module: Callable[[], Any], options: Any, plan: _Plan | None
) -> tuple[Any, _Plan | None]:
    """Return the executable and the plan that worked. If XLA cannot write, this tries again with less."""
    users_options = options.env_option_overrides
    try:
        while True:
            ours = _options_of(plan, users_options)
            options.env_option_overrides = [*(dict(users_options) | ours).items()]
            try:
                return compile_module(), plan
            except jax.errors.JaxRuntimeError as error:
                if plan is None or not _is_caused_by(plan, ours, str(error)):
                    raise
                reports.warn(f"XLA could not use tunecache's files, so new results are not shared: {error}")
                plan = _Plan(plan.directory, may_write=False) if plan.may_write or plan.dump else None
    finally:
        options.env_option_overrides = users_options


def _options_of(plan: _Plan | None, users_options: list[tuple[str, Any]]) -> dict[str, str | bool]:
    values: dict[tuple[str, ...], str | bool] = {}
    if plan:
        values[xla_options.DIRECTORY] = plan.directory
        values[xla_options.MODE] = xla_options.UPDATE if plan.may_write else xla_options.READ
        if plan.dump:
            values[xla_options.DUMP] = plan.dump
        if plan.module_dump:
            values["xla_dump_to",] = plan.module_dump
            values["xla_dump_hlo_pass_re",] = "autotun"
            values["xla_dump_hlo_module_re",] = re.sub(r"\W", ".", plan.module_name)
            values["xla_dump_module_metadata",] = True
    if connection.config().frozen:
        values[xla_options.FAIL_ON_MISS] = True
        values[xla_options.SHARDING] = False
    users_text = " ".join([*_xla_flags, *dict(users_options)])
    # A new name is set only if the user has set it, which shows that this release knows it.
    return {
        name: value
        for names, value in values.items()
        for name in names
        if name == names[0] or name in users_text
    }


def _is_caused_by(plan: _Plan, ours: dict[str, str | bool], message: str) -> bool:
    if _UNKNOWN_OPTION in message:
        return any(name in message for name in ours)
    return plan.directory in message or (plan.dump is not None and plan.dump in message)


def _describe(backend: Any) -> tuple[str, str]:
    """Return the GPU's spec and the name of its model. Without a spec, the agent fetches every device."""
    if backend not in _descriptions:
        # Other ranks may have another model, and XLA tunes on this process's own GPU.
        devices = backend.local_devices() or backend.devices()
        spec = getattr(xla_client.get_topology_for_devices(devices), "target_config", "")
        _descriptions[backend] = spec, devices[0].device_kind
    return _descriptions[backend]


@cache
def packages() -> list[Path]:
    """Return the installed distributions of JAX and its backends, in the order in which Python finds them."""
    found = []
    for folder in sys.path:
        with suppress(OSError):
            found += sorted(Path(folder).iterdir())
    return [path for path in found if path.name.startswith(_PACKAGES) and path.suffix == ".dist-info"]
