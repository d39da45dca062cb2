"""Runs an attention module that another machine has built, which only a real GPU can do."""

import shutil

import pytest

from tests.gpu.gpus import PROGRAMS, Builder, Gpu
from tests.support import cuda
from tests.support.server import Server

pytestmark = pytest.mark.gpu


class AttentionGpu(Gpu):
    """Runs the attention program in place of the one that tunes."""

    @property
    def command(self):
        return [self.python, PROGRAMS / "with_flashinfer_attention.py"]


@pytest.fixture
def ns():
    with Server(admin_token="secret") as server:
        yield server.namespace()


@pytest.mark.parametrize("gpu", [("flashinfer", False, None)], indirect=True)
def test_downloaded_attention_module_gives_the_output_of_the_built_one(ns, gpu, tmp_path):
    if not cuda.has_tools():
        pytest.skip("nvcc, ninja or c++ is not on the path")
    variables = cuda.flashinfer_variables(tmp_path, has_gpu=True)
    first, second = (
        Builder(AttentionGpu(**vars(gpu)), ns, tmp_path / name, fastest=16) for name in ("first", "second")
    )
    built = first.run(**variables)
    assert built.warnings == []
    if not any(first.folder.glob(".cache/flashinfer/**/*.so")):
        pytest.skip("this FlashInfer has the module prebuilt")
    assert built.summary["artifacts_shared"] == 1
    shutil.rmtree(first.folder)

    loaded = second.run(**variables)
    assert loaded.warnings == []
    assert (loaded.summary["artifacts_reused"], loaded.summary["artifacts_built"]) == (1, 0)
    assert list(second.folder.glob(".cache/flashinfer/**/*.*o")) == []
    assert loaded.report["chosen"] == built.report["chosen"]
