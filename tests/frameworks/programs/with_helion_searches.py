"""Has Helion tune one kernel with each of the searches that the arguments name, and reports on each."""

import inspect
import json
import os
import sys
from unittest import mock

import stand_in_gpu
from with_helion import double, helion, search, x

from helion.autotuner.base_search import BaseSearch  # isort: skip

SETTINGS = {
    "budget": {"autotune_budget_seconds": 1},
    "longer-budget": {"autotune_budget_seconds": 2},
    "generations": {"autotune_max_generations": 1},
    "effort": {"autotune_effort": "quick"},
    "overrides": {"autotune_config_overrides": {"num_warps": 1}},
    "seeds": {"autotune_seed_configs": [helion.Config(block_sizes=[512])]},
    "timeout": {"autotune_compile_timeout": 1},
    "unchecked": {"autotune_accuracy_check": False},
    "ignore-errors": {"autotune_ignore_errors": True},
    "benchmark": {"autotune_benchmark_fn": lambda functions, **_: [1.0] * len(functions)},
    "precision": {"dot_precision": "ieee"},
    "filter": {"autotune_config_filter": lambda config: config},
    "strict-cache": {"autotune_cache": "StrictLocalAutotuneCache"},
    "list": {"configs": [helion.Config(block_sizes=[size]) for size in (512, 1024)]},
    "harmless": {"autotune_random_seed": 1, "autotune_precompile_jobs": 1, "autotune_progress_bar": False},
}
VARIABLES = {
    "algorithm": {"HELION_AUTOTUNER": "PatternSearch"},
    "neighbours": {"HELION_CAP_AUTOTUNE_NUM_NEIGHBORS": "1"},
    "blocking": {"CUDA_LAUNCH_BLOCKING": "1"},
    "skip-cache": {"HELION_SKIP_CACHE": "1"},
}
OPTIONS = {"options": {"copies": 1}}

helion.autotuner.PatternSearch.autotune = helion.autotuner.FiniteSearch._autotune_with_logging = search
# Helion 1.4 has no method between the one that the plugin watches and its real search.
if not hasattr(BaseSearch, "_autotune_with_logging"):
    helion.autotuner.FiniteSearch.stand_in = search
    inspect.unwrap(BaseSearch.autotune).__code__ = (lambda self: self.stand_in()).__code__
report = {}
for name in sys.argv[1:]:
    stand_in_gpu.timed.clear()
    with mock.patch.dict(os.environ, VARIABLES.get(name, {})):
        kernel = helion.kernel(double.fn, **SETTINGS.get(name, {}))
        if name in ("filter", "strict-cache", "list", "skip-cache"):
            # The warning gives this name. Helion cannot compile a renamed kernel, so that step is left out.
            kernel.name = name
            kernel.bind([x]).set_config = lambda config: None
        config = kernel.autotune([x], force=False, **OPTIONS.get(name, {}))
    report[name] = {"timed": len(stand_in_gpu.timed), "chosen": config.block_sizes[0]}
print(json.dumps(report))
