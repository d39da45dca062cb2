"""`make test-gpu` on a machine that has only this checkout and a folder of wheels."""

import os
import subprocess
import sys

import pytest

from tests.support.processes import ROOT, free_port

pytestmark = pytest.mark.packaging


def test_gpu_check_installs_without_a_network_and_fails_if_it_has_nothing_to_check(tmp_path):
    settings = [f"PYTHON={sys.executable}", f"WHEELS={tmp_path / 'wheels'}", f"GPU_VENV={tmp_path / 'venv'}"]
    subprocess.run(["make", "gpu-wheels", *settings], cwd=ROOT, check=True)

    offline = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "TEST_"))}
    offline |= {"PIP_CONFIG_FILE": os.devnull, "PIP_PROXY": f"http://127.0.0.1:{free_port()}"}
    one_test = "ARGS=--numprocesses 0 -k 'lock_file and triton'"
    done = subprocess.run(
        ["make", "test-gpu", *settings, one_test], cwd=ROOT, env=offline, capture_output=True, text=True
    )
    # The test has started its server by the time it finds that this Python has no framework.
    assert f"{sys.executable} has neither JAX nor PyTorch" in done.stdout, done.stdout + done.stderr
    assert done.returncode != 0
