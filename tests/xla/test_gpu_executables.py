"""The tuning results that are built into executables for a GPU, with real XLA.

The absent GPU cannot load an executable, so `obtain` ends where XLA would be handed its bytes.
"""

import json
import shutil
import time

import pytest

from tests.support.machine import Machine, job_id
from tests.support.processes import wait_until
from tests.support.xla import XlaJob

pytestmark = pytest.mark.xla

NEWEST = "0.12.2"
LOADED, COMPILED = "loaded", "compiled"


@pytest.fixture
def ns(guarded):
    ns = guarded.namespace()
    ns.write()
    return ns


def run(machine, release, *steps, options=(), status=0, **variables):
    """Return the output of each step that has one, and the job's summary."""
    with XlaJob.start(machine, release, "--json", *options, env=variables) as job:
        outputs = [output for output in map(job.do, steps) if output != {}]
        assert not [line for line in job.finish(status) if "warning" in line]
    return outputs, json.loads(job.stderr.splitlines()[-1])


def executables(ns):
    return ns.get("artifacts", kind="jax-executable")["artifacts"]


def digests(ns):
    return [entry["digest"] for entry in ns.get("entries")["entries"]]


def own_cache(folder):
    return {
        "JAX_COMPILATION_CACHE_DIR": str(folder),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }


@pytest.mark.parametrize("release", ["0.10.2", NEWEST])
def test_invalidating_a_kernel_recompiles_just_the_executables_that_contain_it(ns, tmp_path, release):
    first, second = (Machine(ns, tmp_path / name, jax=None) for name in ("first", "second"))
    directory = tmp_path / "jax"
    with XlaJob.start(first, release, env=own_cache(directory)) as job:
        assert job.do("obtain 1") == [COMPILED]
        wait_until(lambda: executables(ns), "the first executable")
        (kernel,) = digests(ns)
        assert job.do("obtain 2") == [COMPILED]
        wait_until(lambda: len(executables(ns)) == 2, "the second executable")
        earlier = digests(ns)
        # This program has the first one's kernel too, which XLA now takes from its memory.
        assert job.do("obtain 1+3") == [COMPILED]
        job.finish()
    assert sorted(executable["dependencies"] for executable in executables(ns)) == [1, 1, 2]
    assert not list(first.state.rglob("module-*"))
    directory.rename(tmp_path / "hidden")
    shutil.rmtree(first.folder)

    ns.post("invalidate", digests=[kernel])
    outputs, summary = run(second, release, "obtain 1 2 1+3", options=["--frozen"], status=125)
    assert (outputs, summary["artifacts_reused"]) == ([["failed", LOADED, "failed"]], 1)
    kernels = ns.get(f"jobs/{job_id(summary['job_url'])}")["kernels"]
    assert sorted(kernel["outcome"] for kernel in kernels) == ["hit", "missed"]

    (third,) = (entry for entry in ns.get("entries")["entries"] if entry["digest"] not in earlier)
    ns.post("invalidate", digests=[third["digest"]])
    key = {name: third[name] for name in ("kind", "device", "hlo", "version")}
    assert ns.statuses(key | {"result": third["result"].replace("block_k: 16", "block_k: 32")}) == ["stored"]
    (tmp_path / "hidden").rename(directory)
    outputs, summary = run(
        second, release, "obtain 1 2 1+3", options=["--no-artifacts"], **own_cache(directory)
    )
    # The first kernel is tuned to the same config again, so the third kernel alone retires the last program.
    assert outputs == [[COMPILED, LOADED, COMPILED]]
    assert (summary["reused"], summary["tuned"]) == (2, 1)


def test_executable_is_shared_only_if_its_choices_are_known_and_from_a_full_search(ns, tmp_path):
    machine = Machine(ns, tmp_path / "machine", jax=None)
    (loaded_file := tmp_path / "results.pbtxt").write_text("version: 3\n")
    (tools := tmp_path / "cuda/bin").mkdir(parents=True)
    (tools / "ptxas").write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && echo other\nexec {shutil.which("ptxas")} "$@"\n'
    )
    (tools / "ptxas").chmod(0o755)
    (libdevice := tmp_path / "other/nvvm/libdevice").mkdir(parents=True)
    (libdevice / "libdevice.10.bc").write_text("other")
    (plugin := tmp_path / "packages/jax_cuda13_pjrt-0.12.2.dist-info").mkdir(parents=True)
    (plugin / "RECORD").write_text("xla_cuda_plugin.so,sha256=other,1\n")

    def with_variable(name, value):
        return f"os.environ[{name!r}] = {str(value)!r}"

    unshared = ("--xla_gpu_autotune_level=2", f"--xla_gpu_load_autotune_results_from={loaded_file}")
    changes = (
        with_variable("CUDA_HOME", tools.parent),
        with_variable("CUDA_HOME", tmp_path / "other"),
        with_variable("NVIDIA_TF32_OVERRIDE", 0),
        f"sys.path.insert(0, {str(plugin.parent)!r})",
        with_variable("ORACLE_DNN", "9.12.0"),
    )
    with XlaJob.start(machine, NEWEST) as job:
        job.do("exec load_jax()")
        for flags in unshared:  # This is another program, so that the next step has a kernel to tune.
            assert job.do(f"forked after {with_variable('XLA_FLAGS', flags)}; obtain 2") == [COMPILED]
        slow_tuning = "import writing_xla; writing_xla.TUNING_SECONDS = 2"
        started = time.monotonic()
        job.do(f"forked after {slow_tuning}; obtain 1")
        seconds_without_tuning = time.monotonic() - started - 2
        wait_until(lambda: executables(ns), "the executable")
        assert 0 < executables(ns)[0]["build_seconds"] < seconds_without_tuning
        assert job.do("forked obtain 1") == [LOADED]
        for change in changes:
            assert job.do(f"forked after {change}; obtain 1") == [COMPILED], change
        job.finish()
    assert len(executables(ns)) == 1 + len(changes)
