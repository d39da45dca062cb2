import os
import sys
import time

import pytest

from tests.gpu.gpus import Builder, Gpu, installed_releases
from tests.support.frameworks import frameworks_python
from tests.support.xla import python_with

# This leaves a minute for the installation, so that `make test-gpu` ends within 8 minutes whatever hangs.
REAL_DEADLINE = time.monotonic() + 7 * 60


@pytest.fixture
def ns(embedded):
    return embedded.namespace()


@pytest.fixture
def gpu(request):
    framework, is_simulated, jax_release = request.param
    python = os.environ.get("TEST_GPU_PYTHON") or _default_python(framework, is_simulated, jax_release)
    installed = installed_releases(python)
    if not installed:
        pytest.fail(f"{python} has neither JAX nor PyTorch. Name another in TEST_GPU_PYTHON.", pytrace=False)
    if framework not in installed:
        pytest.skip(f"{python} does not have {framework}")
    return Gpu(framework, python, is_simulated, time.monotonic() + 3600 if is_simulated else REAL_DEADLINE)


def _default_python(framework, is_simulated, jax_release):
    if not is_simulated:
        return sys.executable
    if framework == "jax":
        return python_with(jax_release)
    return frameworks_python()


@pytest.fixture
def first(gpu, ns, tmp_path):
    return Builder(gpu, ns, tmp_path / "first", fastest=16)


@pytest.fixture
def second(gpu, ns, tmp_path):
    return Builder(gpu, ns, tmp_path / "second", fastest=64)
