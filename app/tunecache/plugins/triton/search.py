"""One search of `@triton.autotune`, and how its result is stored and read back."""

import hashlib
import inspect
import json
import math
import time
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError

from ..common import keys, machine_errors, reports, results, settings_text
from ..common.keys import Key

Timings = dict[Any, Any]  # The keys are the user's own `Config` objects.
KeyParts = tuple[str, ...]

# The machine error, if any, of each tuner's current search.
_machine_errors: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


class Search:
    """The configs that a kernel offers for one launch, with that launch's arguments."""

    def __init__(self, tuner: Any, configs: list[Any], bench_fn: Callable[[], None]) -> None:
        # Triton passes the launch's arguments no other way.
        call = inspect.getclosurevars(bench_fn).nonlocals
        self._tuner = tuner
        self._configs = configs
        self._arguments = call["args"]
        self._keywords = call["kwargs"]
        self.name: str = tuner.base_fn.__name__
        self.plain_configs = [_plain(config) for config in configs]
        _watch_benchmarks()
        _machine_errors.pop(tuner, None)

    def can_share(self, parts: KeyParts) -> bool:
        """Return false if another process could not identify this search, or would run other code for it."""
        if triton.knobs.compilation.override or any(keys.ADDRESS in part for part in parts):
            return False
        values = (value for config in self.plain_configs for value in config.kwargs.values())
        if not all(isinstance(value, int | float | str | None) for value in values):
            return False
        # A result cannot say which of two configs has won if they differ only in their `pre_hook`.
        offered = self._offered()
        return all(
            offered[_identity(vars(plain))].pre_hook is config.pre_hook
            for config, plain in zip(self._configs, self.plain_configs, strict=True)
        )

    def key_parts(self, tuning_key: KeyParts) -> KeyParts:
        """Add to Triton's key what it leaves out: the benchmark, and the content of `ir_override` files."""
        paths = sorted({config.ir_override for config in self.plain_configs if config.ir_override})
        overrides = (hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16] for path in paths)
        return (*tuning_key, *overrides, *self._benchmark())

    def find(self, parts: KeyParts, key_of: Callable[[KeyParts], Key]) -> tuple[Key, Timings | None]:
        """Return a hit and its key, or else the key under which to store this search's result.

        A stored result cannot be overwritten, so each unusable one adds a part to the next key.
        """
        while stored := results.look_up(key := key_of(parts)):
            if (timings := self.read(stored.text)) is None:
                parts += (f"not result {stored.id}",)
            elif not self.fits(fastest(timings)):
                parts += (f"not {_plain(fastest(timings))}",)
            else:
                return key, timings
        return key, None

    def read(self, result: str) -> Timings | None:
        """Return a valid result's timings, unless it has a config that the kernel does not offer."""
        pairs = json.loads(result)["configs_timings"]
        offered = self._offered()
        if not all(_identity(fields) in offered for fields, _ in pairs):
            return None
        return {offered[_identity(fields)]: timing for fields, timing in pairs}

    def share(self, key: Key, tuning_key: Any, started: float) -> Timings | None:
        """Upload the timings that Triton has measured since the monotonic time `started`.

        If others were stored first, return those.
        """
        seconds = time.monotonic() - started
        timings = self._tuner.configs_timings
        pairs = [(vars(_plain(config)), timing) for config, timing in timings.items()]
        record = {"key": list(map(str, tuning_key)), "configs_timings": pairs}
        reason = _machine_errors.pop(self._tuner, None)
        if self._keywords.get("warmup"):
            reason = "a warm-up launches nothing that could be timed"
        elif reason is None and not _is_measured(timings[fastest(timings)]):
            reason = "no config was measured"
        if reason:
            reports.discard(key, self.name, reason)
            return None
        # A benchmark may return NumPy's numbers.
        winner = results.put(key, json.dumps(record, default=float), seconds)
        return self.read(winner) if winner else None

    def prepare_first_launch(self, config: Any) -> None:
        """Leave the launch's arguments as tuning leaves them. An error from here is the user's own."""
        tuner = self._tuner
        keywords = self._keywords | config.all_kwargs()
        named = tuner.nargs | keywords
        if tuner.user_defined_pre_hook or tuner.user_defined_post_hook:
            # Nothing says what the user's hooks do around a trial launch, so the winner gets one.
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
                config.pre_hook(self._tuner.nargs | self._keywords | config.all_kwargs())
            compiled = self._tuner.fn.run(*self._arguments, **keywords)
            if compiled is not None and not self._keywords.get("warmup"):
                compiled.run  # noqa: B018 - Loads it, which checks its needs against the GPU.
        except (CompileTimeAssertionFailure, OutOfResources, PTXASError):
            return False
        return True

    def _offered(self) -> dict[str, Any]:
        """Return the user's own config objects, by the fields that a result holds."""
        offered: dict[str, Any] = {}
        for config, plain in zip(self._configs, self.plain_configs, strict=True):
            offered.setdefault(_identity(vars(plain)), config)
        return offered

    def _benchmark(self) -> list[str]:
        """Return how the kernel's timing differs from Triton's default. Pruning is in Triton's own key."""
        tuner = self._tuner
        deprecated = {
            "warmup": tuner.num_warmups,
            "rep": tuner.num_reps,
            "cuda_graph": tuner.use_cuda_graph or None,
        }
        settings = {name: value for name, value in deprecated.items() if value is not None}
        if not settings and tuner._do_bench is not None:
            settings = {"do_bench": tuner._do_bench}
        if any(config.pre_hook for config in self._configs):  # Each timed launch includes the hook.
            settings["pre_hooks"] = [config.pre_hook for config in self._configs]
        return settings_text.format_settings(settings)

    def _wrapped(self) -> list[Any]:
        """Return what the tuner wraps, from the outside in. The last is the kernel itself."""
        layers = [self._tuner.fn]
        while not isinstance(layers[-1], triton.JITFunction):
            layers.append(layers[-1].fn)
        return layers


def fastest(timings: Timings) -> Any:
    return min(timings, key=timings.__getitem__)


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


@cache
def _watch_benchmarks() -> None:
    """Report the progress of each search, and record the errors that this machine causes.

    Triton turns such errors into infinite timings, without the cause.
    """
    bench = Autotuner._bench

    @wraps(bench)
    def watched_bench(tuner: Any, /, *arguments: Any, **options: Any) -> Any:
        do_bench = tuner.do_bench

        def watched_do_bench(*arguments: Any, **options: Any) -> Any:
            try:
                return do_bench(*arguments, **options)
            except Exception as error:
                if reason := machine_errors.describe(error):
                    _machine_errors[tuner] = reason
                raise

        results.report_progress()
        tuner.do_bench = watched_do_bench
        try:
            return bench(tuner, *arguments, **options)
        finally:
            tuner.do_bench = do_bench

    Autotuner._bench = watched_bench
