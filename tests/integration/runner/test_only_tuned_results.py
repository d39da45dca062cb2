"""`run` uploads only what XLA has tuned in this job, with its full search."""

import shutil

import pytest

from tests.support.machine import pretend_xla, tune_kernels
from tests.support.samples import CLASSIC, FINGERPRINT, cache_files, entry, gemm


@pytest.mark.parametrize("fixture", [CLASSIC, FINGERPRINT], ids=["classic", "fingerprint"])
def test_results_that_are_only_in_the_dump_are_not_uploaded(ns, machine, fixture):
    completed = machine.run(*pretend_xla(fixture, "--no-directory"))
    assert "never passed through tunecache's directory" in completed.warnings[0]
    assert (completed.lines[-1], ns.export()[1]["entries"]) == ("tunecache: 0 reused, 0 tuned", 0)
    for options in (["--frozen"], ["--warm", "--strict"]):
        machine.run(*options, *pretend_xla(fixture, "--no-directory"), status=125)


def test_key_that_xla_took_from_elsewhere_with_another_config_is_not_counted_as_reused(ns, machine):
    digest = min(cache_files(CLASSIC / "dir")).removesuffix(".textproto")
    ns.write({"digest": digest, "result": gemm(77)})
    ns.cli("push", CLASSIC)
    assert machine.run("--frozen", *pretend_xla(), status=125).lines[-1] == "tunecache: 57 reused, 0 tuned"


@pytest.mark.parametrize("mishap", ["copied", "database lost", "restored over a newer one"])
def test_killed_jobs_downloads_are_never_taken_for_its_results(ns, machine, mishap):
    ns.write(entry("a"), labels={"job": "bad"})
    machine.run("sh", "-c", "kill -9 $PPID", status=-9)
    backup = shutil.copytree(machine.state, machine.folder / "backup", copy_function=shutil.copy)
    ns.post("invalidate", labels={"job": "bad"})
    if mishap == "restored over a newer one":
        machine.run("sh", "-c", "kill -9 $PPID", status=-9)
    else:
        shutil.rmtree(machine.state)
    shutil.copytree(backup, machine.state, dirs_exist_ok=True)
    if mishap == "database lost":
        with machine.database() as database:
            database.path.unlink()
    assert (machine.look().found, ns.get("entries")["entries"], machine.waiting()) == ({}, [], 0)


def test_release_that_ignores_its_directory_is_reported_as_not_served(ns, machine):
    digest = min(cache_files(CLASSIC / "dir")).removesuffix(".textproto")
    ns.write({"digest": digest, "result": gemm(77)})
    ns.cli("push", CLASSIC)
    conflicts = ns.get("conflicts")
    retuning = pretend_xla(CLASSIC, "--overwrite")
    new_layout = pretend_xla(CLASSIC, "--no-dump", "--then", f"touch {machine.look().directory}/all.db")
    for command in (retuning, new_layout):
        assert ["not served" in warning for warning in machine.run(*command).warnings] == [True]
        machine.run("--strict", *command, status=125)
    assert ns.get("conflicts") == conflicts


@pytest.mark.parametrize(
    "flag",
    [
        "--xla_force_config='backend: TRITON'",
        "--xla_gpu_experimental_cost_model_gemm_tiling_default=true",
        "--xla_gpu_deterministic_ops",
        "--xla_gpu_autotune_level=2",
        "--xla_gpu_cublas_fallback=False",
        "--xla_gpu_autotune_max_solutions=4",
        "--xla_config_assigner_backends=+cudnn,-triton",
        "--xla_gpu_experimental_autotune_cache_mode=AUTOTUNE_CACHE_MODE_READ",
        "--xla_gpu_disable_gpuasm_optimizations",
    ],
)
def test_job_with_a_weaker_search_shares_nothing_and_says_so(ns, machine, flag):
    completed = machine.run(*tune_kernels("a"), env={"XLA_FLAGS": flag})
    assert flag.partition("=")[0] in completed.lines[-2] and "shares none" in completed.lines[-2]
    assert (completed.lines[-1], ns.export()[1]["entries"]) == (
        "tunecache: 0 reused, 1 tuned but not shared",
        0,
    )
    assert machine.run("--warm", "--strict", "echo", "ran", env={"XLA_FLAGS": flag}, status=125).stdout == ""


def test_wider_search_is_given_no_entry_and_its_other_winner_is_a_conflict(ns, machine):
    digest = min(cache_files(CLASSIC / "dir")).removesuffix(".textproto")
    ns.write({"digest": digest, "result": gemm(77)})
    wider = {"XLA_FLAGS": "--xla_gpu_exhaustive_tiling_search=true"}
    assert machine.run(*pretend_xla(), env=wider).found == {}
    assert [conflict["entry"]["digest"] for conflict in ns.get("conflicts")["conflicts"]] == [digest]
    frozen = machine.look("--frozen", env=wider)
    assert len(frozen.found) == len(cache_files(CLASSIC / "dir"))
    assert "--xla_gpu_shard_autotuning=false" in frozen.environment["XLA_FLAGS"]


def test_killed_job_with_a_weaker_search_shares_nothing_on_the_next_run(ns, machine):
    flags = {"XLA_FLAGS": "--xla_force_config=x"}
    machine.run(*pretend_xla(CLASSIC, "--then", "kill -9 $PPID"), env=flags, status=-9)
    assert (machine.look().found, ns.export()[1]["entries"]) == ({}, 0)
