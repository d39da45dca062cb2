"""Tunes a Helion kernel with a short search, and runs it."""

import json

import reporting
import torch
from importable_helion import helion, hl


@helion.kernel(
    autotune_effort="quick",
    autotune_max_generations=1,
    autotune_budget_seconds=45,
    autotune_progress_bar=False,
)
def double(x):
    out = torch.empty_like(x)
    for tile in hl.tile(x.size()):
        out[tile] = 2 * x[tile]
    return out


# Helion times its configs in a spawned process, which imports this file again.
if __name__ == "__main__":
    reporting.count_calls(helion.autotuner.base_search.BaseSearch, "autotune")
    values = torch.randn(2048, 1024)
    x = reporting.to_gpu(values)
    config = double.autotune([x], force=False)
    reporting.check_output(lambda: double(x), 2 * values)
    reporting.report(json.loads(config.to_json()))
