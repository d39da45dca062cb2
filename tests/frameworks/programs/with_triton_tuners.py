"""Launches one kernel through several autotuners, which the arguments name, and reports on each."""

import contextlib
import enum
import json
import os
import sys
from functools import partial
from unittest import mock

import stand_in_gpu
import torch
import triton
import triton.language as tl
import triton.testing
from triton.runtime.errors import PTXASError


def bench(launch, quantiles, rep=100, warmup=25):
    launch()
    block = stand_in_gpu.launches[-1]["BLOCK"]
    time = stand_in_gpu.milliseconds(block)
    if "faulty" in sys.argv:
        if name == "disk-full" and block == 1024:
            raise PTXASError("ptxas fatal : No space left on device")
        if name == "caught" and block == 1024:
            time = float("inf")
        time = {"infinite": float("inf"), "nan": float("nan")}.get(name, time)
    if name == "too-many-registers" and block == 1024:
        raise PTXASError("ptxas fatal : (C7602) Insufficient registers (24) to compile instruction")
    return [time] * len(quantiles)


triton.testing.do_bench = bench  # Triton's default benchmark


@triton.jit
def add_up(total, case, BLOCK: tl.constexpr, EXTRA: tl.constexpr):
    tl.atomic_add(total, tl.sum(tl.full((BLOCK,), 1.0, tl.float32)))


class Mode(enum.IntEnum):
    FAST = 1


class Labelled(triton.Config):
    """A config that has a non-JSON attribute, equals only itself, and launches with one more argument."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, block):
        super().__init__({"BLOCK": block})
        self.label = object()

    def all_kwargs(self):
        return super().all_kwargs() | {"EXTRA": 0}


def configs(extra=0, **options):
    return [triton.Config({"BLOCK": block, "EXTRA": extra}, **options) for block in (512, 1024)]


def fill_when_resetting(given, reset_only=False):
    if reset_only:
        given["total"].fill_(given["BLOCK"])


def shorter(rep):
    return lambda launch, quantiles: bench(launch, quantiles, rep=rep)


class Timer:
    def __init__(self, rep):
        self.rep = rep

    def __call__(self, launch, quantiles):
        return bench(launch, quantiles, rep=self.rep)


OPTIONS = {
    "reset_to_zero": {"reset_to_zero": ["total"]},
    "restore_value": {"restore_value": ["total"]},
    "pre_hook": {"pre_hook": fill_when_resetting},
    "post_hook": {"post_hook": lambda given, exception: given["total"].fill_(7)},
    "subclass": {"configs": [Labelled(512), Labelled(1024)]},
    "config-hook": {"configs": configs(pre_hook=lambda given: given["total"].fill_(given["BLOCK"] + 1))},
    "enum": {"configs": configs(Mode.FAST)},
    "nan-in-config": {"configs": configs(float("nan"))},
    "search:rep": {"rep": 1},
    "search:warmup": {"warmup": 0},
    "search:closure-1": {"do_bench": shorter(1)},
    "search:closure-2": {"do_bench": shorter(2)},
    "search:object-1": {"do_bench": Timer(1)},
    "search:object-2": {"do_bench": Timer(2)},
    "search:method-1": {"do_bench": Timer(1).__call__},
    "search:method-2": {"do_bench": Timer(2).__call__},
    "search:partial": {"do_bench": partial(bench, rep=1)},
    "search:pruned": {
        "configs": [*configs(), triton.Config({"BLOCK": 256, "EXTRA": 0})],
        "prune_configs_by": {"perf_model": lambda **given: given["BLOCK"], "top_k": 2},
    },
}
VARIABLES = {
    "search:blocking": {"CUDA_LAUNCH_BLOCKING": "1"},
    "search:ptxas": {"PTXAS_OPTIONS": "-O0"},
}

report = {}
for name in sys.argv[1:]:
    if name == "faulty":
        continue
    options = {"configs": configs(), "key": ["case"]} | OPTIONS.get(name, {})
    tuner = triton.autotune(**options)(add_up)
    if name == "search:assigned":
        tuner.do_bench = shorter(3)
    keywords = {"debug": True} if name == "search:debug" else {}
    total, case = torch.full((1,), 99.0), sum(name.partition(":")[0].encode())
    stand_in_gpu.timed.clear()
    if name == "warm-up" and "faulty" in sys.argv:
        triton.heuristics({})(tuner).warmup(total, case, grid=(1,))
    else:
        with contextlib.redirect_stdout(sys.stderr), mock.patch.dict(os.environ, VARIABLES.get(name, {})):
            tuner[(1,)](total, case, **keywords)
    report[name] = {
        "timed": len(stand_in_gpu.timed),
        "chosen": tuner.best_config.kwargs["BLOCK"],
        "total": total.item(),  # The stand-in's launch changes nothing.
        "own_objects": all(
            any(config is offered for offered in options["configs"])
            for config in (tuner.best_config, *tuner.configs_timings)
        ),
        "has_bench_time": hasattr(tuner, "bench_time"),
    }
print(json.dumps(report))
