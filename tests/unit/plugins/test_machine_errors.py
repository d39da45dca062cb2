"""Tests which errors keep a result from being shared."""

import pytest

from tunecache.plugins.common import machine_errors


@pytest.mark.parametrize(
    ("name", "text", "is_machines"),
    [
        ("OutOfMemoryError", "CUDA out of memory", True),
        ("OutOfMemoryError", "out of resource: triton_mm Required: 262144 Hardware limit:232448", False),
        ("NoTritonConfigsError", "No valid triton configs. OutOfMemoryError: out of resource: mm", False),
        ("NoTritonConfigsError", "No valid triton configs. OutOfResources: out of resource", False),
        ("NoTritonConfigsError", "No valid triton configs. PTXASError: killed by signal 9", True),
        ("NoTritonConfigsError", "No valid triton configs. PTXASError: Insufficient registers", False),
        ("SubprocException", "Traceback\nOSError: No space left on device", True),
        ("SubprocException", "Traceback\nCompilationError: at 3:4", False),
        ("CppCompileError", "g++: fatal error: Killed", True),
        ("ValueError", "OSError: this is only text", False),
    ],
)
def test_only_errors_that_another_machine_would_not_get_count(name, text, is_machines):
    error = type(name, (Exception,), {})(text)
    assert (machine_errors.describe(error) is not None) == is_machines
