import pytest

from tunecache.agent.xla.flags import UserFlags


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("JAX_DISABLE_MOST_OPTIMIZATIONS", "True"),
        ("CUDA_LAUNCH_BLOCKING", "1"),
        ("XLA_FLAGS", "--xla_backend_optimization_level=0"),
        ("XLA_FLAGS", "--xla_llvm_disable_expensive_passes"),
        ("XLA_FLAGS", "--xla_gpu_generate_debug_info=true"),
        ("XLA_FLAGS", "--xla_gpu_ptx_compiler_extra_flags=-O0"),
        ("XLA_FLAGS", "--xla_gpu_ptx_compiler_extra_flags='-v --opt-level 1'"),
        ("XLA_FLAGS", "--xla_gpu_ptx_compiler_extra_flags='-v -g'"),
    ],
)
def test_unoptimized_or_distorted_timing_is_a_weaker_search(variable, value):
    cause = value.partition("=")[0] if variable == "XLA_FLAGS" else variable
    assert UserFlags({variable: value}).weaker_search.startswith(cause)


def test_flags_at_their_defaults_make_the_search_neither_weaker_nor_wider():
    text = (
        "--xla_force_config= --xla_gpu_autotune_level=0 --xla_gpu_autotune_level=4 "
        "--xla_gpu_cublas_fallback=true --xla_gpu_autotune_max_solutions=128 "
        "--xla_config_assigner_backends=+cudnn --xla_gpu_exhaustive_tiling_search=false "
        "--xla_backend_optimization_level=3 --xla_gpu_ptx_compiler_extra_flags='-O3 --generate-line-info'"
    )
    flags = UserFlags({"XLA_FLAGS": text, "JAX_DISABLE_MOST_OPTIMIZATIONS": "0"})
    assert (flags.weaker_search, flags.wider_search) == (None, None)


@pytest.mark.parametrize(
    "flag",
    [
        "--xla_gpu_exhaustive_tiling_search",
        "--xla_gpu_autotune_max_solutions=0",
        "--xla_gpu_cudnn_gemm_max_plans=9",
    ],
)
def test_wider_search_is_not_weaker(flag):
    flags = UserFlags({"XLA_FLAGS": flag})
    assert (flags.weaker_search, flags.wider_search) == (None, flag.partition("=")[0])
