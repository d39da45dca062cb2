"""Finds the environment that has PyTorch and the other tuners."""

import os
import subprocess

from tests.support.processes import ROOT


def frameworks_python():
    if python := os.environ.get("TEST_FRAMEWORKS_PYTHON"):
        return python
    return subprocess.check_output([ROOT / "scripts/frameworks-env"], text=True).strip()


def inference_python():
    if python := os.environ.get("TEST_INFERENCE_PYTHON"):
        return python
    return subprocess.check_output([ROOT / "scripts/inference-env"], text=True).strip()
