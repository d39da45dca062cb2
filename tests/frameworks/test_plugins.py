"""Real Triton, Inductor and Helion. `programs/stand_in_gpu.py` stands in for the GPU."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distributions
from pathlib import Path

import pytest

from tests.frameworks.gpu_machine import H100, torchrun_arguments
from tests.support.processes import ROOT, free_port
from tests.support.proxy import faulty_proxy
from tests.support.server import COMMAND

pytestmark = pytest.mark.frameworks

OTHER_H100 = "NVIDIA H100 PCIe"  # Each framework has one key for both H100s.
FRAMEWORKS = ["triton", "inductor", "helion"]


def counts_of(ns):
    (group,) = ns.get("stats", group_by="kind")["groups"]
    return group["group"]["kind"], group["hits"], group["misses"]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_one_machine_tunes_for_all_of_its_model_until_a_bump(ns, gpu_machine, frameworks_python, framework):
    first, second = gpu_machine("first", framework), gpu_machine("second", framework)
    tuned = first.run(fastest=512)
    assert (sorted(tuned.timed), tuned.chosen) == ([512, 1024], 512)
    assert tuned.messages == ["0 reused, 1 tuned and shared"]

    # A hit needs no directory that Helion can write.
    reused = second.run(fastest=1024, STAND_IN_INDEX="1", HELION_CACHE_DIR="/dev/null/helion")
    assert (reused.timed, reused.chosen, reused.messages) == ([], 512, ["1 reused, 0 tuned"])

    elsewhere = first.run(fastest=1024, gpu=OTHER_H100)
    assert (len(elsewhere.timed), elsewhere.chosen) == (2, 1024)
    entries = ns.get("entries")["entries"]
    assert ns.get("stats")["saved_seconds"] == entries[0]["tuning_seconds"]
    assert [entry["device"] for entry in entries] == [
        f"{gpu}, 132 multiprocessors" for gpu in (H100, OTHER_H100)
    ]
    packages = Path(frameworks_python).parents[1].glob("lib/*/site-packages")
    (release,) = distributions(name="torch" if framework == "inductor" else framework, path=list(packages))
    for entry in entries:
        assert entry["kind"] == framework
        assert entry["version"].startswith(release.version)
        assert entry["hlo"].startswith(
            {"triton": "double(64, ", "inductor": "triton_poi_fused", "helion": "double full "}[framework]
        )
        assert len(entry["result"]) < 3000  # No compiled kernel is that small.

    ns.post("bump")
    again = first.run(fastest=1024)
    assert (len(again.timed), again.chosen) == (2, 1024)
    assert counts_of(ns) == (framework, 1, 3)
    reasons = ns.get("stats")["reasons"]
    assert [reasons[reason] for reason in ("new_hlo", "other_device", "invalidated")] == [1, 1, 1]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_with_the_server_down_it_tunes_and_shares_later(ns, gpu_machine, framework):
    machine = gpu_machine("only", framework)
    down = True
    with faulty_proxy(ns.server, lambda path: 502 if down else None) as url:
        completed = machine.run(fastest=512, options=["--url", url])
        down = False
        later = machine.run(fastest=1024, options=["--url", url])
    assert (len(completed.timed), completed.chosen) == (2, 512)
    assert (
        len(completed.messages) == 2
        and completed.messages[0].startswith("warning: ")
        and "502" in completed.messages[0]
    )
    assert (
        completed.messages[1] == "0 reused, 1 tuned, to be shared on a later run with the same URL and token"
    )
    assert (later.timed, later.chosen) == ([], 512)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_frameworks_own_cache_serves_an_outage_and_is_never_uploaded(ns, gpu_machine, gateway, framework):
    asks = {"TRITON_CACHE_AUTOTUNING": "1"}
    gpu_machine("first", framework).run(fastest=512, **asks)
    machine = gpu_machine("second", framework)
    assert machine.run(fastest=1024, options=gateway.options, **asks).timed == []
    ns.post("bump")
    gateway.down = True
    outage = machine.run(fastest=1024, options=gateway.options, **asks)
    assert (outage.timed, outage.chosen, outage.messages[-1]) == ([], 512, "0 reused, 0 tuned")
    assert list(machine.folder.glob("state/*/outbox*/*")) == []


@pytest.mark.parametrize(("variation", "timing_ranks"), [("alone", 1), ("together", 2)])
def test_one_rank_times_a_triton_kernel_unless_it_needs_both(gpu_machine, tmp_path, variation, timing_ranks):
    machine = gpu_machine("only", "triton_ranks")
    machine.program[1:1] = torchrun_arguments()
    completed = machine.run(variation, tmp_path, fastest=512)
    ranks = [json.loads(path.read_text()) for path in tmp_path.glob("report-*")]
    assert ([rank["chosen"] for rank in ranks], sum(bool(rank["timed"]) for rank in ranks)) == (
        [512] * 2,
        timing_ranks,
    )
    assert completed.messages[-1] == "0 reused, 1 tuned and shared"


def test_enable_reaches_a_triton_kernel_that_was_defined_before_it(ns, gpu_machine):
    assert gpu_machine("first", "triton").run_standalone("enable", fastest=512).messages == []
    assert gpu_machine("second", "triton").run(fastest=1024).timed == []


def test_inductor_and_its_workers_need_no_tunecache(gpu_machine, frameworks_python, tmp_path):
    subprocess.run([frameworks_python, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    # A folder on PYTHONPATH has its .pth files ignored, so the editable tunecache is not importable.
    (packages,) = Path(frameworks_python).parents[1].glob("lib/*/site-packages")
    for name, expected in (("first", "0 reused, 1 tuned and shared"), ("second", "1 reused, 0 tuned")):
        machine = gpu_machine(name, "inductor")
        script = Path(machine.program[1])
        machine.program = [tmp_path / "bare/bin/python", "-P", script]
        assert machine.run("workers", fastest=512, PYTHONPATH=f"{script.parent}:{packages}").messages == [
            expected
        ]


def test_kernels_of_flash_linear_attention_and_liger_hit_on_a_second_machine(gpu_machine):
    tuned = gpu_machine("first", "kernel_libraries").run(fastest=8)
    assert (tuned.chosen, tuned.messages) == ([8, 8], ["0 reused, 2 tuned and shared"])
    reused = gpu_machine("second", "kernel_libraries").run(fastest=4)
    assert (reused.timed, reused.chosen, reused.messages) == ([], [8, 8], ["2 reused, 0 tuned"])


@pytest.mark.parametrize("framework", ["triton", "helion"])
def test_machines_that_start_together_time_a_kernel_once(gpu_machine, framework):
    def start(fastest):
        return gpu_machine(str(fastest), framework).run(fastest=fastest, meanwhile=["sleep", "3"])

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(start, (512, 1024))
    assert (sorted(first.timed + second.timed), first.chosen) == ([512, 1024], second.chosen)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_variable_alone_turns_a_plugin_on(ns, gpu_machine, framework):
    variables = {"TUNECACHE_PLUGINS": framework}
    assert gpu_machine("first", framework).run_standalone(fastest=512, **variables).messages == []
    reused = gpu_machine("second", framework).run_standalone(fastest=1024, **variables)
    assert (reused.timed, reused.chosen) == ([], 512)
    assert counts_of(ns) == (framework, 1, 1)

    nowhere = f"http://127.0.0.1:{free_port()}"
    down = gpu_machine("third", framework).run_standalone(fastest=1024, TUNECACHE_URL=nowhere, **variables)
    assert (down.chosen, len(down.messages)) == (1024, 1)


@pytest.mark.parametrize(("framework", "chosen"), [("triton", 1024), ("helion", 1024), ("inductor", 512)])
def test_loser_of_a_race_adopts_the_winner_where_the_hook_allows(ns, gpu_machine, framework, chosen):
    competitor = gpu_machine("competitor", framework)
    settings = [f"{name}={value}" for name, value in competitor.variables(fastest=1024).items()]
    # PyTorch 2.11 sets this variable as it compiles, which would give the competitor another assembler.
    settings = ["-u", "TRITON_PTXAS_PATH", *settings]
    # A forced search of Helion's does not wait for the loser's claim. Triton's wait is short.
    loser = gpu_machine("loser", framework).run_standalone(
        fastest=512, meanwhile=["env", *settings, *competitor.program, "forced"], TUNECACHE_PLUGINS="all"
    )
    assert (len(loser.timed), loser.chosen) == (2, chosen)
    (conflict,) = ns.get("conflicts")["conflicts"]
    assert len(conflict["rivals"]) == 1


def test_inductor_asks_in_its_forked_compile_workers_unless_the_plugin_is_off(ns, gpu_machine):
    assert gpu_machine("first", "inductor").run("workers", fastest=512).messages == [
        "0 reused, 1 tuned and shared"
    ]
    reused = gpu_machine("second", "inductor").run("workers", fastest=1024)
    assert (reused.timed, reused.chosen, reused.messages) == ([], 512, ["1 reused, 0 tuned"])
    unserved = gpu_machine("third", "inductor_unserved").run("workers", fastest=1024)
    assert (unserved.chosen, unserved.stderr.count("the inductor plugin is off")) == (1024, 1)


@pytest.mark.parametrize("where", ["in-process", "workers"])
def test_inductor_shares_the_end_of_coordinate_descent_and_not_its_start(ns, gpu_machine, where):
    assert gpu_machine("first", "inductor").run("descent", where, fastest=128).chosen == 128
    reused = gpu_machine("second", "inductor").run("descent", where, fastest=512)
    assert (reused.timed, reused.chosen) == ([], 128)
    assert ns.get("conflicts")["conflicts"] == []


def test_cached_graph_tunes_its_invalidated_kernels_again_and_does_not_need_the_plugin(ns, gpu_machine):
    gpu_machine("first", "inductor").run(fastest=512)
    machine = gpu_machine("second", "inductor")
    assert machine.run(fastest=1024).chosen == 512
    ns.post("invalidate", kind="inductor")
    again = machine.run(fastest=1024)
    assert (again.from_graph_cache, again.chosen, again.messages) == (
        True,
        1024,
        ["0 reused, 1 tuned and shared"],
    )
    plain = machine.run_standalone(fastest=512)
    assert (plain.from_graph_cache, plain.timed) == (True, [])
    # A framework's warning starts with the path of its file, in which the checkout's name can be anything.
    assert "cache" not in plain.stderr.replace(str(ROOT), "").lower()


def test_inductors_caches_from_before_the_plugin_keep_nothing_from_being_shared(gpu_machine):
    machine = gpu_machine("only", "inductor")
    assert machine.run_standalone(fastest=512).chosen == 512
    assert machine.run_standalone(fastest=1024).timed == []
    completed = machine.run(fastest=1024)
    assert (completed.from_graph_cache, completed.chosen, completed.messages) == (
        True,
        1024,
        ["0 reused, 1 tuned and shared"],
    )


def test_inductor_shares_nothing_of_a_descent_that_was_interrupted(ns, gpu_machine):
    machine = gpu_machine("only", "inductor")
    machine.run("descent", "interrupted", fastest=128, status=9)
    machine.run_standalone("descent", "interrupted", fastest=128, status=9, TUNECACHE_PLUGINS="all")
    assert ns.get("entries")["entries"] == []


def test_triton_kernel_that_cannot_be_cached_runs_and_stores_nothing(ns, gpu_machine):
    completed = gpu_machine("only", "triton").run("tuple-in-config", fastest=1024, options=["--strict"])
    assert (completed.timed, completed.chosen, completed.messages[1:]) == (
        [512, 1024],
        1024,
        ["0 reused, 0 tuned"],
    )
    assert completed.messages[0].endswith("went to tuning that cannot be shared, most of all to double.")
    frozen = gpu_machine("only", "triton").run(
        "tuple-in-config", fastest=1024, options=["--frozen"], status=125
    )
    assert frozen.messages[0] == "warning: double cannot be shared, so it is tuned in spite of --frozen."
    assert ns.get("entries")["entries"] == []


def test_triton_key_is_tritons_own_whatever_constants_the_kernel_left_out(gpu_machine):
    machine = gpu_machine("only", "triton")
    machine.run("dtype-in-key", fastest=1024)
    reused = machine.run("dtype-in-key", "other-constant", fastest=512)
    assert (reused.timed, reused.chosen) == ([], 1024)


def test_triton_winner_that_does_not_compile_for_this_launch_is_skipped(gpu_machine):
    machine = gpu_machine("only", "triton")
    assert machine.run(fastest=1024).chosen == 1024
    first, second = (machine.run("little-room", fastest=1024) for _ in range(2))
    assert (first.timed, first.chosen, second.timed, second.chosen) == ([512], 512, [], 512)


def test_helion_quick_search_does_not_stand_for_a_full_one(gpu_machine):
    machine = gpu_machine("only", "helion")
    machine.run(fastest=512, HELION_AUTOTUNE_EFFORT="quick")
    assert machine.run(fastest=1024).chosen == 1024


def test_helion_stores_no_key_that_only_one_process_has(ns, gpu_machine):
    assert gpu_machine("only", "helion").run("function", fastest=512).chosen == 512
    assert ns.get("entries")["entries"] == []


def test_helion_forced_search_that_spans_a_bump_is_not_shared(ns, gpu_machine):
    ns.write()
    bump = [*COMMAND, "bump", "--yes"]
    completed = gpu_machine("only", "helion").run_standalone(
        "forced", fastest=512, meanwhile=bump, TUNECACHE_PLUGINS="all"
    )
    assert (completed.chosen, len(completed.messages), ns.get("entries")["entries"]) == (512, 1, [])


def test_triton_kernels_own_error_reaches_its_caller(gpu_machine):
    completed = gpu_machine("only", "triton").run_standalone(
        "failing", fastest=512, status=1, TUNECACHE_PLUGINS="all"
    )
    assert completed.stderr.count("Traceback") == 1
    assert completed.stderr.endswith("ZeroDivisionError: the user's own\n")


def test_triton_takes_no_config_that_the_kernel_does_not_offer(ns, gpu_machine):
    machine = gpu_machine("only", "triton")
    machine.run(fastest=512)
    (entry,) = ns.get("entries")["entries"]
    key = {slot: entry[slot] for slot in ("kind", "device", "hlo", "version")}
    ns.write(key | {"result": entry["result"].replace("512", "16")}, replace=True)
    assert machine.run(fastest=1024).chosen == 1024


def test_bump_during_tuning_keeps_the_result_out(ns, gpu_machine):
    ns.write()
    completed = gpu_machine("only", "triton").run(fastest=512, meanwhile=[*COMMAND, "bump", "--yes"])
    assert completed.messages == [
        "entries were invalidated after this process began. Its matching results are not shared.",
        "0 reused, 1 tuned but not shared, since entries were invalidated meanwhile",
    ]
    assert ns.get("entries")["entries"] == []
