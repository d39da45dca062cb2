"""One of two ranks under torchrun, with its rank as a constant. With `together`, each timing needs both."""

import json
import os
import sys
import time
from pathlib import Path

import stand_in_gpu
import torch
import triton
import triton.language as tl

variation, folder, rank = sys.argv[1], Path(sys.argv[2]), int(os.environ["RANK"])


def wait_for_both(step):
    (folder / f"{step}-{rank}").touch()
    deadline = time.monotonic() + 120
    while len(list(folder.glob(f"{step}-*"))) < 2:
        assert time.monotonic() < deadline, "the other rank never came"
        time.sleep(0.02)


def bench(launch, quantiles):
    if variation == "together":
        wait_for_both(f"timing{len(stand_in_gpu.timed)}")
    launch()
    return [stand_in_gpu.milliseconds(stand_in_gpu.launches[-1]["BLOCK"])] * len(quantiles)


@triton.autotune([triton.Config({"BLOCK": block}) for block in (512, 1024)], ["size"], do_bench=bench)
@triton.jit
def fill(x, size, RANK: tl.constexpr, BLOCK: tl.constexpr):
    places = tl.arange(0, BLOCK)
    tl.store(x + places, RANK, places < size)


# On a busy machine, a compile during the timing could take so long that the rank would seem stuck.
for block in (512, 1024):
    fill.fn.warmup(torch.zeros(64), 64, RANK=rank, BLOCK=block, grid=(1,))
wait_for_both("start")
fill[(1,)](torch.zeros(64), 64, RANK=rank)
report = {"timed": stand_in_gpu.timed, "chosen": fill.best_config.kwargs["BLOCK"]}
(folder / f"report-{rank}").write_text(json.dumps(report))
