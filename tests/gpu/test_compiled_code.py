"""Loads one machine's compiled code on another, which only a real GPU can run."""

import shutil

import pytest

pytestmark = pytest.mark.gpu


@pytest.fixture
def ns(guarded):
    return guarded.namespace()


@pytest.mark.parametrize(
    "gpu", [(name, False, None) for name in ("jax", "triton", "inductor")], indirect=True
)
def test_second_machine_compiles_nothing_until_a_choice_is_invalidated(ns, gpu, first, second):
    own_cache = {
        "JAX_COMPILATION_CACHE_DIR": str(second.folder / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    built = first.run()
    assert built.warnings == []
    assert built.summary["artifacts_shared"] > 0
    shutil.rmtree(first.folder)

    loaded = second.run("--frozen", **own_cache)
    assert loaded.warnings == []
    assert loaded.summary["artifacts_reused"] > loaded.summary["artifacts_built"] == 0
    assert loaded.summary["reused"] > 0
    assert loaded.report["chosen"] == built.report["chosen"]

    kind = {"jax": "xla-fingerprint", "triton": "triton", "inductor": "inductor-template"}[gpu.framework]
    ns.cli("invalidate", "--kind", kind, "--yes")
    again = second.run(**own_cache)
    assert again.summary["tuned"] > 0
    # A Triton kernel is compiled for one config, and holds no choice.
    assert gpu.framework == "triton" or again.summary["artifacts_built"] > 0
