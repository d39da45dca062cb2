"""Loads on one machine the model that vLLM has compiled for a real GPU on another."""

import shutil

import pytest

from tests.support.server import Server

pytestmark = pytest.mark.gpu


@pytest.fixture
def ns():
    with Server(admin_token="secret") as server:
        yield server.namespace()


def start(machine, *options):
    return machine.run(*options, VLLM_NO_USAGE_STATS="1", VLLM_CACHE_ROOT=str(machine.folder / "vllm"))


@pytest.mark.parametrize("gpu", [("vllm", False, None)], indirect=True)
def test_second_machine_loads_the_model_until_a_bump(ns, gpu, first, second):
    built = start(first)
    assert (built.report["compiles"], built.warnings) == (1, [])
    shutil.rmtree(first.folder)

    loaded = start(second, "--frozen")
    assert (loaded.report["compiles"], loaded.summary["artifacts_built"], loaded.warnings) == (0, 0, [])
    assert loaded.report["output"] == built.report["output"]

    ns.post("bump")
    again = start(second)
    assert again.report["compiles"] == 1
    assert again.summary["tuned"] > 0
