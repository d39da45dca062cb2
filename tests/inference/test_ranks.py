"""The ranks of a server load or compile together, and take FlashInfer's tactics from the cache."""

import shutil

import pytest

from tests.inference.node import not_in_ci

pytestmark = pytest.mark.inference

LOADED, COMPILED = ({"0": did, "1": did} for did in ("load", "compile"))


def on_both(value):
    return {"0": value, "1": value}


def tuners(machine):
    """Return the tuners that have timed something. One rank may take the other's result from Inductor."""
    return sorted(tuner for timed in machine.field("timed").values() for tuner in timed)


def test_warm_ranks_compile_and_tune_again_after_a_bump(ns, node):
    machine = node("warm")
    assert (machine.run("two_ranks"), machine.warnings) == (COMPILED, [])
    assert len(machine.bundles()) == len(list(machine.folder.glob("**/autotune_configs_*.json"))) == 2

    ns.post("bump")
    assert machine.run("two_ranks", role="read", FASTEST="64") == COMPILED
    assert tuners(machine)[:3] == ["flashinfer", "flashinfer", "inductor"]
    assert (machine.field("tactic"), machine.warnings) == (on_both(64), [])


@not_in_ci
def test_ranks_agree_with_any_option_and_in_an_outage(ns, node, gateway, tmp_path):
    first, second = node("first"), node("second")
    assert first.run_standalone("two_ranks") == COMPILED
    assert first.run("two_ranks", options=["--warm", "--strict"]) == COMPILED
    assert first.summary["shared"] == 2

    lock = tmp_path / "tunecache.lock"
    assert first.run("two_ranks", options=["--write-lock", lock]) == LOADED
    assert (tuners(first), "flashinfer" in lock.read_text(), "inductor" in lock.read_text()) == (
        [],
        True,
        True,
    )

    assert second.run("two_ranks", role="read", options=["--frozen"], FASTEST="64") == LOADED
    assert (second.field("tactic"), second.bundles()) == (on_both(32), [])

    assert first.run("two_ranks", "second-rank-is-silent") == {"0": "compile", "1": "load"}
    assert "a rank does not answer" in first.stderr

    # In an outage, vLLM's own tactics are used. Only one rank still has its bundle.
    gateway.down = True
    shutil.rmtree(first.bundles()[1].parent)
    assert first.run("two_ranks", options=gateway.options, FASTEST="64") == COMPILED
    assert first.field("tactic") == on_both(32)

    ns.post("invalidate", kind="flashinfer")
    first.run("two_ranks", options=["--frozen"], status=125)
    assert "tunecache has no result for experts" in first.stderr
