"""Launches one kernel from eight threads, with sizes that they share and sizes of their own.

It does so through several autotuners, and reports every output. With `in-turn`, the threads run one after
another, which is the only way in which Triton by itself can tune them.
"""

import gc
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import stand_in_gpu
import torch
import triton
import triton.language as tl

THREADS = 8
launched = threading.local()
saved, tensors = [], []


@triton.jit(do_not_specialize=["size"])
def add_size(total, size, BLOCK: tl.constexpr):
    tl.atomic_add(total, size)


def run_on_cpu(launcher, *arguments):
    total, size, launched.block = arguments[-3:]
    time.sleep(0.001)  # Another thread runs meanwhile.
    total += size


def bench(launch, quantiles):
    launch()
    return [stand_in_gpu.milliseconds(launched.block)] * len(quantiles)


def configs(**options):
    return [triton.Config({"BLOCK": block}, **options) for block in (512, 1024)]


def save(given, reset_only=False):
    if not reset_only:
        saved.append(given["total"].clone())


# Each has the autotuner's options, and the value that a thread's output starts with.
TUNERS = {
    "reset_to_zero": ({"reset_to_zero": ["total"]}, lambda thread: 0),
    "restore_value": ({"restore_value": ["total"]}, lambda thread: thread),
    "own-hooks": (
        {"pre_hook": save, "post_hook": lambda given, exception: given["total"].copy_(saved.pop())},
        lambda thread: thread,
    ),
    "config-hook": ({"configs": configs(pre_hook=lambda given: given["total"].fill_(7))}, lambda thread: 0),
}


def outputs_of(number, options, start):
    tuner = triton.autotune(**{"configs": configs(), "key": ["size"], "do_bench": bench} | options)(add_size)

    def serve(thread):
        outputs = []
        for size in (10, 20 + thread, 10, 11, 30 + thread):
            total = torch.tensor([start(thread)], dtype=torch.int32)
            tuner[(1,)](total, 100 * number + size)
            outputs.append((total, launched.block))
            tensors.append(weakref.ref(total))
        return outputs

    with ThreadPoolExecutor(1 if "in-turn" in sys.argv else THREADS) as pool:
        served = list(pool.map(serve, range(THREADS)))
    return [[(total.item(), block) for total, block in outputs] for outputs in served]


# Each of Triton's own launches races for a few instructions. So threads switch only where one of them waits.
sys.setswitchinterval(1000)
stand_in_gpu._Launcher.__call__ = run_on_cpu
for block in (512, 1024):
    add_size[(1,)](torch.zeros(1, dtype=torch.int32), 0, BLOCK=block, **triton.Config({}).all_kwargs())
gc.disable()
outputs = {name: outputs_of(number, *TUNERS[name]) for number, name in enumerate(TUNERS)}
stand_in_gpu.report(outputs)
assert not any(tensor() is not None for tensor in tensors), "a launch's tensor was kept alive"
