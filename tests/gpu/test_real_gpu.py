"""Tunes on a real GPU, with nothing replaced. `make test-gpu` runs these tests, and CI does not."""

import pytest

from tests.support.machine import job_id

pytestmark = pytest.mark.gpu
FRAMEWORKS = ("jax", "triton", "inductor", "helion", "flashinfer")


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_other_machines_tune_nothing_and_use_the_same_configs(machine, framework, ns, tmp_path):
    locks = [tmp_path / "first.lock", tmp_path / "second.lock"]
    first = machine("first").run(framework, options=["--write-lock", locks[0]])
    second = machine("second").run(framework, options=["--frozen", "--write-lock", locks[1]])
    locked = machine("locked").run(framework, options=["--locked", locks[0]])
    assert first.warnings == second.warnings == locked.warnings == []
    assert first.summary["shared"] == first.summary["tuned"] > 0
    assert locks[0].read_bytes() == locks[1].read_bytes()
    assert first.report["chosen"]
    for later in (second, locked):
        assert (later.summary["reused"], later.summary["tuned"]) == (first.summary["tuned"], 0)
        assert later.report["chosen"] == first.report["chosen"]
    if framework != "jax":  # XLA does not say what it has timed.
        assert (first.report["timed"] > 0, second.report["timed"], locked.report["timed"]) == (True, 0, 0)
        assert (
            second.summary["saved_seconds"]
            == first.summary["tuning_seconds"]
            == ns.get("stats")["saved_seconds"]
        )
    job = ns.get("jobs", device=first.report["gpu"])["jobs"][0]
    print(job["description"])
    assert job["description"]["driver"]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_frozen_build_fails_on_an_empty_cache_and_names_its_kernels(machine, framework, ns):
    failed = machine("first").run(framework, options=["--frozen"], status=1 if framework == "jax" else 125)
    assert ns.get("entries")["entries"] == []
    kernels = ns.get(f"jobs/{job_id(failed.summary['job_url'])}")["kernels"]
    print(*(kernel["name"] for kernel in kernels), sep="\n")
    assert {kernel["reason"] for kernel in kernels} == {"new_hlo"}


@pytest.mark.parametrize("framework", ["triton", "inductor"])
def test_bump_has_a_machine_with_warm_local_caches_tune_again(machine, framework, ns):
    builder = machine("first")
    first = builder.run(framework)
    ns.cli("bump", "--yes")
    assert builder.run(framework).summary["tuned"] == first.summary["tuned"]


@pytest.mark.parametrize("framework", ["jax"])
def test_bump_reaches_jax_once_its_own_cache_is_cleared(machine, framework, ns):
    builder = machine("first")

    def run(cache):
        return builder.run(
            framework,
            JAX_COMPILATION_CACHE_DIR=str(builder.folder / cache),
            JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
        )

    first = run("cache")
    ns.cli("bump", "--yes")
    from_own_cache = run("cache")
    assert (from_own_cache.summary["reused"], from_own_cache.summary["tuned"]) == (0, 0)
    assert from_own_cache.report["chosen"] == first.report["chosen"]
    assert run("cleared").summary["tuned"] == first.summary["tuned"] > 0


@pytest.mark.parametrize("framework", ["jax"])
def test_classic_format_has_the_device_string_that_tunecache_derives(machine, framework):
    flags = {"XLA_FLAGS": "--xla_gpu_use_new_autotune_cache_format=false"}
    first = machine("first").run(framework, **flags)
    second = machine("second").run(framework, options=["--frozen"], **flags)
    assert first.warnings == second.warnings == []
    assert second.summary["reused"] == first.summary["tuned"] > 0
    assert second.report["chosen"] == first.report["chosen"]
