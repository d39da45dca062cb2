"""FlashInfer's real autotuner, with only the timing replaced."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.frameworks.gpu_machine import torchrun_arguments
from tests.support.plugin_steps import counts

pytestmark = pytest.mark.frameworks

ALL_TACTICS = [128, 32, 64] * 2  # There are two buckets of shapes.


def tiled(block):
    return [["Tiled", f"({block}, 'rows')"]] * 2


def run_two_ranks(machine, *variation, launcher=(), **options):
    """Return what each rank timed and chose, and the messages."""
    program = machine.program
    machine.program = [program[0], *torchrun_arguments(), "--no-python", *launcher, *program]
    messages = machine.run(*variation, **options).messages
    machine.program = program
    reports = [json.loads(path.read_text()) for path in machine.folder.glob("flashinfer/report-*")]
    return [(report["timed"], report["chosen"]) for report in reports], messages


@pytest.mark.parametrize("interface", ["v1", "v2"])
def test_second_process_profiles_nothing_until_a_bump(ns, gpu_machine, gateway, interface):
    tuned = gpu_machine("first", "flashinfer").run(interface, fastest=32)
    assert (tuned.chosen, tuned.messages) == (tiled(32), ["0 reused, 2 tuned and shared"])
    machine = gpu_machine("second", "flashinfer")
    reused = machine.run(interface, fastest=64, STAND_IN_INDEX="1")
    assert (reused.timed, reused.chosen, reused.messages) == ([], tiled(32), ["2 reused, 0 tuned"])

    ns.post("bump")
    gateway.down = True
    outage = machine.run(interface, fastest=64, options=gateway.options, STAND_IN_INDEX="1")
    assert (outage.timed, outage.chosen) == ([], tiled(32))
    assert machine.run(interface, fastest=64, STAND_IN_INDEX="1").chosen == tiled(64)
    assert counts(ns) == {"flashinfer": (2, 4)}


def test_result_is_not_served_to_another_runner_or_build_or_one_that_rejects_it(gpu_machine):
    machine = gpu_machine("only", "flashinfer")
    machine.run(fastest=32)
    assert machine.run("other-runner", fastest=64).chosen == tiled(64)
    assert machine.run(fastest=64, FLASHINFER_JIT_DEBUG="1").chosen == tiled(64)
    rejected = machine.run("rejects-32", fastest=32)
    assert rejected.chosen == tiled(64) and "cannot be used" in rejected.messages[0]


def test_operation_that_one_runner_cannot_run_is_shared(gpu_machine):
    unsupported = {"LIBRARY_FAILURE": "No valid engine configs for this problem"}
    tuned = gpu_machine("first", "flashinfer").run(fastest=32, options=["--warm", "--strict"], **unsupported)
    assert (tuned.timed, tuned.chosen) == ([32, 64] * 2, tiled(32))
    reused = gpu_machine("second", "flashinfer").run(fastest=64, options=["--frozen"], **unsupported)
    assert (reused.timed, reused.chosen) == ([], tiled(32))


@pytest.mark.parametrize(
    ("variation", "failure", "name"),
    [
        ("v1", {"TILED_FAILURE": "CUDA error: CUBLAS_STATUS_EXECUTION_FAILED"}, "RuntimeError"),
        ("v1", {"LIBRARY_FAILURE": "CUDA error: unspecified launch failure"}, "RuntimeError"),
        ("out-of-memory", {}, "OutOfMemoryError"),
    ],
    ids=["one-tactic", "one-runner", "whole-search"],
)
def test_search_that_the_gpu_disturbed_is_reported_as_withheld(ns, gpu_machine, variation, failure, name):
    completed = gpu_machine("only", "flashinfer").run(variation, fastest=32, **failure)
    assert completed.messages[0].endswith(f"since some of its configs failed on this machine with {name}.")
    assert ns.get("entries")["entries"] == []


def test_machines_that_start_together_profile_each_bucket_once(gpu_machine):
    def start(fastest):
        return gpu_machine(str(fastest), "flashinfer").run(fastest=fastest, meanwhile=["sleep", "3"])

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(start, (32, 64))
    assert (first.timed + second.timed, first.chosen) == (ALL_TACTICS, second.chosen)


def test_ranks_of_a_group_all_tune_or_all_hit(ns, gpu_machine):
    ranks, _ = run_two_ranks(gpu_machine("first", "flashinfer"), fastest=32)
    assert ranks == [(ALL_TACTICS, tiled(32))] * 2
    assert [" on 2 ranks " in entry["hlo"] for entry in ns.get("entries")["entries"]] == [True] * 2
    ranks, messages = run_two_ranks(gpu_machine("second", "flashinfer"), fastest=64)
    assert (ranks, messages) == ([([], tiled(32))] * 2, ["2 reused, 0 tuned"])


def test_no_rank_shares_what_one_had_no_memory_to_time(ns, gpu_machine):
    ranks, messages = run_two_ranks(gpu_machine("only", "flashinfer"), "out-of-memory", fastest=32)
    assert [chosen for _, chosen in ranks] == [tiled(64)] * 2
    assert "OutOfMemoryError" in messages[0] and ns.get("entries")["entries"] == []


def test_group_with_a_rank_that_has_no_plugin_tunes_as_usual(ns, gpu_machine):
    launcher = ["sh", "-c", '[ "$RANK" = 0 ] || export TUNECACHE_PLUGINS=none; exec "$@"', "sh"]
    ranks, messages = run_two_ranks(gpu_machine("only", "flashinfer"), launcher=launcher, fastest=32)
    assert ranks == [(ALL_TACTICS, tiled(32))] * 2
    assert "does not answer" in messages[0] and ns.get("entries")["entries"] == []


def test_vllms_entry_point_turns_the_plugin_on_in_a_running_worker(gpu_machine):
    assert gpu_machine("first", "flashinfer").run_standalone("vllm-worker", fastest=32).messages == []
    reused = gpu_machine("second", "flashinfer").run_standalone("vllm-worker", fastest=64)
    assert (reused.timed, reused.chosen) == ([], tiled(32))
