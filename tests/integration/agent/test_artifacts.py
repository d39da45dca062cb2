"""Compiled code reaches only the jobs that may run it, and only while the server would serve it."""

import json

import pytest

from tests.support.machine import Machine
from tests.support.plugin_steps import PROGRAM, entry, recording_proxy, run_standalone
from tests.support.processes import wait_until


@pytest.fixture
def ns(guarded):
    return guarded.namespace()


def with_role(ns, role):
    return {"TUNECACHE_TOKEN": ns.server.new_token(role)["token"]}


def outcomes(machine, *steps, options=(), **keywords):
    return machine.run(*options, "--", *PROGRAM, *steps, **keywords).stdout.split()


def stored(ns):
    return sorted(row["name"] for row in ns.get("artifacts", kind="test-code")["artifacts"])


def blobs(machine):
    return list(machine.state.glob("*/artifacts/[!.]*"))


def test_second_machine_loads_the_code_and_both_summaries_count_it(ns, machine, other_machine):
    first = machine.run(*PROGRAM, "compile:a:one", env=with_role(ns, "publish"))
    assert "0 reused, 1 built, 1 shared (" in first.stderr
    second = other_machine.run("--json", *PROGRAM, "compile:a:two", env=with_role(ns, "read"))
    summary = json.loads(second.stderr)
    assert (second.stdout, summary["artifacts_reused"], summary["artifacts_built"]) == ("loaded-one\n", 1, 0)
    assert summary["compile_saved_seconds"] == 2.5
    assert summary["artifact_bytes_downloaded"] == blobs(other_machine)[0].stat().st_size
    assert "has compiled code, and no tuning results" in ns.cli("doctor", dir=machine.state).stdout
    assert not list(other_machine.state.glob("*/jobs/*/code"))


@pytest.mark.parametrize("role", ["read", "write"])
def test_token_that_cannot_publish_shares_no_code_and_says_so_once(ns, machine, role):
    ran = machine.run(*PROGRAM, "compile:a:one", "compile:b:one", env=with_role(ns, role))
    assert (ran.stderr.count("its token lacks the role publish"), stored(ns)) == (1, [])


def test_server_without_tokens_neither_takes_nor_gives_code(embedded, tmp_path):
    machine = Machine(embedded.namespace(), tmp_path)
    for _ in range(2):
        ran = machine.run(*PROGRAM, "compile:a:one", env={"TUNECACHE_TOKEN": "anything"})
        assert (ran.stdout, "code" in ran.stderr) == ("built\n", False)


def test_plain_http_from_another_host_gives_code_only_if_it_is_trusted(ns, machine):
    outcomes(machine, "compile:a:one")
    # This address leads to the test's server, but is no loopback address.
    distant = {"TUNECACHE_URL": ns.server.url.replace("127.0.0.1", "0.0.0.0"), "NO_PROXY": "*"}
    ran = machine.run(*PROGRAM, "compile:a:one", env=distant)
    assert (ran.stdout, "TUNECACHE_TRUST_HTTP=1" in ran.stderr) == ("built\n", True)
    assert outcomes(machine, "compile:a:two", env=distant | {"TUNECACHE_TRUST_HTTP": "1"}) == ["loaded-one"]


def test_options_decide_whether_code_is_loaded_and_shared(ns, machine, tmp_path):
    outcomes(machine, "put:k:8", "compile:a:one")
    steps, lock = ("get:k", "compile:a:two", "compile:b:two"), tmp_path / "lock"
    for options in (["--no-artifacts"], ["--write-lock", lock], ["--locked", lock]):
        assert outcomes(machine, *steps, options=options) == ["8", "built", "built"], options
    assert run_standalone(ns, *steps, no_artifacts=1)[0] == ["8", "built", "built"]
    assert outcomes(machine, *steps, options=["--frozen"]) == ["8", "loaded-one", "built"]
    assert stored(ns) == ["a"]
    assert run_standalone(ns, *steps)[0] == ["8", "loaded-one", "built"]
    assert stored(ns) == ["a", "b"]


def test_code_follows_its_choices_also_on_a_machine_that_has_it(ns, machine):
    ns.write(entry("taken", 16))
    builds = "compile:a:old:k=8", "compile:b:old:other=8", "compile:c:old:taken=8"
    # The first result is uploaded a second later than its artifact is handed over.
    ran = machine.run(*PROGRAM, "pending:k:8", "put:other:8", *builds)
    assert (stored(ns), "that are not the fleet's" in ran.stderr) == (["a", "b"], True)
    steps = "compile:a:new", "compile:b:new"
    assert outcomes(machine, "invalidate:k", *steps) == ["built", "loaded-old"]


def test_snapshot_has_only_the_code_whose_choices_are_in_it(ns, machine):
    outcomes(machine, "put:early:8", "compile:a:one:early=8", options=["--snapshot", "job"])
    outcomes(machine, "compile:b:one")
    found = outcomes(machine, "compile:a:two", "compile:b:two", options=["--snapshot", "job"])
    assert found == ["built", "loaded-one"]


def test_job_that_began_before_a_bump_shares_no_code(ns, machine):
    ns.write()
    ran = machine.run("--warm", "--strict", *PROGRAM, "bump", "compile:a:one", status=125)
    assert (stored(ns), "invalidated after this job began" in ran.stderr) == ([], True)


def test_damaged_or_unloadable_code_is_a_miss_and_gets_replaced(ns, machine, other_machine):
    outcomes(machine, "compile:a:one", "compile:b:unloadable")
    for blob in blobs(machine):
        blob.write_bytes(blob.read_bytes()[:-1] + b"!")
    assert outcomes(machine, "compile:a:two", "compile:b:two") == ["loaded-one", "built"]
    for blob in blobs(machine):
        for copy in ns.server.folder.rglob(f"*{blob.name}*"):
            copy.write_bytes(copy.read_bytes().replace(b"code", b"evil"))
    ran = other_machine.run(*PROGRAM, "compile:a:three", "compile:b:three")
    assert (ran.stdout.split(), ran.stderr.count("it is damaged")) == (["built", "built"], 1)
    assert outcomes(machine, "compile:a:four", "compile:b:four") == ["loaded-three"] * 2


def test_local_copy_serves_an_outage_until_the_machine_sees_it_retired(ns, machine, other_machine):
    writer, reader = ns.server.new_token("publish"), ns.server.new_token("read")
    fault = {}
    with recording_proxy(ns, lambda path: fault.get("status")) as (url, _):

        def run(*steps, status=None):
            fault["status"] = status
            variables = {"TUNECACHE_URL": url, "TUNECACHE_TOKEN": reader["token"]}
            return outcomes(other_machine, *steps, options=["--timeout", 1], env=variables)

        outcomes(machine, "compile:a:one", env={"TUNECACHE_TOKEN": writer["token"]})
        assert run("compile:a:two") == run("compile:a:two", status=502) == ["loaded-one"]
        ns.cli("invalidate", "--writer", writer["name"], "--yes")
        run("get:k")  # This job compiles nothing, but sees that the epoch has ended.
        assert run("compile:a:two", status=502) == run("compile:a:two") == ["built"]


def test_revoked_token_gets_no_code_even_in_a_later_outage(ns, machine):
    outcomes(machine, "compile:a:one")
    reader = ns.server.new_token("read")
    variables = {"TUNECACHE_TOKEN": reader["token"]}
    assert outcomes(machine, "compile:a:two", env=variables) == ["loaded-one"]
    ns.cli("token", "revoke", reader["name"], "--yes")
    assert outcomes(machine, "compile:a:two", env=variables) == ["built"]
    assert outcomes(machine, "compile:a:two", options=["--offline"], env=variables) == ["built"]


def test_bump_and_invalidating_a_writer_change_the_mark_of_current_code(ns, machine):
    def status(*options):
        return json.loads(machine.run(*options, *PROGRAM, "status").stdout)

    ns.write()
    first = status("--warm")
    assert (first["loads"], first["publishes"], first["skips_own_cache"]) == (True, True, True)
    ns.post("bump")
    bumped = status("--no-artifacts")
    assert (bumped["loads"], bumped["publishes"], bumped["stamp"]) == (False, False, bumped["code_epoch"])
    assert first["code_epoch"] != bumped["code_epoch"] == status("--offline")["code_epoch"]


def test_failing_downloads_cost_a_compile_and_fail_no_strict_run(ns, machine, other_machine):
    outcomes(machine, "put:k:8", "compile:a:one")
    with recording_proxy(ns, lambda path: 502 if path.endswith("/blob") else None) as (url, _):
        ran = other_machine.run(
            "--strict", "--timeout", 1, *PROGRAM, "compile:a:two", "get:k", env={"TUNECACHE_URL": url}
        )
    assert ran.stdout.split() == ["built", "8"]
    assert "Some code is compiled instead of downloaded." in ran.stderr


def test_fresh_machine_downloads_the_last_jobs_code_before_it_asks(ns, machine, other_machine):
    compiles = [f"compile:{number}:{number}" for number in range(6)]
    outcomes(machine, "import", *compiles)
    with other_machine.start(*PROGRAM, "import", "wait", *compiles) as job:
        assert job.stdout.readline() == "waiting\n"
        wait_until(lambda: len(blobs(other_machine)) == 7, "the list and its six artifacts")
        stdout, _ = job.communicate("\n")
    assert stdout.split() == [f"loaded-{number}" for number in range(6)]
