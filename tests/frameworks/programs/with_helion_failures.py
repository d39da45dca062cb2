"""Has Helion tune one kernel for each argument, while its real benchmark code meets the error that it names.

The config that fails is the fastest. With HEALTHY=1, none does.
"""

import json
import os
import sys
import tempfile
from unittest import mock

import stand_in_gpu
import torch
from with_helion import double, helion, x

from helion.autotuner import benchmark_provider, benchmark_worker, precompile_future  # isort: skip

OUT_OF_MEMORY = RuntimeError("Triton Error [CUDA]: out of memory")
# Each has the place where the config fails, and the error.
FAILURES = {
    "out-of-memory": ("process", OUT_OF_MEMORY),
    "worker-out-of-memory": ("worker", OUT_OF_MEMORY),
    "worker-killed": ("worker", benchmark_worker.BenchmarkWorkerDied("worker pipe closed")),
    "compiler-out-of-memory": ("compiler", OUT_OF_MEMORY),
    "not-compiled": ("compiler", RuntimeError("PassManager::run failed")),
    "too-large": ("process", RuntimeError("out of resource: shared memory")),
    "filter": ("process", OUT_OF_MEMORY),  # The plugin cannot share a search that has a filter.
    "too-slow": ("worker", benchmark_worker.BenchmarkTimeout("benchmark timeout after 30.0s")),
}


def compiles_in_a_fork(provider, config, error):
    arguments = (provider.kernel.compile_config(config), [torch.empty(provider.args[0].shape)])
    with tempfile.TemporaryDirectory() as folder, mock.patch("triton.compiler.compile", side_effect=error):
        context = provider._precompile_context()
        return precompile_future.PrecompileFuture.create(
            context, config, *arguments, f"{folder}/result", None
        )()


def search(self, **_):
    self._prepare()
    blocks = [512, 1024]
    if not os.environ.get("HEALTHY"):
        place, error = FAILURES[name]
        config = helion.Config(block_sizes=[blocks.pop(0)])
        launch = mock.Mock(side_effect=error)
        if place == "worker":
            self.benchmark_provider._precompile_args_path = os.devnull
            launch = self.kernel.compile_config(config)
        if place != "compiler" or compiles_in_a_fork(self.benchmark_provider, config, error):
            with mock.patch.object(benchmark_worker.BenchmarkWorker, "run", side_effect=error):
                assert self.benchmark_provider._benchmark_function(config, launch) == float("inf")
    self.best_perf_so_far = 1.0
    return helion.Config(block_sizes=[min(blocks, key=stand_in_gpu.milliseconds)])


helion.autotuner.LFBOTreeSearch.autotune = search
benchmark_provider.LocalBenchmarkProvider._compute_baseline = lambda provider: (None, [], None)
benchmark_provider.synchronize_device = lambda: None
report = {}
for name in sys.argv[1:]:
    stand_in_gpu.timed.clear()
    with x.fake_mode:
        own_size = torch.empty(4096 + 16 * list(FAILURES).index(name), device=x.device)
    settings = {"autotune_config_filter": lambda config: config} if name == "filter" else {}
    kernel = helion.kernel(double.fn, autotune_accuracy_check=False, **settings)
    (block,) = kernel.autotune([own_size], force=False).block_sizes
    report[name] = {"timed": len(stand_in_gpu.timed), "chosen": block}
print(json.dumps(report))
