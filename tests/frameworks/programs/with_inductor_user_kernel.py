"""Runs a user's Triton kernel in the form that Inductor generates for it. It has `reset_to_zero`."""

import sys

import stand_in_gpu
import torch
from torch._inductor import config
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.runtime.triton_heuristics import CachingAutotuner

SOURCE = """
import triton
import triton.language as tl
from torch._inductor.runtime import triton_heuristics
from torch._inductor.runtime.hints import DeviceProperties

@triton_heuristics.user_autotune(
    configs=[{"BLOCK": size, "SHAPE": (1, 2), "num_warps": 4, "num_stages": 3} for size in (512, 1024)],
    inductor_meta={
        "grid_type": "FixedGrid",
        "fixed_grid": [1, 1, 1],
        "extra_launcher_args": [],
        "kernel_name": "add_up",
        "backend_hash": "0",
    },
    triton_meta={
        "signature": {"total": "*fp32", "BLOCK": "constexpr", "SHAPE": "constexpr"},
        "device": DeviceProperties("cuda", index=0, multi_processor_count=132, cc=90, major=9, warp_size=32),
        "constants": {},
        "configs": [{}],
        "reset_to_zero": ("total",),
    },
    filename=__file__,
    custom_kernel=True,
)
@triton.jit
def add_up(total, BLOCK: tl.constexpr, SHAPE: tl.constexpr):
    tl.atomic_add(total, tl.sum(tl.full((BLOCK,), 1.0, tl.float32)))
"""

CachingAutotuner.bench = lambda _, launcher, *__: stand_in_gpu.milliseconds(launcher.config.kwargs["BLOCK"])
config.compile_threads = 2 if "workers" in sys.argv else 1
if "workers" in sys.argv:
    AsyncCompile.warm_pool()
    AsyncCompile.wait_pool_ready()
    assert AsyncCompile.use_process_pool()

compiler = AsyncCompile()
scope = {"kernel": compiler.triton("add_up", SOURCE, device_str="cuda")}
compiler.wait(scope)
totals = [torch.full((1,), 99.0) for _ in range(2)]
run = scope["kernel"].run
for total in totals:
    run(total, stream=0)
chosen = scope["kernel"].launchers[0].config.kwargs
stand_in_gpu.report(chosen["BLOCK"], totals=[total.item() for total in totals], shape=repr(chosen["SHAPE"]))
