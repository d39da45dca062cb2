"""Launches a kernel of `@triton.autotune`. An argument names a variation."""

import sys

import stand_in_gpu
import torch
import triton
import triton.language as tl


def bench(launch, quantiles):
    if "failing" in sys.argv:
        raise ZeroDivisionError("the user's own")
    launch()
    return [stand_in_gpu.milliseconds(stand_in_gpu.launches[-1]["BLOCK"])] * len(quantiles)


key = ["size", "dtype"] if "key-is-no-json" in sys.argv else ["size"]


@triton.autotune([triton.Config({"BLOCK": block}) for block in (512, 1024)], key, do_bench=bench)
@triton.jit
def double(x, size, dtype: tl.constexpr, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + places, 2 * tl.load(x + places, places < size).to(dtype), places < size)


double[(1,)](torch.zeros(64), 64, tl.float32)
stand_in_gpu.report(stand_in_gpu.launches[-1]["BLOCK"])
