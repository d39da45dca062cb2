"""A fresh machine loads the model that vLLM has compiled on another, and only while it is right for it."""

import shutil

import pytest

from tests.inference.node import not_in_ci

pytestmark = pytest.mark.inference

DIFFERENCES = (
    *("other-source", "other-traced-source", "other-checkpoint", "other-model"),
    *("other-release", "other-python", "other-cpu", "other-variable"),
)


def test_fresh_machine_loads_a_like_bundle_until_its_choice_is_invalidated(ns, node):
    first, second = node("first"), node("second")
    did = first.run("one_rank", "plain", "restart", "rejected", DAMAGE="1")
    assert did == {"plain": "compile", "restart": "load", "rejected": "compile"}
    assert list(first.folder.rglob("kernel.cubin"))
    assert (first.reports["plain"]["timed"], first.warnings) == (["inductor"], [])
    shutil.rmtree(first.folder)

    did = second.run("one_rank", "plain", "probe", *DIFFERENCES, "rejected")
    assert did == {"plain": "load", "probe": "load", "rejected": "compile"} | dict.fromkeys(
        DIFFERENCES, "miss"
    )
    assert second.reports["plain"]["output"] == first.reports["plain"]["output"]
    assert (second.summary["tuned"], second.warnings) == (0, [])
    assert not first.folder.exists()
    (own_bundle,) = second.bundles()  # This is the one that it has compiled.
    assert [path for path in second.folder.glob(".cache/vllm/**/*") if path.suffix in (".so", ".cubin")] == []

    own_bundle.unlink()
    did = second.run("one_rank", "rejected", role="read", options=["--frozen"])
    assert (did, second.summary["reused"], second.summary["artifacts_built"]) == ({"rejected": "load"}, 1, 0)

    ns.post("invalidate", kind="inductor-template")
    assert second.run("one_rank", "plain") == {"plain": "compile"}
    assert second.reports["plain"]["timed"] == ["inductor"]


@not_in_ci
def test_vllms_own_bundle_is_used_only_while_it_holds(ns, node):
    machine, steps = node("only"), ("plain", "without-bundle")
    off = {"role": "write", "options": ["--no-artifacts"]}
    assert machine.run_standalone("one_rank", "plain") == {"plain": "compile"}
    assert machine.run("one_rank", "plain", **off) == {"plain": "compile"}  # Its choices were unknown.
    did = machine.run("one_rank", *steps, "own-bundle-on-other-cpu", **off)
    assert did == {"plain": "load", "without-bundle": "compile", "own-bundle-on-other-cpu": "miss"}

    ns.post("invalidate", kind="inductor-template")
    assert machine.run("one_rank", "plain", **off) == {"plain": "compile"}

    # The first start stores the same choice again, so only the bump retires the second one's bundle.
    ns.post("bump")
    assert machine.run("one_rank", "without-bundle", "plain", **off) == dict.fromkeys(steps, "compile")
    assert machine.field("timed") == {"without-bundle": ["inductor"], "plain": []}

    # The server lacks the bundle, which vLLM's own folder has.
    assert machine.run("one_rank", "plain", options=["--warm"]) == {"plain": "compile"}
    assert node("fresh").run("one_rank", "plain", role="read") == {"plain": "load"}
