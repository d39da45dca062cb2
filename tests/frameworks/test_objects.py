"""Inductor's C++ objects, and Triton's kernels and C modules, built by the real compilers."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.machine import Machine

pytestmark = pytest.mark.frameworks
PROGRAMS = Path(__file__).parent / "programs"


@pytest.fixture
def ns(guarded):
    return guarded.namespace()


class Builder:
    """A machine with its own user, folders, copy of the program, and path to the frameworks."""

    def __init__(self, ns, python, folder, program):
        self.python, self.folder, self.warnings = python, folder, []
        self.machine = Machine(ns, folder, jax=None)
        self.machine.packages.mkdir(parents=True)
        for package in ("torch", "triton"):
            (installed,) = Path(python).parents[1].glob(f"lib/*/site-packages/{package}")
            (self.machine.packages / package).symlink_to(installed)
        (folder / "tmp").mkdir()
        for helper in ("spoiling.py", "with_triton_remote.py"):
            shutil.copy(PROGRAMS / helper, folder)
        self.program = shutil.copy(PROGRAMS / f"with_{program}.py", folder)

    def run(self, *cases, options=(), **variables):
        """Return each case's output, and the cases that ran a compiler or a probe."""
        variables |= {
            "HOME": str(self.folder),
            "TMPDIR": str(self.folder / "tmp"),
            "LOGNAME": self.folder.name,
        }
        variables |= {
            f"{name}_CACHE_DIR": str(self.folder / "own" / name) for name in ("TRITON", "TORCHINDUCTOR")
        }
        done = self.machine.run(*options, "--", self.python, self.program, *cases, env=variables)
        self.warnings = [line for line in done.warnings if line.startswith("tunecache: ")]
        report = json.loads(done.stdout.splitlines()[-1])
        outputs = {name: case["output"] for name, case in report.items()}
        return outputs, {name for name, case in report.items() if case["commands"]}

    def own_code(self):
        return [path for path in self.folder.glob("own/**/*") if path.suffix in (".so", ".cubin")]

    def destroy(self):
        shutil.rmtree(self.folder)


@pytest.fixture
def builder(ns, frameworks_python, tmp_path):
    return lambda name, program: Builder(ns, frameworks_python, tmp_path / name, program)


def test_fresh_machine_builds_only_the_cpp_whose_inputs_differ(builder):
    first = builder("first", "cpp_objects")
    uncached, built = first.run("model", "plain", "spoil", "unkeyed", NUMBER="1")
    assert built == set(uncached)
    first.destroy()

    second = builder("second", "cpp_objects")
    outputs, built = second.run("model", "plain", "unkeyed", "changed", NUMBER="2")
    assert set(outputs) - built == {"model", "plain", "two files", "harmless variables", "moved compiler"}
    assert outputs.pop("model") == uncached["model"]
    assert {name for name, number in outputs.items() if number != 1} == {
        *("own header", "own folder", "replaced header"),
        *("other source", "other flag", "other compiler"),
    }
    assert [line.rpartition(": ")[2].split()[0] for line in second.warnings] == ["CPATH", "LIBRARY_PATH"]
    assert second.own_code() == list(second.folder.rglob("*.gch")) == []


def test_fresh_machine_builds_only_the_triton_code_whose_inputs_differ(builder):
    first = builder("first", "triton_objects")
    uncached, built = first.run("plain", "spoil", "unkeyed", NUMBER="1")
    assert built == set(uncached)
    assert list(first.folder.glob("own/remote/*/scale.cubin"))
    first.destroy()

    second = builder("second", "triton_objects")
    outputs, built = second.run("plain", "unkeyed", "changed", NUMBER="2")
    assert set(outputs) - built == {"kernel", "module", "user's manager"}
    same = ("kernel", "module", "user's manager", "spoiled kernel", "spoiled module")
    assert [outputs[name] for name in same] == [uncached[name] for name in same]
    assert uncached["kernel"] not in (outputs["other global"], outputs["other attribute"])
    modules = ("own header", "own folder", "other source", "other flag", "other compiler")
    assert {outputs[name] for name in modules} == {2}
    assert second.own_code() == second.warnings == []
    second.destroy()

    # The second machine has replaced what it could not load.
    assert builder("third", "triton_objects").run("plain")[1] == set()


def test_own_triton_code_outlives_a_bump_and_only_a_warm_job_builds_it_again(ns, builder):
    first, second = builder("first", "triton_objects"), builder("second", "triton_objects")
    own = {"kernel", "module", "user's manager"}
    assert own <= first.run("plain")[1]
    ns.post("bump")
    assert not own & first.run("plain")[1]
    assert own <= first.run("plain", options=["--warm"])[1]
    first.destroy()
    assert second.run("plain")[1] == set()
    assert own <= second.run("plain", options=["--no-artifacts"])[1]


def test_inductors_workers_load_kernels_that_its_fast_launcher_takes_and_no_later_job_finds(gpu_machine):
    # With this, Inductor raises an error in place of using its slower launcher.
    settings = {"TORCHINDUCTOR_STRICT_STATIC_CUDA_LAUNCHER": "1", "fastest": 512}
    first, second = gpu_machine("first", "inductor"), gpu_machine("second", "inductor")
    uncached = first.run("workers", **settings)
    built = {path.parent.name: path.read_bytes() for path in first.folder.glob("TRITON/*/*.cubin")}
    shutil.rmtree(first.folder)
    assert second.run("workers", **settings).chosen == uncached.chosen
    (winner,) = second.folder.glob("TRITON/*/*")
    assert winner.read_bytes() in built.values()
    assert winner.parent.name not in built
