"""Has 8 threads launch one kernel at once: a generated one, one of the user's, and a reduction.

A launch adds 1 to its output. With `tune-first`, one thread launches each kernel before the others start.
"""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import stand_in_gpu
import torch
from torch._inductor import config
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.runtime.triton_heuristics import CachingAutotuner

THREADS, LAUNCHES = 8, 50
SOURCE = """
import triton
import triton.language as tl
from torch._inductor.runtime import triton_heuristics
from torch._inductor.runtime.hints import DeviceProperties, HeuristicType

@triton_heuristics.{heuristic},
    inductor_meta={{"kernel_name": "add_one", "backend_hash": "0", **{inductor_meta}}},
    triton_meta={{
        "signature": {{"total": "*fp32", "xnumel": "i32", "{block}": "constexpr"}},
        "device": DeviceProperties(
            "cuda", 0, multi_processor_count=132, cc=90, major=9, warp_size=32, max_threads_per_block=1024,
            regs_per_multiprocessor=65536, max_threads_per_multi_processor=2048,
        ),
        "constants": {{}},
        "configs": [{{}}],
        **{triton_meta},
    }},
    filename=__file__,
)
@triton.jit
def add_one(total, xnumel, {block}: tl.constexpr):
    tl.atomic_add(total, 1.0)
"""
GENERATED = SOURCE.format(
    heuristic="pointwise(size_hints={'x': 1 << 20}",
    inductor_meta={"grid_type": "Grid1D", "coordinate_descent_tuning": True},
    triton_meta={},
    block="XBLOCK",
)
USERS = SOURCE.format(
    heuristic="user_autotune([{'XBLOCK': size, 'num_warps': 4, 'num_stages': 1} for size in (256, 512)]",
    inductor_meta={"grid_type": "FixedGrid", "fixed_grid": [1, 1, 1], "extra_launcher_args": []},
    triton_meta={"reset_to_zero": ("total",)},
    block="XBLOCK",
)
# It takes so many registers that Inductor adds configs with smaller blocks.
REDUCTION = SOURCE.format(
    heuristic="cached_autotune({'x': 1 << 20, 'r0_': 1024}, heuristic_type=HeuristicType.REDUCTION, "
    "configs=[triton.Config({'R0_BLOCK': size}) for size in (512, 1024)]",
    inductor_meta={"grid_type": "Grid1D"},
    triton_meta={},
    block="R0_BLOCK",
)


def block_of(launcher):
    (size,) = launcher.config.kwargs.values()
    return size


def bench(kernel, launcher, *_):
    time.sleep(0.01)  # A real timer lets other threads run too.
    return stand_in_gpu.milliseconds(block_of(launcher))


def launch(launcher, *arguments):
    (total,) = (argument for argument in arguments if isinstance(argument, torch.Tensor))
    total += 1


def launch_together(kernel, barrier):
    total = torch.zeros(1)
    barrier.wait()
    for _ in range(LAUNCHES):
        kernel.run(total, 1, stream=0)
    return total.item()


CachingAutotuner.bench = bench
stand_in_gpu._Launcher.__call__ = launch
stand_in_gpu._Driver.utils.load_binary = lambda *_: (1, 1, 128, 0, 1024)
config.compile_threads = 1
sys.setswitchinterval(1e-5)
totals, chosen = [], []
for source in (GENERATED, USERS, REDUCTION):
    kernel = AsyncCompile().triton("add_one", source, device_str="cuda")
    if "tune-first" in sys.argv:
        kernel.run(torch.zeros(1), 1, stream=0)
    with ThreadPoolExecutor(THREADS) as pool:
        totals += pool.map(launch_together, [kernel] * THREADS, [threading.Barrier(THREADS)] * THREADS)
    chosen.append(block_of(kernel.launchers[0]))
stand_in_gpu.report(chosen, totals=totals)
