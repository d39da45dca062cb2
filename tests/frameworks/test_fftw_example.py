"""The example of a custom kind, with the real FFTW."""

import subprocess

import pytest

from tests.support.plugin_steps import counts
from tests.support.processes import ROOT
from tests.support.server import environment

pytestmark = pytest.mark.frameworks


def test_example_plans_once_and_a_second_process_reuses_the_plan(ns, frameworks_python):
    variables = environment(url=ns.server.url, namespace=ns.name)
    first, second = (
        subprocess.check_output([frameworks_python, ROOT / "examples/fftw.py"], env=variables, text=True)
        for _ in range(2)
    )
    assert first.startswith("planned in ") and second == "transformed with the shared plan\n"
    assert counts(ns) == {"x-fftw": (1, 1)}
