"""What `tunecache run` reports about its job: the record, the time saved and the summary for GitHub."""

import html
import json
import os
import re
import signal
import sys

from tests.support import plugin_steps
from tests.support.jobs import job_ids
from tests.support.machine import Machine, job_id, tune_kernels
from tests.support.plugin_steps import PROGRAM
from tests.support.processes import wait_until
from tests.support.proxy import faulty_proxy
from tests.support.server import Server


def record_of(ns, result):
    return ns.get(f"jobs/{job_id(result.job_url)}")


def test_time_saved_is_the_same_in_the_summary_the_record_and_the_statistics(ns, machine, other_machine):
    first = machine.run("--", *PROGRAM, "put:a:32:1.5", "pending:b:32:60", "put:c:32")
    assert "tuning time: 0.0 s saved, 1 min 2 s spent." in first.stderr
    second = other_machine.run("--json", "--", *PROGRAM, "get:a", "get:b", "get:a", "get:c")
    summary = json.loads(second.lines[-1])
    assert (summary["saved_seconds"], summary["timed_hits"], summary["reused"]) == (61.5, 2, 3)
    assert ns.get(f"jobs/{job_id(summary['job_url'])}")["counts"]["saved_seconds"] == 61.5
    assert (ns.get("stats")["saved_seconds"], ns.get("stats")["untimed_hits"]) == (61.5, 1)


def test_record_has_each_upload_and_no_argument_variable_or_token(tmp_path):
    with Server(admin_token="the-secret-token") as server:
        ns = server.namespace()
        ns.write(plugin_steps.entry("same", 32), plugin_steps.entry("lost", 32))
        steps = ("put:new:32", "put:same:32", "put:lost:64", "invalidate:late", "put:late:32", "--key=secret")
        machine = Machine(ns, tmp_path)
        record = record_of(ns, machine.run("--", *PROGRAM, *steps, env={"API_KEY": "secret"}))
        uploads = {kernel["name"]: kernel["upload"] for kernel in record["kernels"]}
        assert uploads == {"new": "stored", "same": "exists", "lost": "conflict", "late": "outdated"}
        assert record["description"]["program"] == os.path.basename(sys.executable)  # noqa: PTH119
        assert (record["status"], record["description"]["devices"]) == ("succeeded", ["my GPU"])
        assert "secret" not in json.dumps(record)

        reader = {"TUNECACHE_TOKEN": server.new_token("read")["token"]}
        record = record_of(ns, machine.run("--", *PROGRAM, "put:wanted:32:20", env=reader))
        assert record["kernels"][0]["upload"] == "read_only"
        assert ns.get("misses")["misses"][0]["tuning_seconds"] == 20


def test_failed_frozen_run_is_recorded_with_its_status_and_kernels(ns, machine):
    failed = machine.run("--frozen", "--", *PROGRAM, "put:a:32", status=125)
    assert "tunecache: missed: a\n" in failed.stderr
    record = record_of(ns, failed)
    assert (record["status"], record["exit_status"], record["description"]["options"]) == (
        "failed",
        125,
        ["frozen"],
    )
    assert [(kernel["reason"], kernel["upload"]) for kernel in record["kernels"]] == [("new_hlo", "frozen")]
    killed = machine.run("--", *PROGRAM, "die", status=-signal.SIGKILL)
    assert record_of(ns, killed)["exit_status"] == 137


def test_killed_job_is_lost_and_a_quiet_one_keeps_running(tmp_path):
    with Server(job_lost_seconds=3) as server:
        ns = server.namespace()
        machine = Machine(ns, tmp_path)
        with machine.start("--label", "fate=quiet", "--", "cat") as quiet:
            wait_until(lambda: job_ids(ns, status="running"), "the first report")
            with machine.start("--", *PROGRAM, "put:a:32", "wait", start_new_session=True) as killed:
                wait_until(
                    lambda: any(job["counts"]["tuned"] for job in ns.get("jobs")["jobs"]), "its result"
                )
                os.killpg(killed.pid, signal.SIGKILL)
            lost = wait_until(lambda: job_ids(ns, status="lost", device="my GPU"), "the job to be lost")
            assert ns.get(f"jobs/{lost[0]}")["kernels"][0]["name"] == "a"
            wait_until(lambda: job_ids(ns, status="running", label="fate=quiet"), "a heartbeat")
            quiet.communicate()


def test_eight_ranks_are_one_job(ns, machine):
    ns.write(plugin_steps.entry("a", tuning_seconds=2))
    slurm = {"SLURM_JOB_ID": "77", "SLURM_JOB_NAME": "train", "SLURM_NTASKS": "8"}
    options = ("--timeout", 60, "--label")
    ranks = [
        machine.start(*options, f"host=n{rank}", "--", *PROGRAM, "get:a", env=slurm) for rank in range(8)
    ]
    links = {re.search(r"job: (\S+)", rank.communicate(timeout=120)[1])[1] for rank in ranks}
    (job,) = ns.get("jobs")["jobs"]
    assert [job_id(link) for link in links] == [job["id"]] == job_ids(ns, label="host=n5")
    assert (job["rank_count"], job["status"], job["counts"]["saved_seconds"]) == (8, "succeeded", 16)
    assert len(ns.get(f"jobs/{job['id']}")["kernels"]) == 1
    machine.run("--", "true", env=slurm | {"SLURM_RESTART_COUNT": "1"})
    for _night in range(2):
        machine.run("--label", "job=nightly", "--", "true")
    assert len(job_ids(ns)) == 4


def test_enabled_process_is_a_job_that_ends_without_a_status(ns):
    plugin_steps.run_standalone(ns, "enable", "put:a:32")
    (job,) = ns.get("jobs", label="team=x")["jobs"]
    assert (job["status"], job["description"]["program"]) == ("ended", "pretend_framework.py")


def test_server_that_fails_to_record_a_job_changes_nothing_for_the_job(ns, machine):
    for status in (404, 413, 500, 503):
        with faulty_proxy(
            ns.server, lambda path, status=status: status if path.endswith("/jobs") else None
        ) as url:
            result = machine.run("--strict", "--url", url, "--", *tune_kernels(str(status)))
        assert (result.lines[-1], result.warnings, result.job_url) == (
            "tunecache: 0 reused, 1 tuned and shared",
            [],
            None,
        )


def test_github_summary_is_appended_and_keeps_markup_as_text(machine, tmp_path):
    markup = "<img src=x>`**[a](b)** @team | #1 $x$"
    path = tmp_path / "summary.md"
    path.write_text("An earlier step")
    environment = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(path)}
    result = machine.run("--frozen", "--", *PROGRAM, f"put:{markup}:32", env=environment, status=125)
    text = path.read_text()
    assert text.startswith("An earlier step\n### tunecache: python") and "(exit status 125)" in text
    (name,) = re.findall("- <code>(.*)</code>", text)
    assert html.unescape(name) == markup and re.fullmatch(r"(?:[\w ]|&#\d+;)+", name)
    assert f'href="{result.job_url}"' in html.unescape(text)
    machine.run("--", "true", env=environment | {"GITHUB_STEP_SUMMARY": str(tmp_path)})


def test_github_summary_says_that_the_cache_failed(machine, gateway, tmp_path):
    path = tmp_path / "summary.md"
    gateway.down = True
    for options, status in (([], 0), (["--frozen"], 125)):
        path.write_text("")
        environment = {"GITHUB_STEP_SUMMARY": str(path)}
        machine.run(*gateway.options, "--timeout", 1, *options, "--", "true", env=environment, status=status)
        assert "The cache failed" in path.read_text() and "502" in path.read_text()


def test_link_leads_to_its_job_from_any_namespace_and_shows_the_rank_that_failed(ns, machine):
    environment = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "train", "SLURM_NTASKS": "2"}
    machine.run("--", "true", env=environment)
    link = machine.run("--", "false", env=environment, status=1).job_url
    shown = ns.cli("jobs", link, namespace="another").stdout
    assert "false: failed (1)" in shown and "0+ (XLA wrote no dump)" in shown
