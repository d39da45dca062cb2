"""FlashInfer's JIT modules, built by the real nvcc."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import cuda
from tests.support.machine import Machine
from tests.support.server import environment

pytestmark = pytest.mark.frameworks
PROGRAMS = Path(__file__).parent / "programs"


@pytest.fixture
def ns(guarded):
    return guarded.namespace()


class Builder:
    """A machine with its own user, folders, and path to FlashInfer's headers."""

    def __init__(self, ns, python, folder):
        self.python, self.folder, self.warnings = python, folder, []
        self.machine = Machine(ns, folder, jax=None)
        self.machine.packages.mkdir(parents=True)
        (installed,) = Path(python).parents[1].glob("lib/*/site-packages/tvm_ffi")
        shutil.copytree(installed, self.machine.packages / "tvm_ffi")
        self.variables = cuda.flashinfer_variables(folder) | {"HOME": str(folder), "LOGNAME": folder.name}

    def run(self, *groups, options=(), **variables):
        """Return each case's output, and the cases that needed a build."""
        command = [self.python, PROGRAMS / "with_flashinfer_modules.py", *groups]
        done = self.machine.run(*options, "--", *command, env=self.variables | variables)
        self.warnings = done.warnings
        report = json.loads(done.stdout.splitlines()[-1])
        outputs = {name: case["output"] for name, case in report.items()}
        return outputs, {name for name, case in report.items() if case["built"]}

    def own_modules(self):
        return {path.stem for path in self.folder.glob(".cache/flashinfer/**/*.so")}

    def destroy(self):
        shutil.rmtree(self.folder)


@pytest.fixture
def builder(ns, frameworks_python, tmp_path):
    if not cuda.has_tools():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("nvcc, ninja or c++ is not on the path")
    return lambda name: Builder(ns, frameworks_python, tmp_path / name)


def test_fresh_machine_builds_only_the_modules_whose_inputs_differ(ns, builder):
    groups = ("plain", "cuda", "embedded", "several", "spoil", "unkeyed")
    first = builder("first")
    uncached, built = first.run(*groups, "ranks", "attention", NUMBER="1")
    assert built == set(uncached)
    assert uncached["ranks"] == [0, 0, 1]
    first.destroy()

    second = builder("second")
    outputs, built = second.run(*groups, "changed", "prebuilt", "attention", NUMBER="2")
    assert outputs.pop("attention") == uncached["attention"]
    assert set(outputs) - built == {
        *("cpp", "cuda", "embedded", "one", "direct", "prebuilt"),
        *("moved toolkit", "nvcc in a script", "more threads", "moved compiler"),
    }
    unusual = {name: number for name, number in outputs.items() if number not in (1, None)}
    assert unusual == {"one": 3, "other": 2, "outside header": 2, "file of flags": 2, "prebuilt": 7}
    assert second.own_modules() == {"other", "spoiled", "unloadable", "outside", "flags", "resumed"}
    causes = ("none of its include folders", "names a file", "missing/nvcc is missing")
    assert [cause in line for cause, line in zip(causes, second.warnings, strict=True)] == [True] * 3
    second.destroy()

    # The second machine has replaced what it could not load, and added a module with another header.
    third = builder("third")
    outputs, built = third.run("spoil", "several", NUMBER="2")
    assert (built, outputs["other"], third.warnings) == (set(), 2, [])

    # What it has downloaded is retired by a bump. What it builds is not, except for a --warm job.
    own = ("plain", "ranks")
    ns.post("bump")
    assert third.run("spoil", *own, NUMBER="2")[1] == {"spoiled", "unloadable", "cpp", "ranks"}
    ns.post("bump")
    assert third.run(*own)[1] == set()
    assert third.run(*own, options=["--warm"]) == ({"cpp": 1, "ranks": [0, 0, 1]}, {"cpp", "ranks"})
    assert builder("fourth").run(*own)[1] == set()


def test_tactics_and_modules_are_each_hooked_without_the_other(ns, frameworks_python, tmp_path):
    variables = environment(url=ns.server.url, token=ns.server.token, namespace=ns.name, dir=tmp_path)
    variables |= {"HOME": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    output = subprocess.check_output(
        [frameworks_python, PROGRAMS / "with_flashinfer_parts.py"], env=variables
    )
    assert [json.loads(line) for line in output.splitlines()] == [
        ["a hook for modules", ["tactics"], 1],
        ["a hook for tactics", ["modules"], 1],
        ["an import of the autotuner", ["modules"], 0],
    ]
