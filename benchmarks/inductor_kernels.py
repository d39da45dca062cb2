"""Runs where PyTorch is installed: times Inductor's own lookups of many kernels, with either backend.

Each line of input is a JSON order, which a fresh fork carries out, and each line of output its answer.
"""

import json
import multiprocessing
import os
import sys
import time

import triton
from torch._inductor.codecache import torch_key
from torch._inductor.runtime.triton_heuristics import check_autotune_cache

from tunecache.plugins import inductor

_META = {"backend_hash": "h", "autotune_remote_cache": True, "autotune_local_cache": False}


def carry_out(kernels: int, variables: dict[str, str], save: bool) -> dict[str, object]:
    os.environ.update(variables)
    if "TUNECACHE_URL" in variables:
        inductor.turn_on()
    configs = [triton.Config({"XBLOCK": 1 << power}) for power in range(5, 11)]
    started = time.perf_counter()
    found = [check_autotune_cache(configs, f"/kernels/{number}.py", _META) for number in range(kernels)]
    milliseconds = (time.perf_counter() - started) * 1000
    if save:
        for number, (_, cache, _) in enumerate(found):
            cache.save(configs[number % len(configs)], 10**6)
    right = sum(chosen == [configs[number % len(configs)]] for number, (chosen, _, _) in enumerate(found))
    return {"milliseconds": milliseconds, "right": right}


def answer(line: str) -> None:
    print(json.dumps(carry_out(**json.loads(line))), flush=True)


torch_key()
for order in sys.stdin:
    child = multiprocessing.get_context("fork").Process(target=answer, args=[order])
    child.start()
    child.join()
    if child.exitcode:
        sys.exit(child.exitcode)
