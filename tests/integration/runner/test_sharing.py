import json
import shlex
from unittest.mock import ANY

import pytest

from tests.support.machine import pretend_xla
from tests.support.proxy import faulty_proxy
from tests.support.samples import CLASSIC, FINGERPRINT, H100, OLDER_FINGERPRINT, cache_files, entry, gemm


def usage(ns):
    stats = ns.get("stats")
    return stats["hits"], stats["misses"], stats["hit_rate"], stats["warming"]["misses"]


def curl_command(ns, route, body):
    return f"curl -sSf -o /dev/null -d {shlex.quote(json.dumps(body))} {ns.server.url}{ns.path}/{route}"


@pytest.mark.parametrize(
    ("fixture", "count"), [(CLASSIC, 58), (FINGERPRINT, 20)], ids=["classic", "fingerprint"]
)
def test_what_one_machine_tunes_another_reuses_and_never_uploads(ns, machine, other_machine, fixture, count):
    assert machine.run("--warm", *pretend_xla(fixture)).lines == [
        f"tunecache: 0 reused, {count} tuned and shared"
    ]
    assert all(stored["hlo"] for stored in ns.get("entries")["entries"])
    requests = []
    with faulty_proxy(ns.server, requests.append) as url:
        second = other_machine.run("--url", url, *pretend_xla(fixture))
    assert second.lines == [f"tunecache: {count} reused, 0 tuned"]
    assert second.found.keys() == cache_files(fixture / "dir").keys()
    assert {path.partition("?")[0].rpartition("/")[2] for path in requests} == {"changes", "jobs"}
    assert usage(ns) == (count, 0, 1.0, count)


def test_other_ranks_results_are_left_to_them_and_are_not_this_ranks_misses(ns, machine):
    ns.write()
    completed = machine.run(*pretend_xla(CLASSIC, "--no-directory"), env={"SLURM_NTASKS": "4"})
    assert ("--snapshot" in completed.lines[0], completed.warnings) == (True, [])
    assert (ns.export()[1]["entries"], usage(ns)) == (0, (0, 0, None, 0))


def test_results_in_folders_that_a_bump_has_emptied_are_shared(ns, machine):
    for _ in range(2):
        completed = machine.run(*pretend_xla(FINGERPRINT, "--no-dump"))
        assert ("20 tuned and shared" in completed.stderr, ns.export()[1]["entries"]) == (True, 20)
        ns.post("bump")


def test_users_own_dump_gives_keys_and_reuse_unless_it_is_an_earlier_jobs(ns, machine, tmp_path):
    flags = {"XLA_FLAGS": f"--xla_gpu_dump_autotune_results_to={tmp_path}/mine.pb"}
    assert machine.run(*pretend_xla(), env=flags).lines[-1] == "tunecache: 0 reused, 58 tuned and shared"
    assert all(entry["hlo"] for entry in ns.get("entries")["entries"])
    assert machine.run(*pretend_xla(), env=flags).lines[-1] == "tunecache: 58 reused, 0 tuned"
    assert "reuse unknown" in machine.look(env=flags).stderr
    assert (tmp_path / "mine.pb").read_bytes() == (CLASSIC / "results.pb").read_bytes()


def test_with_no_dump_hits_are_unknown(ns, machine):
    completed = machine.run("--json", *pretend_xla(CLASSIC, "--no-dump"))
    assert json.loads(completed.stderr) == {"reused": None, "tuned": 58, "shared": 58, "job_url": ANY}
    assert machine.look().lines == ["tunecache: reuse unknown (no dump from XLA), 0 tuned"]
    assert usage(ns) == (0, 58, None, 0)


def test_results_tuned_before_a_failure_are_shared(ns, machine):
    machine.run(*pretend_xla(CLASSIC, "--then", "exit 3"), status=3)
    assert ns.export()[1]["entries"] == 58


def test_results_of_a_run_that_was_killed_are_uploaded_on_the_next(ns, machine):
    with machine.start(*pretend_xla(CLASSIC, "--first", "read line")) as killed:
        killed.stdout.readline()
        killed.kill()
        killed.communicate("\n")
    ns.get("", 404)
    assert len(machine.look().found) == ns.export()[1]["entries"] == 58


def test_local_copy_becomes_the_winner_where_another_writer_won(ns, machine):
    name = min(cache_files(CLASSIC / "dir"))
    competing_write = {"entries": [{"digest": name.removesuffix(".textproto"), "result": gemm(77)}]}
    machine.run(*pretend_xla(CLASSIC, "--first", curl_command(ns, "entries", competing_write)))
    assert machine.look("--offline").found[name].decode() == f"{gemm(77)}\n"
    assert len(ns.get("conflicts")["conflicts"]) == 1


def test_results_of_a_job_that_began_before_a_bump_are_not_shared(ns, machine):
    ns.write(entry("old"))
    completed = machine.run(*pretend_xla(CLASSIC, "--first", curl_command(ns, "bump", {})))
    assert "58 tuned but not shared" in completed.stderr
    assert (machine.look().found, ns.get("entries")["entries"]) == ({}, [])


def test_only_changes_are_fetched_and_stale_files_are_gone(ns, machine, gateway):
    kept, stale = (
        f"{written['digest']}.textproto"
        for written in ns.write(entry("a"), entry("b", device="old"))["results"]
    )
    first = machine.look(*gateway.options)
    ns.write(entry("c"))
    requests = []
    gateway.fault_for = requests.append
    second = machine.look(*gateway.options)
    assert (len(second.found), second.directory) == (3, first.directory)
    assert ["cursor=" in path for path in requests if "/changes" in path] == [True]
    ns.post("invalidate", device="old")
    ns.write(entry("a", 2), replace=True)
    found = machine.look(*gateway.options).found
    assert (stale in found, found[kept]) == (False, f"{gemm(2)}\n".encode())


def test_device_narrows_the_directory(ns, machine):
    ns.cli("push", CLASSIC, FINGERPRINT)
    assert len(machine.look().found) == 78
    narrowed = ns.export(device=H100)[1]["entries"]
    assert 20 < len(machine.look("--device", H100, "--device", "other").found) == narrowed < 78
    assert len(machine.look("--device", "H100").found) == narrowed
    assert "no entries" in machine.look("--device", "H200").lines[0]


def test_each_toolchain_gets_its_own_variants(machine, other_machine):
    machine.install_jax("0.11.2")
    machine.run(*pretend_xla(OLDER_FINGERPRINT))
    # XLA overwrites a variant that it cannot use.
    assert "0 reused, 20 tuned" in other_machine.run(*pretend_xla(FINGERPRINT, "--overwrite")).stderr
    for host, fixture in ((machine, OLDER_FINGERPRINT), (other_machine, FINGERPRINT)):
        assert host.look().found.items() >= cache_files(fixture / "dir").items()
    overridden = other_machine.look("--toolchain", "cudnn-9.10.0,jaxlib-0.11.2")
    assert overridden.found.items() >= cache_files(OLDER_FINGERPRINT / "dir").items()


def test_frozen_shares_nothing_and_fails_on_a_miss(ns, machine):
    completed = machine.run("--frozen", *pretend_xla(), status=125)
    assert "--xla_gpu_require_complete_aot_autotune_results=true" in completed.environment["XLA_FLAGS"]
    assert "AUTOTUNE_CACHE_MODE_READ" in completed.environment["XLA_FLAGS"]
    assert completed.environment["JAX_ENABLE_COMPILATION_CACHE"] == "OFF"
    assert machine.look().found == {}
    ns.cli("push", CLASSIC)
    assert machine.run("--frozen", *pretend_xla()).lines == ["tunecache: 58 reused, 0 tuned"]


def test_ranks_warm_and_cold_get_one_snapshot_or_fail_before_starting(ns, machine, other_machine):
    ns.write(entry("a"))
    cold = other_machine.look("--snapshot", "job")
    ns.write(entry("b"))
    assert len(machine.look().found) == 2
    assert machine.look("--snapshot", "job").found == cold.found
    ns.post("bump")
    refused = machine.look("--snapshot", "job", status=125)
    assert (refused.stdout, "new snapshot name" in refused.stderr) == ("", True)


@pytest.mark.parametrize(
    ("variables", "labels"),
    [
        (
            {"GITHUB_ACTIONS": "true", "GITHUB_RUN_ID": "7", "GITHUB_SHA": "abc"},
            {"ci": "github-actions", "commit": "abc"},
        ),
        ({"GITLAB_CI": "true", "CI_JOB_ID": "7"}, {"ci": "gitlab"}),
        ({"BUILDKITE": "true", "BUILDKITE_JOB_ID": "7"}, {"ci": "buildkite"}),
        ({"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "\u00e9" * 300}, {"ci": "slurm", "project": "\u00e9" * 128}),
    ],
    ids=["github", "gitlab", "buildkite", "slurm"],
)
def test_provenance_is_recorded(ns, machine, variables, labels):
    machine.run("--label", "host=mine", *pretend_xla(), env=variables)
    assert ns.get("entries")["entries"][0]["labels"] == {"host": "mine", "job": "7", **labels}
