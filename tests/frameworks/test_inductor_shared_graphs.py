"""A machine loads the graphs that another has compiled, and only while they are right for it."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.frameworks.gpu_machine import GpuMachine
from tests.support.machine import Machine

pytestmark = pytest.mark.frameworks

PROGRAM = Path(__file__).parent / "programs/with_inductor_shared_graphs.py"
BOTH, TRAINING = "autograd inductor", "autograd inductor inductor"
TUNED = "autograd inductor tuner"
SHARED = ("plain", "pointwise", "train", "bundled", "small", "saved", "tuned", "tuned-bundled", "bfloat16")
DAMAGED = ("cut-off", "unloadable")
DIFFERENCES = ("capability", "threads", "compiler", "attention", "onednn", "variable")


@pytest.fixture
def ns(guarded):
    return guarded.namespace()


class CpuMachine:
    """A machine with its own user, folders and copy of the program."""

    def __init__(self, ns, folder, python):
        (folder / "tmp").mkdir(parents=True)
        self.folder, self.machine = folder, Machine(ns, folder, jax=None)
        self.program = [python, shutil.copy(PROGRAM, folder / f"{folder.name}.py")]

    def run(self, *steps, role="publish", options=(), **variables):
        """Return the compilers that each step ran, and keep its output."""
        variables |= {"HOME": str(self.folder), "TMPDIR": str(self.folder / "tmp")}
        variables |= dict.fromkeys(("USER", "LOGNAME"), self.folder.name)
        variables["TUNECACHE_TOKEN"] = self.machine.ns.server.new_token(role)["token"]
        self.result = self.machine.run(*options, "--", *self.program, *steps, env=variables)
        report = json.loads(self.result.stdout)
        self.outputs = {step: outcome["output"] for step, outcome in report.items()}
        return {step: outcome["ran"] for step, outcome in report.items()}


@contextmanager
def out_of_reach(folder):
    hidden = folder.rename(folder.with_name("hidden"))
    yield
    hidden.rename(folder)


def test_graphs_are_shared_between_like_machines_until_they_are_retired(ns, tmp_path, frameworks_python):
    first, second = (CpuMachine(ns, tmp_path / name, frameworks_python) for name in ("first", "second"))
    steps = (*SHARED, *DAMAGED, "large", "custom", "ranked", "collective")
    compiled = first.run(*steps, DAMAGE="1")
    assert compiled == dict.fromkeys(steps, BOTH) | {
        **dict.fromkeys(("train", "bundled", "custom", "ranked"), TRAINING),
        **dict.fromkeys(("tuned", "tuned-bundled"), TUNED),
    }
    assert first.result.warnings == []
    uncached = first.outputs

    with out_of_reach(first.folder):
        ran = second.run(*steps, *DIFFERENCES, "float16", GRADIENT="3", NUMBER_OF_RANK="1")
    assert ran == dict.fromkeys((*SHARED, "large"), "") | {
        **dict.fromkeys((*DIFFERENCES, *DAMAGED, "collective"), BOTH),
        "ranked": TRAINING,
        "custom": "autograd inductor",  # Its forward graph is the same.
        "float16": "autograd",  # AOTAutograd turns autocast off for Inductor.
    }
    assert {step: second.outputs[step] for step in steps} == uncached | {"custom": [3, 3], "ranked": [3, 3]}
    # Only a graph that the machine has compiled itself is in PyTorch's own cache.
    own_graphs = list(second.folder.glob("tmp/torchinductor_second/fxgraph/*/*/*"))
    assert len(own_graphs) == " ".join(ran.values()).count("inductor")

    # The second machine has both graphs as downloads, and the first has them in PyTorch's own cache.
    (entry,) = (entry for entry in ns.get("entries")["entries"] if "64" in entry["hlo"].partition(")")[0])
    ns.post("invalidate", digests=[entry["digest"]])
    assert first.run("tuned", "tuned-bundled", "train") == {"tuned": "", "tuned-bundled": TUNED, "train": ""}
    steps = ("tuned", "tuned-bundled", *DAMAGED)
    shutil.rmtree(second.folder / "tmp/torchinductor_second")
    assert second.run(*steps, role="read", options=["--frozen"]) == dict.fromkeys(steps, "")
    assert "tunecache: 2 reused, 0 tuned" in second.result.stderr

    ns.post("bump")
    steps = ("plain", "train", "bundled", "tuned", "tuned-bundled")
    assert first.run(*steps, role="read", options=["--no-artifacts"]) == {
        step: compiled[step] for step in steps
    }
    # PyTorch's own cache has the graph again, but the server does not.
    assert first.run("plain", options=["--warm"]) == {"plain": BOTH}
    assert second.run("plain", "train", role="read") == {"plain": "", "train": TRAINING}


def test_gpu_graph_works_on_another_machine_and_holds_no_kernels_config(ns, tmp_path, frameworks_python):
    first, second = (
        GpuMachine(ns, tmp_path / name, frameworks_python, "inductor_shared_gpu_graph")
        for name in ("first", "second")
    )
    built = first.run(fastest=512)
    assert (built.report["reused"], sorted(built.chosen)) == ([False, False], [1, 1, 512, 512])
    shutil.rmtree(first.folder)

    loaded = second.run("other-gpus", fastest=1024)
    assert (loaded.report["reused"], loaded.timed) == ([True, True, False, False], [])
    assert loaded.chosen == built.chosen
    assert not first.folder.exists()

    ns.post("invalidate", kind="inductor")
    tuned = second.run(fastest=1024)
    assert (tuned.report["reused"], sorted(tuned.chosen)) == ([True, True], [1, 1, 1024, 1024])
