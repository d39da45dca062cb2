"""A hit behaves as tuning would, only a full and measured search is shared, and `--frozen` sees tuning."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.frameworks


def entries(ns):
    return ns.get("entries")["entries"]


def column(outcome, field):
    return {name: row[field] for name, row in outcome.report.items()}


def key_of(entry):
    return {slot: entry[slot] for slot in ("kind", "device", "hlo", "version")}


def make_unusable(ns, old, new):
    """Replace the only entry with one that the server takes, but that the kernel cannot use."""
    (entry,) = entries(ns)
    assert old in entry["result"]
    ns.write(key_of(entry) | {"result": entry["result"].replace(old, new)}, replace=True)


def test_triton_hit_leaves_what_tuning_leaves(gpu_machine):
    totals = {"reset_to_zero": 0, "restore_value": 99, "pre_hook": 512, "post_hook": 7, "config-hook": 513}
    totals |= dict.fromkeys(["subclass", "enum", "nan-in-config"], 99)
    machine = gpu_machine("only", "triton_tuners")
    tuned = machine.run(*totals, fastest=512)
    assert (column(tuned, "total"), set(column(tuned, "timed").values())) == (totals, {2})
    reused = machine.run(*totals, fastest=1024, options=["--frozen"])
    assert reused.report == {name: row | {"timed": 0} for name, row in tuned.report.items()}
    assert reused.messages == ["8 reused, 0 tuned"]


def test_triton_shares_nothing_from_a_faulty_machine(ns, gpu_machine):
    cases = ["infinite", "nan", "disk-full", "caught"]
    machine = gpu_machine("only", "triton_tuners")
    faulty = machine.run("faulty", "too-many-registers", *cases, "warm-up", fastest=1024)
    assert faulty.messages[0].endswith("its result is not shared, since no config was measured.")
    assert len(entries(ns)) == 1
    healthy = machine.run("too-many-registers", *cases, "warm-up", fastest=1024)
    assert column(healthy, "timed") == {"too-many-registers": 0} | dict.fromkeys([*cases, "warm-up"], 2)


def test_triton_weaker_search_has_its_own_entry(ns, gpu_machine):
    benchmarks = ("rep", "warmup", "closure-1", "closure-2", "partial", "pruned", "assigned")
    weaker = [f"search:{name}" for name in (*benchmarks, "blocking", "ptxas", "debug")]
    machine = gpu_machine("only", "triton_tuners")
    assert set(column(machine.run(*weaker, fastest=512), "timed").values()) == {2}
    later = machine.run(*weaker, "search", fastest=1024)
    assert column(later, "chosen") == dict.fromkeys(weaker, 512) | {"search": 1024}
    # The hash depends on Triton's build, so only the rest of the first release's key can be pinned.
    assert re.fullmatch(r"add_up\(630, 'torch.float32'\) \w{52}", entries(ns)[-1]["hlo"])


def test_triton_benchmark_objects_with_different_attributes_have_their_own_entries(gpu_machine):
    short, long = (["search:object-1", "search:method-1"], ["search:object-2", "search:method-2"])
    machine = gpu_machine("only", "triton_tuners")
    machine.run(*short, fastest=512)
    later = machine.run(*short, *long, fastest=1024)
    assert column(later, "chosen") == dict.fromkeys(short, 512) | dict.fromkeys(long, 1024)


@pytest.mark.parametrize("where", ["in-process", "workers"])
def test_inductor_hit_clears_reset_to_zero_for_the_first_launch_only(gpu_machine, where):
    tuned = gpu_machine("first", "inductor_user_kernel").run(where, fastest=512)
    assert tuned.report == {"timed": [512, 1024], "chosen": 512, "totals": [0, 99], "shape": "(1, 2)"}
    reused = gpu_machine("second", "inductor_user_kernel").run(where, fastest=1024)
    assert (reused.report, reused.messages) == (tuned.report | {"timed": []}, ["1 reused, 0 tuned"])


@pytest.mark.parametrize(
    ("program", "old", "new"),
    [
        ("triton", "512", "16"),
        ("inductor", '"XBLOCK": 512', '"XBLOCK": 16'),
        ("inductor_user_kernel", '"BLOCK": 512', '"BLOCK": 16'),
        ("helion", "512", "3"),
    ],
)
def test_unusable_result_is_no_hit_and_fails_frozen(ns, gpu_machine, program, old, new):
    machine = gpu_machine("only", program)
    machine.run(fastest=512)
    make_unusable(ns, old, new)
    frozen = machine.run(fastest=1024, options=["--frozen"], status=125)
    if program.startswith("inductor"):
        assert (frozen.chosen, frozen.messages[-1]) == (1024, "0 reused, 1 tuned, which --frozen forbids")
    else:
        assert (frozen.report, "--frozen forbids tuning it" in frozen.stderr) == ({}, True)
        assert ns.get("stats", label="frozen=failed")["misses"] == 1


def test_inductor_shares_no_unmeasured_or_weaker_result(ns, gpu_machine, frameworks_python, tmp_path):
    unmeasured = gpu_machine("unmeasured", "inductor").run("unmeasured", fastest=512)
    assert unmeasured.messages[0].endswith("its result is not shared, since no config was measured.")

    real = next(Path(frameworks_python).parents[1].glob("lib/*/site-packages/triton/backends/nvidia/bin"))
    faulty = tmp_path / "ptxas"
    faulty.write_text(
        "#!/bin/sh\n"
        f'case "$*" in *--version*) ;; *) mkdir {tmp_path}/failed-once 2>/dev/null && exit 1;; esac\n'
        f'exec {real}/ptxas-blackwell "$@"\n'
    )
    faulty.chmod(0o755)
    # From release 3.9, Triton uses the second for an H100.
    paths = dict.fromkeys(("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"), str(faulty))
    completed = gpu_machine("faulty", "inductor").run("descent", "quiet", fastest=512, **paths)
    assert "ptxas failed on this machine" in completed.messages[0]
    assert entries(ns) == []

    machine = gpu_machine("healthy", "inductor")
    machine.run(fastest=512, TORCHINDUCTOR_DEFAULT_AUTOTUNE_WARMUP="0")
    assert machine.run(fastest=1024).chosen == 1024
    assert re.fullmatch(r"triton_poi_fused_0 \w{64}:c1 pt2:\w{64}", entries(ns)[-1]["hlo"])


def test_inductor_shares_nothing_if_the_gpu_had_no_memory_to_load_a_config(ns, gpu_machine):
    completed = gpu_machine("only", "inductor").run("descent", "out-of-memory", fastest=512)
    assert entries(ns) == []
    assert completed.messages[0].endswith("some of its configs failed on this machine with OutOfMemoryError.")


WEAKER_HELION_SEARCHES = [
    *("budget", "longer-budget", "generations", "effort", "overrides", "seeds", "timeout", "unchecked"),
    *("ignore-errors", "benchmark", "algorithm", "neighbours", "options", "precision", "blocking"),
]
UNSHARED_HELION_SEARCHES = ["filter", "strict-cache", "list", "skip-cache"]
HELION_KEY_OF_THE_FIRST_RELEASE = (
    "double full 938b5830b333db6299629f985fcd4705bfcfed7441efbb8e3599b39ebdcd2b68"
)


def test_helion_weaker_search_has_its_own_entry_and_the_default_keeps_its_key(ns, gpu_machine):
    machine = gpu_machine("only", "helion_searches")
    searches = ["filter", *WEAKER_HELION_SEARCHES]
    assert column(machine.run(*searches, fastest=512), "timed") == dict.fromkeys(searches, 2)
    later = machine.run(*WEAKER_HELION_SEARCHES, "default", "harmless", fastest=1024)
    assert column(later, "timed") == dict.fromkeys([*WEAKER_HELION_SEARCHES, "harmless"], 0) | {"default": 2}
    assert len(entries(ns)) == len(WEAKER_HELION_SEARCHES) + 1
    default = entries(ns)[-1]
    assert re.fullmatch(r"double full \w{64}", default["hlo"])
    if default["version"].startswith("1.6.1,"):  # The hash is Helion's own.
        assert default["hlo"] == HELION_KEY_OF_THE_FIRST_RELEASE


@pytest.mark.parametrize(
    ("program", "arguments", "variables", "kernels"),
    [
        ("triton", [], {"TRITON_CACHE_AUTOTUNING": "0"}, ["double"]),
        ("inductor", [], {"TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE": "0"}, ["triton_poi_fused_0"]),
        ("helion_searches", UNSHARED_HELION_SEARCHES, {}, UNSHARED_HELION_SEARCHES),
    ],
)
def test_frozen_names_each_kernel_that_bypassed_its_plugin(
    gpu_machine, program, arguments, variables, kernels
):
    completed = gpu_machine("only", program).run(
        *arguments, fastest=512, options=["--frozen"], status=125, **variables
    )
    *bypassed, no_evidence, _unshared_seconds, _summary = completed.messages
    assert "--frozen has no evidence that the command consulted the cache" in no_evidence
    assert bypassed == [
        f"warning: {kernel} cannot be shared, so it is tuned in spite of --frozen." for kernel in kernels
    ]
