"""Real XLA stores results on one machine, and another machine compiles from them with a miss made fatal."""

import json
import shlex

import pytest

from tests.support.machine import Machine
from tests.support.samples import entry
from tests.support.xla import ORACLE, assert_all_missed, hits, python_with

pytestmark = [pytest.mark.xla, pytest.mark.parametrize("release", ["0.10.2", "0.11.2", "0.12.2"])]

# Each of these programs has one kernel to tune.
TWO_PROGRAMS = ["matmul_bf16", "matmul_f16"]


@pytest.fixture
def ns(embedded):
    return embedded.namespace()


@pytest.fixture
def first(ns, tmp_path):
    return Machine(ns, tmp_path / "first", jax=None)


@pytest.fixture
def second(ns, tmp_path):
    return Machine(ns, tmp_path / "with 'quotes\" and blanks", jax=None)


def compile_command(release, *arguments):
    return [python_with(release), str(ORACLE), "--write", *arguments]


def compile_on(machine, release, *arguments, options=(), **keywords):
    """Return the last line of `run`, and XLA's report on each program."""
    completed = machine.run(
        "--timeout", 30, *options, "--", *compile_command(release, *arguments), **keywords
    )
    return completed.lines[-1], json.loads(completed.stdout)["programs"]


def assert_both_programs_hit(machine, release, **keywords):
    summary, programs = compile_on(machine, release, *TWO_PROGRAMS, options=["--frozen"], **keywords)
    assert (summary, hits(programs)) == ("tunecache: 2 reused, 0 tuned", 2)


def test_second_machine_reuses_what_the_first_tuned_before_and_after_a_bump(ns, first, second, release):
    summary, tuned = compile_on(first, release)
    assert summary == "tunecache: 0 reused, 20 tuned and shared"
    summary, reused = compile_on(second, release, options=["--frozen"])
    assert (summary, hits(reused)) == ("tunecache: 20 reused, 0 tuned", 21)
    assert [program["configs"] for program in reused.values()] == [
        program["configs"] for program in tuned.values()
    ]

    ns.post("bump")
    assert_all_missed(compile_on(second, release, *TWO_PROGRAMS, options=["--frozen"], status=1)[1])
    assert compile_on(first, release, *TWO_PROGRAMS)[0] == "tunecache: 0 reused, 2 tuned and shared"
    assert_both_programs_hit(second, release)


def test_both_processes_of_a_job_share_before_and_after_a_bump(ns, first, second, release):
    """After the bump, XLA writes into folders that already exist."""
    job = " && ".join(shlex.join(compile_command(release, program)) for program in TWO_PROGRAMS)
    arguments = ("--timeout", 30, "--toolchain", release, "sh", "-c", job)
    assert first.run(*arguments).lines[-1] == "tunecache: 0 reused, 2 tuned and shared"
    ns.post("bump")
    assert first.run(*arguments).lines[-1] == "tunecache: 0 reused, 2 tuned and shared"
    assert_both_programs_hit(second, release)


def test_job_with_its_own_dump_flag_shares_before_and_after_a_bump(ns, first, second, tmp_path, release):
    dump = tmp_path / "results.textproto"
    flags = {"XLA_FLAGS": f"--xla_gpu_dump_autotune_results_to={dump}"}
    tuned = "tunecache: 0 reused, 2 tuned and shared"
    assert compile_on(first, release, *TWO_PROGRAMS, env=flags)[0] == tuned
    ns.post("bump")
    assert compile_on(first, release, *TWO_PROGRAMS, env=flags)[0] == tuned
    dump.unlink()
    assert_both_programs_hit(second, release, env=flags)
    assert "triton" in dump.read_text().lower()


def test_job_shares_with_jaxs_compilation_cache_on(first, second, tmp_path, release):
    variables = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    summary, _ = compile_on(first, release, *TWO_PROGRAMS, env=variables)
    assert summary == "tunecache: 0 reused, 2 tuned and shared"
    assert len(list((tmp_path / "jax").glob("jit*-cache"))) == 2
    assert_both_programs_hit(second, release, env=variables)


def test_jaxs_own_directory_is_used_only_in_an_outage_and_does_not_undo_a_bump(
    ns, first, gateway, tmp_path, release
):
    variables = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "600",
    }

    def hits_and_summary():
        summary, programs = compile_on(first, release, *TWO_PROGRAMS, options=gateway.options, env=variables)
        return hits(programs), summary

    ns.write(entry("so that there is a namespace to bump"))
    gateway.down = True
    assert [hits_and_summary()[0] for _ in range(2)] == [0, 2]
    gateway.down = False
    ns.post("bump")
    assert hits_and_summary() == (0, "tunecache: 0 reused, 2 tuned and shared")
