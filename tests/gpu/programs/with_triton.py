"""Tunes and runs a Triton kernel that adds to its output, so that it needs `reset_to_zero`."""

import reporting
import torch
import triton
import triton.language as tl
from triton.runtime.autotuner import Autotuner

CONFIGS = [triton.Config({"BLOCK": block}) for block in (32, 64)]


@triton.autotune(configs=CONFIGS, key=["size"], reset_to_zero=["total"])
@triton.jit
def add_up(values, total, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total, tl.sum(tl.load(values + offsets, mask=offsets < size, other=0)))


reporting.count_calls(Autotuner, "_bench")
size = 4_000_000
values = reporting.to_gpu(torch.ones(size, dtype=torch.int32))
total = reporting.to_gpu(torch.tensor([size], dtype=torch.int32))
add_up[lambda meta: (triton.cdiv(size, meta["BLOCK"]),)](values, total, size)
reporting.check_output(lambda: total - size, torch.zeros(1))
reporting.report(str(add_up.best_config))
