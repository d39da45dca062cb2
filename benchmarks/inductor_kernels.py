"""Times Inductor's own lookups of many kernels, with either backend. It runs where PyTorch is installed.

Each line of input is a JSON request. A new forked process handles it and prints one line of JSON.
"""

import json
import multiprocessing
import os
import sys
import time

import triton
from torch._inductor.codecache import torch_key
from torch._inductor.runtime.triton_heuristics import check_autotune_cache

from tunecache.plugins.common import results
from tunecache.plugins.inductor import kernels as plugin

_META = {"backend_hash": "h", "autotune_remote_cache": True, "autotune_local_cache": False}


def time_lookups(kernels: int, variables: dict[str, str], save: bool) -> dict[str, object]:
    os.environ.update(variables)
    if "TUNECACHE_URL" in variables:
        plugin.install()
        results.begin()  # This starts the agent, as `run` does before the command.
    configs = [triton.Config({"XBLOCK": 1 << power}) for power in range(5, 11)]
    started = time.perf_counter()
    lookups = [check_autotune_cache(configs, f"/kernels/{number}.py", _META) for number in range(kernels)]
    milliseconds = (time.perf_counter() - started) * 1000
    if save:
        for number, (_, cache, _) in enumerate(lookups):
            cache.save(configs[number % len(configs)], 10**6)
    correct = sum(chosen == [configs[number % len(configs)]] for number, (chosen, _, _) in enumerate(lookups))
    return {"milliseconds": milliseconds, "correct": correct}


def handle_request(line: str) -> None:
    print(json.dumps(time_lookups(**json.loads(line))), flush=True)


torch_key()
for request in sys.stdin:
    child = multiprocessing.get_context("fork").Process(target=handle_request, args=[request])
    child.start()
    child.join()
    if child.exitcode:
        sys.exit(child.exitcode)
