"""Tests which errors keep a result from being shared."""

import pytest

from tunecache.plugins.common import machine_errors

CONFIG_ERRORS = [
    "OutOfResources: out of resource: shared memory, Required: 262144, Hardware limit: 232448.",
    "OutOfMemoryError: out of resource: triton_mm Required: 262144 Hardware limit:232448",
    "NoTritonConfigsError: No valid triton configs. OutOfMemoryError: out of resource: mm",
    "NoTritonConfigsError: No valid triton configs. PTXASError: Insufficient registers",
    "PTXASError: Feature 'tcgen05' not supported on .target 'sm_90a'",
    "SubprocException: Traceback\ntriton.compiler.errors.CompilationError: at 3:4",
    "CompileTimeAssertionFailure: at 2:4",
    "NotImplementedError: ",
    "RuntimeError: PassManager::run failed",
    "RuntimeError: CUDA error: CUBLAS_STATUS_NOT_SUPPORTED when calling cublasLtMatmul",
    "RuntimeError: No valid engine configs for this problem",
    "RuntimeError: Unsupported tile shape config 7 for MoE gemm.",
]
OTHER_ERRORS = [
    "OutOfMemoryError: CUDA out of memory",
    "RuntimeError: Triton Error [CUDA]: out of memory",
    "RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling cublasGemmEx",
    "RuntimeError: CUDA error: uncorrectable ECC error encountered",
    "RuntimeError: CUDA error: operation not supported on global/shared address space",
    "RuntimeError: the provided PTX was compiled with an unsupported toolchain",
    "RuntimeError: No valid engine configs: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    "NoTritonConfigsError: No valid triton configs. PTXASError: killed by signal 9",
    "SubprocException: Traceback\nOSError: No space left on device",
    "CppCompileError: g++: fatal error: Killed",
    "ValueError: nobody has seen this one before",
]


def error_from(line):
    name, _, text = line.partition(": ")
    return type(name, (Exception,), {})(text)


@pytest.mark.parametrize("line", CONFIG_ERRORS + OTHER_ERRORS)
def test_failure_is_the_configs_own_only_if_it_is_known_to_be(line):
    for failure in (error_from(line), line):
        assert (machine_errors.describe(failure) is None) == (line in CONFIG_ERRORS)


def test_wrapped_error_is_judged_by_its_cause_too():
    rejected, unknown = error_from("CompilationError: at 3:4"), RuntimeError("the config failed")
    unknown.__cause__ = rejected
    assert machine_errors.describe(unknown) is None
    rejected.__cause__ = MemoryError()
    assert machine_errors.describe(rejected).endswith("failed on this machine with CompilationError")


def test_error_that_cannot_be_printed_withholds_the_result():
    unprintable = type("Unprintable", (Exception,), {"__str__": None})
    assert machine_errors.describe(unprintable()) is not None
