"""The choices that are built into a graph are shared, and a bump reaches whoever can compile again."""

import pytest

pytestmark = pytest.mark.frameworks

FUSED, APART = {"epilogue": 1, "combo": 1}, {"epilogue": 2, "combo": 2}  # These count the graphs' kernels.


def test_saved_graph_loads_after_a_bump_or_from_before_tunecache_and_can_be_saved_again(
    ns, gpu_machine, tmp_path
):
    plain, shared, again = (tmp_path / f"{name}.bin" for name in ("plain", "shared", "again"))
    machine = gpu_machine("only", "inductor_saved_graph")
    machine.run_standalone(f"save={plain}", fastest=None)
    first = machine.run(f"load={plain}", f"save={shared}", fastest=None)
    assert (first.timed, first.messages[1:]) == (["library"], ["0 reused, 1 tuned and shared"])

    ns.post("bump")
    bumped = machine.run(f"load={shared}", f"save={again}", fastest=None)
    assert bumped.messages[0].startswith("warning: a saved graph has choices built in")
    assert (bumped.timed, bumped.messages[1:]) == (["library"], ["0 reused, 1 tuned and shared"])


def test_invalidation_reaches_a_graph_that_was_compiled_beside_another_or_in_an_outage(
    ns, gpu_machine, gateway
):
    machine = gpu_machine("only", "inductor_templates")
    machine.run("other-thread", fastest=32)
    (padding,) = (entry for entry in ns.get("entries")["entries"] if entry["hlo"].startswith("pad_mm"))
    ns.post("invalidate", digests=[padding["digest"]])
    assert not machine.run("padding-wins", fastest=32).from_graph_cache

    gateway.down = True
    outage = machine.run("other-graph", fastest=64, options=gateway.options)
    assert (outage.from_graph_cache, outage.timed, outage.chosen) == (False, [], 32)
    assert outage.report["padded"]
    ns.post("bump")
    assert machine.run("other-graph", fastest=64).chosen == 64


def test_like_machines_fuse_alike_until_a_bump_and_a_failing_one_decides_nothing(ns, gpu_machine):
    failing = gpu_machine("failing", "inductor_fusion").run("fusion-wins", "failing", fastest=None)
    assert failing.chosen == APART
    assert "fused kernel was tuned, but its result is not shared" in failing.messages[0]
    tuned = gpu_machine("first", "inductor_fusion").run("fusion-wins", fastest=None)
    assert tuned.chosen == FUSED

    machine = gpu_machine("second", "inductor_fusion")
    unlike = {"STAND_IN_INDEX": "1", "TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE": "1"}
    reused = machine.run(fastest=None, options=["--frozen"], **unlike)
    assert (reused.timed, reused.chosen) == ([], FUSED)
    ns.post("bump")
    again = machine.run(fastest=None, **unlike)
    assert (again.from_graph_cache, again.chosen) == (0, APART)
