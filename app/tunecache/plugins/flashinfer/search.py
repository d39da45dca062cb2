"""Builds the key of one of FlashInfer's searches, and converts its result to and from JSON."""

import inspect
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from enum import Enum
from functools import cache
from typing import Any, NamedTuple

import torch
from flashinfer import autotuner

from ..common import keys, settings_text
from ..common.keys import Key

# This is whether a search hit, the runner's index, the tactic and more.
Selection = tuple[bool, int, Any, Any]

# These build FlashInfer's kernels without optimization, or with other flags.
_SLOWING_VARIABLES = ("FLASHINFER_JIT_DEBUG", "FLASHINFER_EXTRA_CUDAFLAGS")


class Winner(NamedTuple):
    """The best of the tactics that ran."""

    runner_index: int
    tactic: Any
    timings: dict[str, Any]


@dataclass(frozen=True)
class Search:
    """The choice of a runner and a tactic for one operation and one bucket of shapes."""

    tuner: Any
    op: str
    runners: list[Any]
    shapes: Any
    config: Any
    inputs: list[Any]
    candidates: Any
    profile: Any

    @property
    def lookup(self) -> tuple[Any, ...]:
        """The arguments by which FlashInfer's cache methods identify a search."""
        return self.op, self.runners, self.shapes, self.config, self.inputs

    def own_key(self, runner: Any) -> Any:
        """Return the key under which FlashInfer looks for this runner as the winner."""
        extras = runner.get_cache_key_extras(self.inputs)
        return self.tuner._get_cache_key(self.op, runner, self.shapes, self.config, extras)

    def digest(self) -> str | None:
        """Return a hash of all that could change the winner, or None if no other process would get it."""
        tuner = self.tuner
        offered = [self.own_key(runner).file_key for runner in self.runners]
        candidates = self.candidates and self.candidates.file_keys
        if keys.ADDRESS in repr((offered, candidates)) or (self.candidates and not candidates):
            return None
        measurement = tuner._effective_measure_policy
        return settings_text.digest(
            {
                **self._unusual_settings(),
                "device": keys.gpu(self._gpu_index()),
                "libraries": _libraries(),
                "runners": [self._without_gpu_index(runner) for runner in offered],
                "arguments": [_constructor_arguments(runner) for runner in self.runners],
                "candidates": [self._without_gpu_index(candidate) for candidate in candidates or ()],
                "blocked": [
                    tuner._blocklist._invalid.get(f"{self.op}::{type(runner).__name__}") or None
                    for runner in self.runners
                ],
                "types": [getattr(tensor, "dtype", None) for tensor in self.inputs],
                "profiling": {
                    field.name: value
                    for field in fields(self.config)
                    if _is_plain(value := getattr(self.config, field.name))
                },
                "measurement": measurement and measurement.manifest_fields(),
                "timer": (tuner.warmup, tuner.repeat, tuner._tie_tolerance, tuner._in_v2_context),
            }
        )

    def key(self, digests: Sequence[str]) -> Key:
        """Return the key, given the digest of each rank that tunes together."""
        libraries = _libraries()
        version = f"{libraries['flashinfer_version']},cuda-{libraries['cuda_version']}"
        shapes = ", ".join(
            "x".join(map(str, shape)) for shape in self.own_key(self.runners[0]).nearest_profile
        )
        ranks = f" on {len(digests)} ranks" if len(digests) > 1 else ""
        choice = f"{self.op}({shapes}){ranks} {settings_text.digest({'ranks': digests})}"
        return Key("flashinfer", keys.gpu(self._gpu_index()), version, choice)

    def result(self, winner: Winner) -> str | None:
        """Return a result as JSON, or None if its tactic cannot be written so."""
        config = {
            "runner": winner.runner_index,
            "name": type(self.runners[winner.runner_index]).__name__,
            "tactic": autotuner._tactic_to_json(winner.tactic),
        }
        with suppress(TypeError, ValueError):
            return json.dumps({"config": config, "timings": winner.timings}, allow_nan=False)
        return None

    def read(self, result: str) -> Winner | None:
        """Return a result's winner, or None if its runner is not offered."""
        stored = json.loads(result)
        config, timings = stored["config"], stored.get("timings")
        if config["runner"] >= len(self.runners):
            return None
        tactic = autotuner._json_to_tactic(config["tactic"])
        return Winner(config["runner"], tactic, timings if isinstance(timings, dict) else {})

    def _gpu_index(self) -> int:
        tensors = (tensor for tensor in self.inputs if isinstance(tensor, torch.Tensor) and tensor.is_cuda)
        return int(next((tensor.device.index for tensor in tensors), torch.cuda.current_device()))

    def _without_gpu_index(self, text: str) -> str:
        """Return a runner's key as it would be on GPU 0. One has the bare index, before the GPU's name."""
        index = self._gpu_index()
        name = re.escape(repr(torch.cuda.get_device_properties(index).name))
        return settings_text.without_gpu_index(re.sub(rf"\b{index}(?=, {name})", "0", text))

    def _unusual_settings(self) -> dict[str, object]:
        settings = settings_text.slowing_variables(*_SLOWING_VARIABLES)
        # Without that variable, FlashInfer takes a verbose build for a debug build.
        if "FLASHINFER_JIT_DEBUG" not in os.environ:
            settings |= settings_text.slowing_variables("FLASHINFER_JIT_VERBOSE")
        delay = self.tuner.stream_delay_micro_secs
        if delay != inspect.signature(autotuner.AutoTuner).parameters["stream_delay_micro_secs"].default:
            settings["delay"] = delay
        return settings


@cache
def _libraries() -> dict[str, str]:
    return {name: release for name, release in autotuner._collect_metadata().items() if name != "gpu"}


def _constructor_arguments(runner: Any) -> dict[str, Any]:
    """Return the plain values that a runner was built with. FlashInfer's files leave them out of its key."""
    names = inspect.signature(type(runner).__init__).parameters
    return {
        name: value
        for name, value in vars(runner).items()
        if name.lstrip("_") in names and "device" not in name and _is_plain(value)
    }


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple):
        return bool(value) and all(map(_is_plain, value))
    return isinstance(value, int | float | Enum | torch.dtype) or (
        isinstance(value, str) and "/" not in value
    )
