"""Job records and lock files with real XLA."""

import html
import re

import pytest

from tests.support.machine import Machine, job_id, job_url
from tests.support.server import Server
from tests.support.xla import XlaJob

pytestmark = pytest.mark.xla


def compile_under(machine, release, programs, *options, status=0, **keywords):
    with XlaJob.start(machine, release, *options, **keywords) as job:
        outcome = job.do(f"compile {programs}")
        job.finish(status)
    return outcome, job.stderr


@pytest.mark.parametrize("release", ["0.10.2", "0.11.2", "0.12.2"])
def test_lock_file_rebuilds_a_job_with_no_server_and_a_frozen_miss_is_explained(tmp_path, release):
    locks = [tmp_path / "first.lock", tmp_path / "second.lock"]
    with Server() as server:
        ns = server.namespace()
        machines = [Machine(ns, tmp_path / str(number), jax=None) for number in range(3)]
        _, tuned = compile_under(machines[0], release, "1 3", "--write-lock", locks[0])
        _, reused = compile_under(machines[1], release, "3 1", "--write-lock", locks[1])
        assert locks[0].read_bytes() == locks[1].read_bytes()
        assert "that tuned (2), 0.0 s in the others (0)" in tuned and "that tuned (0)" in reused

        outcome, stderr = compile_under(machines[1], release, "1 2 mlp", "--frozen", status=125)
        assert outcome == {"hits": 1, "failed": 2}
        kernels = ns.get(f"jobs/{job_id(job_url(stderr))}")["kernels"]
        missed = [kernel for kernel in kernels if kernel["outcome"] == "missed"]
        page = html.unescape(server.http.get(job_url(stderr)).raise_for_status().text)
        assert all(kernel["name"] in page and kernel["reason"] == "new_hlo" for kernel in missed)
        assert page.count("New kernel") == len(missed) > 2 and "NVIDIA H100 80GB HBM3" in page
        assert release != "0.10.2" or "stored 64 and 192: pad to 192 to hit" in page
        # The kernels that were named are exactly those that the same programs go on to tune.
        compile_under(machines[0], release, "2 mlp")
        stored = {entry["hlo"] for entry in ns.get("entries")["entries"][2:]}
        assert stored == {kernel["hlo"] for kernel in missed}

    outcome, stderr = compile_under(machines[2], release, "1 3", "--locked", locks[0])
    assert (outcome, "warning" in stderr) == ({"hits": 2, "failed": 0}, False)
    outcome, stderr = compile_under(machines[2], release, "2", "--locked", locks[0], status=125)
    assert outcome["failed"] == 1 and re.search(r"tunecache: missed: dot bf16\[128,256\]", stderr)


def test_frozen_miss_of_an_entry_that_xla_refuses_names_the_toolchain(embedded, tmp_path):
    ns = embedded.namespace()
    machine = Machine(ns, tmp_path, jax=None)
    compile_under(machine, "0.11.2", "1")
    _, stderr = compile_under(machine, "0.12.1", "1", "--frozen", status=125)
    (kernel,) = ns.get(f"jobs/{job_id(job_url(stderr))}")["kernels"]
    assert (kernel["outcome"], kernel["reason"]) == ("missed", "other_toolchain")
