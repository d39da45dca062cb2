"""One search of `@triton.autotune`, and how its result is stored and read back."""

import copy
import hashlib
import inspect
import json
import math
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from types import CellType, FunctionType
from typing import Any

import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError

from ..common import keys, machine_errors, reports, results, settings_text
from ..common.keys import Key
from .turns import Turns, turns_at

Timings = dict[Any, Any]  # The keys are the user's own `Config` objects.
KeyParts = tuple[str, ...]


class Search:
    """The configs that a kernel offers for one launch, with that launch's arguments.

    Triton keeps a launch's arguments and timings on the tuner, where the next launch of any thread replaces
    them. A search therefore works on a copy of the tuner, which shares only the table of winners.
    """

    def __init__(self, tuner: Any, tuning_key: Any, configs: list[Any], bench_fn: Callable[[], None]) -> None:
        # Triton passes the launch's arguments no other way.
        call = inspect.getclosurevars(bench_fn).nonlocals
        self._arguments = call["args"]
        self._keywords = call["kwargs"]
        self._shared_tuner = tuner
        self._failures: list[str | None] = []  # This has None for each failure that is its config's own.
        self.name: str = tuner.base_fn.__name__
        self.tuning_key = tuning_key
        self.configs = configs
        self.plain_configs = [_plain(config) for config in configs]
        self.turns = turns_at(tuner)
        self.tuner = copy.copy(tuner)
        self.tuner.nargs = dict(zip(tuner.arg_names, self._arguments, strict=False))
        self._do_bench = self.tuner.do_bench
        self.tuner.do_bench = _watched(self._do_bench, self.turns, self._failures)
        self._copied = dict(vars(self.tuner))
        self.benchmark = _rebound(bench_fn, tuner, self.tuner)

    def finish(self) -> None:
        """Leave on the real tuner what the search has set on its copy."""
        shared, own = vars(self._shared_tuner), vars(self.tuner)
        shared.update({name: value for name, value in own.items() if value is not self._copied.get(name)})
        # Triton gives these to its listener, and the thread that found the winner may not have set them yet.
        shared.setdefault("configs_timings", {})
        if self.tuner.cache[self.tuning_key].pre_hook:  # Triton is about to give it these arguments.
            self._shared_tuner.nargs = self.tuner.nargs

    def can_share(self) -> bool:
        """Return false if another process could not identify this search, or would run other code for it."""
        if triton.knobs.compilation.override or keys.ADDRESS in repr(self.tuning_key):
            return False
        values = (value for config in self.plain_configs for value in config.kwargs.values())
        if not all(isinstance(value, int | float | str | None) for value in values):
            return False
        # A result cannot say which of two configs has won if they differ only in their `pre_hook`.
        offered = self._offered()
        return all(
            offered[_identity(vars(plain))].pre_hook is config.pre_hook
            for config, plain in zip(self.configs, self.plain_configs, strict=True)
        )

    def find(self, key_of: Callable[[KeyParts], Key], claims: ExitStack) -> tuple[Key, Timings | None]:
        """Return a hit and its key, or else the key under which to store this search's result.

        That key is claimed until the stack closes. A stored result cannot be overwritten, so each unusable
        one adds a part to the next key.
        """
        parts = self._key_parts()
        while True:
            key = key_of(parts)
            must_tune = claims.enter_context(results.claim(key))
            if must_tune or not (stored := results.look_up(key)):
                return key, None
            claims.close()  # No one may wait while this process compiles the winner.
            if (timings := self.read(stored.text)) is None:
                parts += (f"not result {stored.id}",)
            elif not self.fits(fastest(timings)):
                parts += (f"not {_plain(fastest(timings))}",)
            else:
                return key, timings

    def read(self, result: str) -> Timings | None:
        """Return a valid result's timings, unless it has a config that the kernel does not offer."""
        pairs = json.loads(result)["configs_timings"]
        offered = self._offered()
        if not all(_identity(fields) in offered for fields, _ in pairs):
            return None
        return {offered[_identity(fields)]: timing for fields, timing in pairs}

    def share(self, key: Key, seconds: float) -> Timings | None:
        """Upload the timings that Triton has measured. If others were stored first, return those."""
        timings = self.tuner.configs_timings
        if reason := self._reason_to_withhold(timings):
            reports.discard(key, self.name, reason)
            return None
        pairs = [(vars(_plain(config)), timing) for config, timing in timings.items()]
        record = {"key": list(map(str, self.tuning_key)), "configs_timings": pairs}
        # A benchmark may return NumPy's numbers.
        winner = results.put(key, json.dumps(record, default=float), seconds)
        return self.read(winner) if winner else None

    def prepare_first_launch(self, config: Any) -> None:
        """Leave the launch's arguments as tuning leaves them. An error from here is the user's own."""
        tuner = self.tuner
        keywords = self._keywords | config.all_kwargs()
        named = tuner.nargs | keywords
        if tuner.user_defined_pre_hook or tuner.user_defined_post_hook:
            # Nothing says what the user's hooks do around a trial launch, so the winner gets one.
            with self.turns.take():
                if config.pre_hook:
                    config.pre_hook(named)
                tuner.pre_hook(named)
                try:
                    tuner.fn.run(*self._arguments, **keywords)
                except Exception as error:
                    tuner.post_hook(named, exception=error)
                    raise
                tuner.post_hook(named, exception=None)
        tuner.pre_hook(named, reset_only=True)

    def fits(self, config: Any) -> bool:
        """Return whether a config compiles for this launch, which then reuses the compiled kernel.

        A heuristic may compute a constant that the config cannot accept.
        """
        if any(isinstance(wrapper, Autotuner) for wrapper in self._wrapped()):
            return True  # A warm-up would make the inner tuner choose without launching anything.
        try:
            keywords = self._keywords | config.all_kwargs() | {"warmup": True}
            if config.pre_hook:  # It may set what the compiler reads, such as a descriptor's block shape.
                config.pre_hook(self.tuner.nargs | self._keywords | config.all_kwargs())
            compiled = self.tuner.fn.run(*self._arguments, **keywords)
            if compiled is not None and not self._keywords.get("warmup"):
                compiled.run  # noqa: B018 - Loads it, which checks its needs against the GPU.
        except (CompileTimeAssertionFailure, OutOfResources, PTXASError):
            return False
        return True

    def _reason_to_withhold(self, timings: Timings) -> str | None:
        if self._keywords.get("warmup"):
            return "a warm-up launches nothing that could be timed"
        if reason := next(filter(None, self._failures), None):
            return reason
        untimed = sum(not _is_measured(timing) for timing in timings.values())
        if not _is_measured(timings[fastest(timings)]):
            return "no config was measured"
        # A user's benchmark may have caught the error.
        return "some of its configs have no timing" if untimed > len(self._failures) else None

    def _offered(self) -> dict[str, Any]:
        """Return the user's own config objects, by the fields that a result holds."""
        offered: dict[str, Any] = {}
        for config, plain in zip(self.configs, self.plain_configs, strict=True):
            offered.setdefault(_identity(vars(plain)), config)
        return offered

    def _key_parts(self) -> KeyParts:
        """Add to Triton's key what it leaves out: the settings, and the content of `ir_override` files."""
        paths = sorted({config.ir_override for config in self.plain_configs if config.ir_override})
        overrides = (hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16] for path in paths)
        settings = self._benchmark_settings() | self._compiler_settings() | settings_text.slowing_variables()
        return (*map(repr, self.tuning_key), *overrides, *settings_text.format_settings(settings))

    def _benchmark_settings(self) -> dict[str, object]:
        """Return how the kernel's timing differs from Triton's default. Pruning is in Triton's own key."""
        tuner = self.tuner
        deprecated = {
            "warmup": tuner.num_warmups,
            "rep": tuner.num_reps,
            "cuda_graph": tuner.use_cuda_graph or None,
        }
        settings = {name: value for name, value in deprecated.items() if value is not None}
        if self._do_bench is tuner._do_bench:
            settings = settings or {"do_bench": self._do_bench}
        elif self._do_bench != triton.runtime.driver.active.get_benchmarker():  # It was assigned later.
            settings["do_bench"] = self._do_bench
        if any(config.pre_hook for config in self.configs):  # Each timed launch includes the hook.
            settings["pre_hooks"] = [config.pre_hook for config in self.configs]
        return settings

    def _compiler_settings(self) -> dict[str, object]:
        """Return what makes Triton compile other code, but is neither in its key nor in a variable."""
        knobs = triton.knobs
        settings = {
            "debug": knobs.runtime.debug or self._keywords.get("debug", self._wrapped()[-1].debug),
            "ptx_options": self._keywords.get("ptx_options"),
            "instrumentation": getattr(knobs.compilation, "instrumentation_mode", None),
            "stages": getattr(knobs.runtime, "add_stages_inspection_hook", None),
        }
        return {name: value for name, value in settings.items() if value}

    def _wrapped(self) -> list[Any]:
        """Return what the tuner wraps, from the outside in. The last is the kernel itself."""
        layers = [self.tuner.fn]
        while not isinstance(layers[-1], triton.JITFunction):
            layers.append(layers[-1].fn)
        return layers


def fastest(timings: Timings) -> Any:
    return min(timings, key=timings.__getitem__)


def _watched(do_bench: Callable[..., Any], turns: Turns, failures: list[str | None]) -> Callable[..., Any]:
    """Return a benchmark that reports progress, and records why a config fails. Triton does not keep that.

    It must not refer to the search, since that cycle would keep the launch's tensors in the GPU's memory.
    """

    def watched(*arguments: Any, **options: Any) -> Any:
        results.report_progress()
        turns.configs_timed += 1
        try:
            return do_bench(*arguments, **options)
        except Exception as error:
            failures.append(machine_errors.describe(error))
            raise

    return watched


def _is_measured(timing: Any) -> bool:
    times = timing if isinstance(timing, list | tuple) else [timing]
    return bool(times) and all(0 <= timing < math.inf for timing in times)


def _plain(config: Any) -> Any:
    """Return a `triton.Config` that compiles as `config` does, without a hook or what a subclass adds."""
    plain = triton.Config({})
    vars(plain).update({name: getattr(config, name) for name in vars(plain)})
    plain.pre_hook = None
    usual = plain.all_kwargs()
    added = {name: value for name, value in config.all_kwargs().items() if usual.get(name) is not value}
    plain.kwargs = {**config.kwargs, **added}
    return plain


def _identity(fields: dict[str, Any]) -> str:
    """Return a config as JSON, in which NaN equals itself, an enum equals its value, and True is not 1."""
    return json.dumps({name: fields.get(name) for name in vars(triton.Config({}))}, sort_keys=True)


def _rebound(function: Any, old: object, new: object) -> Callable[[], None]:
    """Return a copy of a nested function that sees `new` where the original sees `old`."""
    cells = tuple(CellType(new) if cell.cell_contents is old else cell for cell in function.__closure__)
    return FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)
