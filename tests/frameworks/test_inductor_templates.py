"""Inductor's choice of a template and of padding: with real timings on the CPU, and on the stand-in GPU."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.machine import job_id, job_url
from tests.support.plugin_steps import counts
from tunecache.core.durations import format_duration

pytestmark = pytest.mark.frameworks


def choices(outcome):
    return outcome.chosen, outcome.report["padded"]


def test_machines_that_compile_a_model_together_on_the_cpu_time_it_once(ns, gpu_machine):
    machines = [gpu_machine(name, "cpu_model") for name in ("first", "second")]
    with ThreadPoolExecutor() as pool:
        outcomes = pool.map(lambda machine: machine.run(fastest=None, options=["--strict"]), machines)
    reused, tuned = sorted(outcomes, key=lambda outcome: len(outcome.timed))
    # The two layers have one shape. The program itself compares its output with eager PyTorch's.
    assert sorted(tuned.timed) == ["CppTemplateCaller", "ExternKernelCaller"]
    assert (tuned.report["compiled"], tuned.messages) == (
        ["CppTemplateCaller"],
        ["0 reused, 1 tuned and shared"],
    )
    assert (reused.timed, reused.report["compiled"], reused.messages) == ([], [], ["1 reused, 0 tuned"])
    assert reused.chosen == tuned.chosen
    (entry,) = ns.get("entries")["entries"]
    assert entry["device"].endswith(", 1 thread") and entry["hlo"].startswith("packed_linear(")
    assert counts(ns) == {"inductor-template": (1, 1)}

    measured = entry["tuning_seconds"]
    first, second = (ns.get(f"jobs/{job_id(job_url(job.stderr))}")["counts"] for job in (tuned, reused))
    assert (
        first["tuning_seconds"] == second["saved_seconds"] == ns.get("stats")["saved_seconds"] == measured > 0
    )
    assert ns.server.metric("saved_seconds_total", namespace=ns.name) == measured
    assert f"tuning time: {format_duration(measured)} saved" in reused.stderr
    assert f">{format_duration(measured)}</dd>" in ns.server.http.get(f"/?namespace={ns.name}").text


def test_choices_reach_every_gpu_of_the_model_and_a_bump_reaches_the_graph_cache(ns, gpu_machine):
    tuned = gpu_machine("first", "inductor_templates").run("padding-wins", fastest=32)
    assert (tuned.timed, choices(tuned), tuned.messages) == (
        [32, 64],
        (32, True),
        ["0 reused, 2 tuned and shared"],
    )

    machine = gpu_machine("second", "inductor_templates")
    for from_graph_cache in (False, True):
        reused = machine.run(fastest=64, STAND_IN_INDEX="1")
        assert (reused.timed, reused.report["padding_timed"], choices(reused)) == ([], 0, (32, True))
        assert (reused.from_graph_cache, reused.messages) == (from_graph_cache, ["2 reused, 0 tuned"])

    ns.post("bump")
    again = machine.run(fastest=64, STAND_IN_INDEX="1")
    assert (again.timed, again.report["padding_timed"], choices(again)) == ([32, 64], 2, (64, False))
    plain = machine.run_standalone(fastest=32, STAND_IN_INDEX="1")
    assert (plain.from_graph_cache, plain.timed) == (True, [])


def test_another_precision_is_tuned_apart(gpu_machine):
    machine = gpu_machine("only", "inductor_templates")
    machine.run(fastest=32)
    assert machine.run("tf32", fastest=64).messages == ["0 reused, 2 tuned and shared"]


def test_choice_among_the_candidates_that_had_memory_is_kept_only_until_a_bump(ns, gpu_machine):
    machine = gpu_machine("only", "inductor_templates")
    completed = machine.run("out-of-memory", fastest=32)
    assert completed.chosen == 64 and "failed on this machine with OutOfMemoryError" in completed.messages[0]
    assert [entry["hlo"][:7] for entry in ns.get("entries")["entries"]] == ["pad_mm("]
    assert machine.run(fastest=32).from_graph_cache
    ns.post("bump")
    assert machine.run(fastest=32).chosen == 32


def test_candidate_that_no_gpu_of_the_model_can_compile_is_stored_as_failed(gpu_machine):
    tuned = gpu_machine("first", "inductor_templates").run("too-large", fastest=32)
    assert (tuned.timed, tuned.report["compiled"], tuned.chosen) == ([64], [32, 64], 64)
    reused = gpu_machine("second", "inductor_templates").run("too-large", fastest=32)
    assert (reused.timed, reused.report["compiled"], reused.chosen) == ([], [], 64)


def test_time_is_reported_if_the_user_has_turned_the_remote_cache_off(ns, gpu_machine):
    machine = gpu_machine("only", "inductor_templates")
    completed = machine.run(fastest=32, meanwhile=["sleep", "0.2"], TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE="0")
    assert completed.messages[0].endswith("most of all to Inductor's choice of a template for mm.")
    assert float(completed.messages[0].split()[0]) >= 0.2
    assert ns.get("entries")["entries"] == []
    # That graph's choices are not the fleet's.
    assert machine.run(fastest=64).chosen == 64
