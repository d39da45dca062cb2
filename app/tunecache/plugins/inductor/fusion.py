"""Shares the timings by which Inductor decides on epilogue fusion, combo kernels and split reductions.

Inductor generates a module for each alternative, and times it unless a `.kernel_perf` file beside the module
has the answer. Those files survive a bump. Inductor is therefore given a copy of the module whose path is in
a temporary folder, where the file holds the shared timing, or else receives the new one.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

from torch._inductor import codecache
from torch._inductor.codegen import triton as codegen
from torch._inductor.codegen.triton import TritonScheduling
from torch._inductor.graph import GraphLowering
from torch._inductor.virtualized import V

from ..common import compat, machine_errors, reports, results
from ..common.keys import Key
from . import choices as inductor_choices
from . import graph_clock, kernels, sources
from .choices import Result

NEEDS: compat.Needs = {
    TritonScheduling: [
        "benchmark_codegened_module(self, mod, n_spills_threshold, ...)",
        "benchmark_combo_kernel",
    ],
    codegen: ["PyCodeCache"],
    codecache: ["write_atomic"],
    codecache.PyCodeCache: ["load"],
    GraphLowering: ["get_current_device_or_throw"],
}

_NAME = "Inductor's timing of a fused kernel"
_SUFFIX = ".kernel_perf"
_time_module = TritonScheduling.benchmark_codegened_module
_time_combo_kernels = TritonScheduling.benchmark_combo_kernel

Substitute = Callable[[Any], Any]  # This takes a module, and returns the one that Inductor should time.
_substitute = ContextVar[Substitute | None]("substitute", default=None)


class _Timing:
    """The timing of one module. A combo kernel's has a second number, the time to copy its inputs."""

    def __init__(self, module: Any, key: Key, stack: ExitStack) -> None:
        self._module = module
        self._key = key
        # Inductor takes any failure for an infinite time, even a lack of memory to copy the inputs.
        self._machine_error: str | None = "this machine failed to launch it"
        self._own_file = Path(module.__file__).with_suffix(_SUFFIX)
        folder = stack.enter_context(TemporaryDirectory(prefix="tunecache-", ignore_cleanup_errors=True))
        self._file = Path(folder, self._own_file.name)
        changes = {"__file__": str(self._file.with_suffix(".py")), "call": self._call}
        self.copy = SimpleNamespace(**vars(module) | changes)
        self._is_known = self._fill(stack)
        self._started = time.monotonic()

    def _fill(self, claims: ExitStack) -> bool:
        if result := inductor_choices.find(self._key, claims):
            self._write(result)
            inductor_choices.record_hit(self._key)
            return True
        if not results.is_available() and self._own_file.exists():
            self._write(result := _read(self._own_file))
            inductor_choices.record_use_in_outage(self._key, result)
            return True
        return False

    def _call(self, *arguments: Any) -> Any:
        self._machine_error = None
        try:
            return self._module.call(*arguments)
        except Exception as error:
            with reports.catch_errors():
                self._machine_error = machine_errors.describe(error)
            raise

    def share(self) -> bool:
        """Upload the timing if it is new. Return whether another machine's, stored first, has replaced it."""
        if self._is_known:
            return False
        winner = measured = _read(self._file)
        reason = self._machine_error or kernels.machine_error(self._module.triton_)
        numbers = self._file.read_text(encoding="ascii").split()
        if reason or "nan" in numbers or float(numbers[0]) == 0:
            inductor_choices.withhold(self._key, measured, _NAME, reason or "nothing was measured")
        else:
            winner = inductor_choices.share(self._key, measured, time.monotonic() - self._started)
        self._write(winner)
        return winner != measured

    def _write(self, result: Result) -> None:
        text = " ".join(str(math.inf if number is None else number) for number in result["milliseconds"])
        self._file.write_text(text, encoding="ascii")
        with suppress(OSError):
            codecache.write_atomic(str(self._own_file), text)


def _read(file: Path) -> Result:
    numbers = map(float, file.read_text(encoding="ascii").split())
    milliseconds = [number if math.isfinite(number) else None for number in numbers]
    # Two timings always differ. Only a kernel that runs on one machine and not on another is a conflict.
    return {"config": {"usable": None not in milliseconds}, "milliseconds": milliseconds}


def _key(module: Any, name: str, settings: dict[str, object]) -> Key:
    code = sources.neutral(Path(module.__file__).read_text(encoding="utf-8"))
    return inductor_choices.key(V.graph.get_current_device_or_throw(), name, settings | {"code": code})


def _with_shared_timings(name: str, settings: dict[str, object], measure: Callable[[Substitute], Any]) -> Any:
    """Return what `measure` computes from the fleet's timings of the modules that it substitutes."""
    timings: dict[Key, _Timing] = {}
    with ExitStack() as stack, graph_clock.left_out():

        def substitute(module: Any) -> Any:
            with reports.catch_errors():
                if inductor_choices.is_enabled():
                    if (key := _key(module, name, settings)) not in timings:
                        timings[key] = _Timing(module, key, stack)
                    return timings[key].copy
            return module

        outcome = measure(substitute)
        is_replaced = False
        for timing in timings.values():
            with reports.catch_errors():
                is_replaced |= timing.share()
        return measure(substitute) if is_replaced else outcome


def install() -> None:
    TritonScheduling.benchmark_codegened_module = _time_module_once
    TritonScheduling.benchmark_combo_kernel = _time_combo_kernels_once
    codegen.PyCodeCache = _SubstitutingCodeCache
    if hasattr(TritonScheduling, "_autotune_subkernels_compile_time"):  # PyTorch has it from 2.14.
        tune = TritonScheduling._autotune_subkernels_compile_time
        TritonScheduling._autotune_subkernels_compile_time = _building_configs_in()(tune)


@wraps(_time_module)
def _time_module_once(
    self: Any, mod: Any, n_spills_threshold: int = 8, *arguments: Any, **options: Any
) -> Any:
    def measure(substitute: Substitute) -> Any:
        milliseconds, _ = _time_module(self, substitute(mod), n_spills_threshold, *arguments, **options)
        return milliseconds, mod.__file__

    if options.get("skip_perf_cache"):
        # Inductor wants the kernel's best config, which is shared as any other, and not its timing.
        return measure(lambda module: module)
    return _with_shared_timings("fusion", {"spills": n_spills_threshold}, measure)


@wraps(_time_combo_kernels)
def _time_combo_kernels_once(*arguments: Any, **options: Any) -> Any:
    def measure(substitute: Substitute) -> Any:
        token = _substitute.set(substitute)
        try:
            return _time_combo_kernels(*arguments, **options)
        finally:
            _substitute.reset(token)

    return _with_shared_timings("combo_kernel", {}, measure)


@contextmanager
def _building_configs_in() -> Iterator[None]:
    with reports.catch_errors():
        inductor_choices.limit_to_epoch(V.graph.get_current_device_or_throw(), "configs_of_combo_kernel")
    with graph_clock.left_out():
        yield


class _SubstitutingCodeCache(codecache.PyCodeCache):
    """Inductor's loader, for the method that both generates the modules of combo kernels and times them."""

    @classmethod
    def load(cls, *arguments: Any, **options: Any) -> Any:
        module = codecache.PyCodeCache.load(*arguments, **options)
        substitute = _substitute.get()
        return substitute(module) if substitute else module
