"""Reports the time that Inductor spends choosing among matmul and convolution templates.

That choice, which `max-autotune` makes, is not shared.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from torch._inductor.codecache import PersistentCache

from . import compat, reports

_lookup = PersistentCache.lookup


def install() -> None:
    compat.require_parameters(_lookup, "self", "choices", "op", "inputs", "benchmark", "hint_override")
    PersistentCache.lookup = _reporting_lookup


@wraps(_lookup)
def _reporting_lookup(
    self: Any,
    choices: Any,
    op: str,
    inputs: str,
    benchmark: Callable[[Any], Any] | None,
    hint_override: int | None = None,
) -> Any:
    timed = benchmark and reports.unshared_tuning(f"Inductor's choice of a template for {op}")(benchmark)
    return _lookup(self, choices, op, inputs, timed, hint_override)
