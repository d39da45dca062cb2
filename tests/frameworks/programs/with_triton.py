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


extra = (1, 2) if "tuple-in-config" in sys.argv else 0
configs = [triton.Config({"BLOCK": block, "EXTRA": extra}) for block in (512, 1024)]


@triton.autotune(configs, ["size", "dtype"] if "dtype-in-key" in sys.argv else ["size"], do_bench=bench)
@triton.heuristics({"ROOM": lambda given: given["room"]})
@triton.jit
def double(
    x,
    size,
    room,
    dtype: tl.constexpr,
    WIDTH: tl.constexpr,
    ROOM: tl.constexpr,
    BLOCK: tl.constexpr,
    EXTRA: tl.constexpr,
):
    tl.static_assert(BLOCK <= ROOM)
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + places, WIDTH * tl.load(x + places, places < size).to(dtype), places < size)


room, width = 512 if "little-room" in sys.argv else 1024, 3 if "other-constant" in sys.argv else 2
if "enable" in sys.argv:
    import tunecache

    tunecache.enable()
double[(1,)](torch.zeros(64), 64, room, tl.float32, WIDTH=width)
stand_in_gpu.report(stand_in_gpu.launches[-1]["BLOCK"])
