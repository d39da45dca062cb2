"""Tunes a Helion kernel with a short search, and runs it."""

import helion
import helion.language as hl
import reporting
import torch
from helion.autotuner.base_search import BaseSearch


@helion.kernel(autotune_effort="quick", autotune_max_generations=1, autotune_progress_bar=False)
def double(x):
    out = torch.empty_like(x)
    for tile in hl.tile(x.size()):
        out[tile] = 2 * x[tile]
    return out


reporting.count_calls(BaseSearch, "autotune")
x = torch.randn(2048, 1024, device="cuda")
config = double.autotune([x], force=False)
torch.testing.assert_close(double(x), 2 * x)
reporting.report(config.to_json())
