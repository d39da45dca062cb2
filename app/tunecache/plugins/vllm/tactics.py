"""Keeps vLLM from skipping FlashInfer's tuner because of its own file of tactics, which outlives a bump.

The tuner then looks each tactic up in the cache, and times only those that are missing.
"""

from functools import wraps
from pathlib import Path
from typing import Any

from vllm.model_executor.warmup import kernel_warmup

from ..bootstrap import hook
from ..common import compat, connection, reports, results

NEEDS: compat.Needs = {kernel_warmup: ["_autotune_cache_fingerprint(path)"]}

_fingerprint = kernel_warmup._autotune_cache_fingerprint


def install() -> None:
    compat.require(NEEDS)
    kernel_warmup._autotune_cache_fingerprint = _fingerprint_in_outage


@wraps(_fingerprint)
def _fingerprint_in_outage(path: Path) -> Any:
    """vLLM's ranks compare these, and none reads its file unless all have one."""
    with reports.catch_errors():
        if "flashinfer.autotuner" in hook.installed and (
            results.is_available() or connection.config().check_option
        ):
            return None
    return _fingerprint(path)
