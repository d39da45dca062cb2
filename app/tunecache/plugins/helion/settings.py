"""Finds the ways in which a Helion search differs from the default one, for its key."""

import inspect
import os
from enum import Enum
from typing import Any

from helion.autotuner import LFBOTreeSearch
from helion.autotuner.effort_profile import get_effort_profile

from ..common import settings_text

# The defaults are written out, since Helion takes its own from the environment.
# Helion's key already covers best-of-k, input banks, the L2 sweep and the benchmark prelude.
_DEFAULTS: dict[str, object] = {
    "allow_warp_specialize": True,
    "autotune_accuracy_check": True,
    "autotune_adaptive_timeout": True,
    "autotune_baseline_atol": None,
    "autotune_baseline_fn": None,
    "autotune_baseline_rtol": None,
    "autotune_benchmark_fn": None,
    "autotune_benchmark_subprocess": True,
    "autotune_benchmark_timeout": 30,
    "autotune_best_available_max_cache_scan": 500,
    "autotune_best_available_max_configs": 20,
    "autotune_budget_seconds": None,
    "autotune_compile_timeout": 60,
    "autotune_config_overrides": {},
    "autotune_force_persistent": False,
    "autotune_fp8_accuracy": "ulp",
    "autotune_handoff": False,
    "autotune_ignore_errors": False,
    "autotune_initial_population_strategy": None,
    "autotune_max_generations": None,
    "autotune_rebenchmark_threshold": None,
    "autotune_search_acf": [],
    "autotune_seed_configs": None,
    "autotune_suspicious_rebenchmark_ratio": None,
    "autotune_with_torch_compile_fusion": False,
    "autotune_worker_start_timeout": None,
    "disable_autotuner_heuristics": False,
    # These change the code that is timed.
    "debug_dtype_asserts": False,
    "dot_precision": "tf32",
    "fast_math": False,
    "index_dtype": None,
    "megakernel_timeline": None,
    "persistent_reserved_sms": 0,
    "split_k_reduction": "accumulator",
    "triton_do_not_specialize": False,
}
# The searches read these from the environment, without a field in Helion's settings.
_VARIABLES = (
    "HELION_AUTOTUNER_INITIAL_POPULATION",
    "HELION_AUTOTUNE_FINISHING_ROUNDS",
    "HELION_AUTOTUNE_L2_FLUSH",
    "HELION_AUTOTUNE_PALLAS_RANK_BY",
    "HELION_AUTOTUNE_TARGET_REGIME",
)
_VARIABLE_PREFIXES = ("HELION_AUTOTUNE_FINAL_", "HELION_BENCHMARK_", "HELION_CAP_")


def changes(search: Any) -> list[str] | None:
    """Return text for each difference from a default search, or None if no key could describe the search."""
    settings = search.settings
    # These two decide which configs are correct, and may depend on anything in the process.
    # Helion's key covers its own `AccuracyCheck`, a class that older releases lack.
    check = settings.autotune_baseline_accuracy_check_fn
    if settings.autotune_config_filter or not (check is None or type(check).__name__ == "AccuracyCheck"):
        return None
    if (algorithm := _algorithm(search)) is None:
        return None
    changed = {
        name.removeprefix("autotune_"): value
        for name, default in _DEFAULTS.items()
        if (value := getattr(settings, name, default)) != default
    }
    for name, value in os.environ.items():
        if value.strip() and (name in _VARIABLES or name.startswith(_VARIABLE_PREFIXES)):
            changed[name] = value.strip()
    if type(search) is not LFBOTreeSearch:
        changed[type(search).__qualname__] = algorithm
    elif algorithm != _algorithm(_default_search(search)):
        changed["options"] = algorithm  # For example, `kernel.autotune(args, copies=1)`.
    return settings_text.format_settings(changed | settings_text.slowing_variables())


def _algorithm(search: Any) -> Any:
    """Return the options of a search's algorithm, or None if they are not known."""
    if hasattr(search, "_algorithm_cache_policy"):
        return search._algorithm_cache_policy()
    # Helion 1.4 lacks that method. Its main algorithms keep each option in an attribute of the same name.
    names = inspect.signature(type(search)).parameters.keys() - {"kernel", "args"}
    options = {name: getattr(search, name, NotImplemented) for name in names}
    is_known = all(isinstance(value, int | float | Enum | None) for value in options.values())
    return options if is_known else None


def _default_search(search: Any) -> Any:
    """Return the search that Helion builds for the same kernel and settings when it is given no options."""
    profile = get_effort_profile(search.settings.autotune_effort)
    options = LFBOTreeSearch.get_kwargs_from_profile(profile, search.settings)
    accepted = inspect.signature(LFBOTreeSearch).parameters
    return LFBOTreeSearch(
        search.kernel, search.args, **{name: options[name] for name in options if name in accepted}
    )
