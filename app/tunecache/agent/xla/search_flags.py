"""The settings under which XLA's search is weaker or wider than the default.

XLA's keys leave these out. A weaker search's config would be served to jobs that asked for a full search, and
a job that asked for a wider search would be served the default one's.
"""

import re
from collections.abc import Callable, Mapping

_UNOPTIMIZED_PTXAS = re.compile(r"(?<![\w-])(-O\W?[0-2]|--opt-level\W[0-2]|-g|--device-debug)(?![\w-])")


def is_true(value: str) -> bool:
    return value.lower() in ("true", "1")


def _is_false(value: str) -> bool:
    return not is_true(value)


def _number(is_weaker: Callable[[float], bool]) -> Callable[[str], bool]:
    def check(value: str) -> bool:
        try:
            return is_weaker(float(value))
        except ValueError:
            return False  # XLA refuses to start with such a value.

    return check


def _removes_backends(value: str) -> bool:
    """Return whether a list removes backends. One such as `+cudnn,+triton` only adds to the default."""
    return any(not backend.startswith("+") for backend in value.split(",") if backend)


# The numbers are XLA's defaults in JAX 0.10.2 to 0.12.2.
_WEAKENS_THE_SEARCH: dict[str, Callable[[str], bool]] = {
    # Nothing is timed.
    "xla_force_config": bool,
    "xla_gpu_experimental_cost_model_gemm_tiling_default": is_true,
    "xla_gpu_deterministic_ops": is_true,
    "xla_gpu_exclude_nondeterministic_ops": is_true,
    # Level 0 times nothing, and levels 1 to 3 do not check that a candidate's output is right.
    "xla_gpu_autotune_level": _number(lambda level: level < 4),
    "xla_gpu_autotune_gemm_rtol": _number(lambda tolerance: tolerance > 0.1),
    "xla_autotune_rtol": _number(lambda tolerance: tolerance > 0.1),
    # There are fewer candidates.
    "xla_candidate_configs_file": bool,
    "xla_gpu_override_gemm_autotuner": bool,
    "xla_gpu_gemm_autotuner_override_file": bool,
    "xla_gpu_override_triton_config": bool,
    "xla_gpu_override_triton_configs_file": bool,
    "xla_gpu_experimental_cost_model_gemm_tiling_options": bool,
    "xla_autotuner_preferred_backend": lambda backend: backend.upper() not in ("", "UNSPECIFIED_BACKEND"),
    "xla_config_assigner_backends": _removes_backends,
    "xla_gpu_experimental_autotune_backends": _removes_backends,
    "xla_gpu_experimental_disable_binary_libraries": is_true,
    "xla_gpu_cublas_fallback": _is_false,
    "xla_gpu_autotune_max_solutions": _number(lambda solutions: 0 < solutions < 128),
    "xla_gpu_cudnn_gemm_max_plans": _number(lambda plans: plans < 5),
    # The timing is less precise.
    "xla_gpu_autotune_num_timed_runs": _number(lambda runs: runs < 3),
    "xla_gpu_autotune_flush_l2_cache": _is_false,
    # The candidates are timed without the optimizations that other jobs compile them with.
    "xla_backend_optimization_level": _number(lambda level: level < 3),
    "xla_llvm_disable_expensive_passes": is_true,
    "xla_gpu_disable_gpuasm_optimizations": is_true,
    "xla_gpu_generate_debug_info": is_true,
    "xla_gpu_ptx_compiler_extra_flags": lambda flags: bool(_UNOPTIMIZED_PTXAS.search(flags)),
}
_WIDENS_THE_SEARCH: dict[str, Callable[[str], bool]] = {
    "xla_gpu_exhaustive_tiling_search": is_true,
    "xla_gpu_autotune_max_solutions": _number(lambda solutions: solutions == 0 or solutions > 128),
    "xla_gpu_cudnn_gemm_max_plans": _number(lambda plans: plans > 5),
}
_WEAKENING_VARIABLES = ("JAX_DISABLE_MOST_OPTIMIZATIONS", "CUDA_LAUNCH_BLOCKING")
_TRUE_IN_A_VARIABLE = ("1", "on", "t", "true", "y", "yes")


def weakening_setting(flags: Mapping[str, str], environment: Mapping[str, str]) -> str | None:
    """Name the first flag or variable that weakens XLA's search."""
    for name in _WEAKENING_VARIABLES:
        if environment.get(name, "").lower() in _TRUE_IN_A_VARIABLE:
            return name
    return _first_of(_WEAKENS_THE_SEARCH, flags)


def widening_flag(flags: Mapping[str, str]) -> str | None:
    return _first_of(_WIDENS_THE_SEARCH, flags)


def _first_of(tests: Mapping[str, Callable[[str], bool]], flags: Mapping[str, str]) -> str | None:
    return next((f"--{name}" for name, value in flags.items() if name in tests and tests[name](value)), None)
