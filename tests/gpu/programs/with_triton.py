"""Tunes and runs a Triton kernel that adds to its output, so that it needs `reset_to_zero`."""

import reporting
import torch
import triton
import triton.language as tl
from triton.runtime.autotuner import Autotuner

CONFIGS = [
    triton.Config({"BLOCK": block}, num_warps=warps) for block in (256, 1024, 4096) for warps in (2, 4, 8)
]


@triton.autotune(configs=CONFIGS, key=["size"], reset_to_zero=["total"])
@triton.jit
def add_up(values, total, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total, tl.sum(tl.load(values + offsets, mask=offsets < size, other=0)))


reporting.count_calls(Autotuner, "_bench")
size = 4_000_000
values = torch.ones(size, dtype=torch.int32, device="cuda")
total = torch.full((1,), 7, dtype=torch.int32, device="cuda")
add_up[lambda meta: (triton.cdiv(size, meta["BLOCK"]),)](values, total, size)
assert total.item() == size
reporting.report(str(add_up.best_config))
