"""The check for a real GPU, which `make test-gpu` runs with nothing replaced.

CI runs the same tests and programs on the simulated GPU, so a failure on a real one is not a slip in a test.
They assert nothing that depends on which config wins, since that varies on a real GPU.
"""

import pytest

from tests.support.machine import job_id
from tunecache.core.keys import XLA
from tunecache.kinds.xla import releases

FRAMEWORKS = ("jax", "triton", "inductor", "helion", "flashinfer")


def on_both_gpus(*frameworks, simulated_jax="0.11.2"):
    cases = []
    for framework in frameworks:
        ci_target = pytest.mark.xla if framework == "jax" else pytest.mark.frameworks
        cases += [
            pytest.param((framework, False, None), id=f"real-{framework}", marks=pytest.mark.gpu),
            pytest.param((framework, True, simulated_jax), id=f"simulated-{framework}", marks=ci_target),
        ]
    return pytest.mark.parametrize("gpu", cases, indirect=True)


def assert_tuned_and_shared(outcome):
    assert outcome.warnings == []
    assert outcome.summary["shared"] == outcome.summary["tuned"] > 0
    assert outcome.report["chosen"]
    assert outcome.report.get("timed") != 0  # XLA does not say what it has timed.


def assert_reused(outcome, tuned):
    assert outcome.warnings == []
    # Inductor also tunes kernels that it only considers, and a machine that hits may not look those up.
    assert outcome.summary["tuned"] == 0 < outcome.summary["reused"] <= tuned.summary["tuned"]
    assert outcome.report["chosen"] == tuned.report["chosen"]
    assert not outcome.report.get("timed")


def locked_entries(path):
    return set(path.read_text().splitlines()[1:-1])


@on_both_gpus(*FRAMEWORKS)
def test_second_machine_tunes_nothing_until_a_bump(ns, first, second, tmp_path):
    locks = tmp_path / "first.lock", tmp_path / "second.lock"
    tuned = first.run("--write-lock", locks[0])
    assert_tuned_and_shared(tuned)
    reused = second.run("--frozen", "--write-lock", locks[1])
    assert_reused(reused, tuned)
    assert set() < locked_entries(locks[1]) <= locked_entries(locks[0])
    saved_seconds = reused.summary.get("saved_seconds", 0)  # XLA does not say how long it has tuned.
    assert saved_seconds == pytest.approx(ns.get("stats")["saved_seconds"], abs=0.01)
    job, *_ = ns.get("jobs", device=tuned.report["gpu"])["jobs"]
    print(job["description"])

    ns.post("bump")
    assert_tuned_and_shared(second.run())


@on_both_gpus(*FRAMEWORKS)
def test_frozen_build_fails_on_an_empty_cache_and_names_its_kernels(ns, gpu, first):
    failed = first.run("--frozen", status=1 if gpu.framework == "jax" else 125)
    assert ns.get("entries")["entries"] == []
    kernels = ns.get(f"jobs/{job_id(failed.summary['job_url'])}")["kernels"]
    print(*(kernel["name"] for kernel in kernels), sep="\n")
    assert {kernel["reason"] for kernel in kernels} == {"new_hlo"}


@on_both_gpus("jax", "triton")
def test_lock_file_serves_a_build_after_a_bump(ns, first, second, tmp_path):
    tuned = first.run("--write-lock", tmp_path / "tunecache.lock")
    ns.post("bump")
    assert_reused(second.run("--locked", tmp_path / "tunecache.lock"), tuned)


@on_both_gpus("jax")
def test_executable_in_jaxs_own_cache_is_loaded_without_tuning(ns, first):
    own_cache = {
        "JAX_COMPILATION_CACHE_DIR": str(first.folder / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    tuned = first.run(**own_cache)
    assert_tuned_and_shared(tuned)
    loaded = first.run(**own_cache)
    assert_reused(loaded, tuned)
    assert "other_compiles" not in loaded.summary
    ns.post("bump")
    assert_tuned_and_shared(first.run(**own_cache))


@on_both_gpus("jax", simulated_jax="0.10.2")
def test_classic_format_has_the_device_string_that_tunecache_derives(ns, gpu, first, second):
    # A release that has only the classic format aborts on the flag.
    release = releases.for_jax(tuple(map(int, gpu.release.split(".")[:3])))
    flags = "" if release.default_kind == XLA else "--xla_gpu_use_new_autotune_cache_format=false"
    tuned = first.run(XLA_FLAGS=flags)
    assert_tuned_and_shared(tuned)
    assert {entry["kind"] for entry in ns.get("entries")["entries"]} == {XLA}
    assert_reused(second.run("--frozen", XLA_FLAGS=flags), tuned)
