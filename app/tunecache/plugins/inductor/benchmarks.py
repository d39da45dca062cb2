"""Finds the settings that change what Inductor measures, and that its own keys leave out.

Only those that differ from their defaults are in a key, so a new one here does not change the usual keys.
"""

import os

from torch._inductor import config

from ..common import settings_text

# Inductor writes its other search settings into each kernel's source, which its own key covers.
_DEFAULTS = {
    "autotune_lookup_table": {},
    "inductor_default_autotune_rep": 100,
    "inductor_default_autotune_warmup": 25,
    "profile_bandwidth_with_do_bench_using_profiling": False,
    "test_configs.distort_benchmarking_result": "",
    "use_experimental_benchmarker": True,
    "use_torch_profiler_benchmarker": False,
}


def changed_settings(*, is_cpu: bool = False) -> list[str]:
    """Return the settings of the benchmark and the compiler that differ from their defaults, as text."""
    changes: dict[str, object] = {
        name: value
        for name, default in _DEFAULTS.items()
        if (value := getattr(config, name, default)) != default
    }
    if not is_cpu:
        changes |= settings_text.slowing_variables()
    elif config.aot_inductor.debug_compile or os.environ.get("TORCHINDUCTOR_DEBUG_COMPILE") == "1":
        changes["debug_compile"] = True  # The C++ compiler then does not optimise.
    return settings_text.format_settings(changes)
