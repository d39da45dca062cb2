"""Inductor's searches under failures, unusual settings, and threads."""

import re

import pytest

pytestmark = pytest.mark.frameworks


def entries(ns):
    return ns.get("entries")["entries"]


def test_template_search_is_shared_only_if_each_failure_is_known_to_be_the_candidates(ns, gpu_machine):
    shared = ["too-large", "too-large:subprocess", "healthy:subprocess"]
    withheld = ["cuda-error", "infinite", "zero", "cuda-error:subprocess", "crash:subprocess"]
    completed = gpu_machine("only", "inductor_failures").run(*shared, *withheld, fastest=None)
    assert [completed.chosen[case] for case in shared] == [64, 64, 32]
    assert completed.chosen.keys() == {*shared, *withheld}
    # The program multiplies matrices of 64 rows for its first argument, 128 for the second, and so on.
    assert sorted(int(re.search(r"', (\d+),", entry["hlo"])[1]) for entry in entries(ns)) == [64, 128, 192]


def test_descent_that_skipped_a_config_for_a_cuda_error_is_not_shared(ns, gpu_machine):
    completed = gpu_machine("only", "inductor").run("descent", "cuda-error", fastest=256)
    assert (completed.chosen, entries(ns)) == (512, [])
    assert completed.messages[0].endswith("some of its configs failed on this machine with RuntimeError.")


def test_kernels_key_ignores_the_gpus_index_and_storage_but_not_a_debug_build(gpu_machine):
    harness = {"TORCHINDUCTOR_BENCHMARK_KERNEL": "1"}
    gpu_machine("debugging", "inductor").run(fastest=1024, DISABLE_PTXAS_OPT="1", **harness)
    tuned = gpu_machine("first", "inductor").run("own-backend", fastest=512, **harness)
    assert (tuned.chosen, tuned.messages) == (512, ["0 reused, 1 tuned and shared"])
    assert tuned.report["in_own_backend"] == [512]
    reused = gpu_machine("second", "inductor").run(
        "no-local-cache", fastest=1024, STAND_IN_INDEX="1", **harness
    )
    assert (reused.timed, reused.chosen) == ([], 512)


def test_eight_threads_on_one_kernel_get_what_plain_inductor_gives_cold_and_warm(gpu_machine):
    # Inductor's settings are each thread's own, unless they come from a variable.
    launcher = {"TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER": "0"}
    machine = gpu_machine("only", "inductor_threads")
    plain = machine.run_standalone("tune-first", fastest=256, **launcher)
    assert (plain.chosen, plain.report["totals"]) == ([256] * 3, [50] * 24)
    cold = machine.run(fastest=256, **launcher)
    assert (cold.report, cold.messages) == (plain.report, ["0 reused, 3 tuned and shared"])
    warm = machine.run(fastest=512, **launcher)
    assert (warm.report, warm.messages) == (plain.report | {"timed": []}, ["3 reused, 0 tuned"])
