"""`run` as the first process of a container, around a server that lives for weeks."""

import os
import re
import signal
import sys
from pathlib import Path
from urllib.request import urlopen

import pytest

from tests.support.machine import needs_root
from tests.support.processes import ROOT, wait_until

PROGRAM = ROOT / "tests/support/programs/serve_requests.py"


@pytest.fixture
def ns(guarded):
    return guarded.namespace()


def resident_kib(process):
    return int(re.search(r"VmRSS:\s*(\d+)", (process / "status").read_text())[1])


@pytest.mark.cluster
@needs_root
def test_server_is_ready_and_drains_in_an_outage_and_its_agent_does_not_grow(machine, gateway):
    gateway.down = True
    launcher = ("unshare", "--pid", "--kill-child", "--mount-proc")
    with machine.start(*gateway.options, sys.executable, PROGRAM, launcher=launcher) as container:
        try:
            port = int(container.stdout.readline())
            (run_id,) = Path(f"/proc/{container.pid}/task/{container.pid}/children").read_text().split()
            run = Path("/proc", run_id)

            def request():
                with urlopen(f"http://127.0.0.1:{port}", timeout=60) as response:
                    return response.read().decode()

            def sizes():
                held = [len(list((run / name).iterdir())) for name in ("task", "fd")]
                return [*held, len(list(machine.state.rglob("*")))]

            assert request() == "cache is down"
            gateway.down = False
            wait_until(lambda: request() == "cache is up", "the agent to reconnect")
            for _ in range(20):
                request()
            before, memory = sizes(), resident_kib(run)
            for _ in range(300):
                request()
            # The agent may open one more connection to the server, for the job's report.
            wait_until(
                lambda: all(now <= then + 1 for now, then in zip(sizes(), before, strict=True)),
                "the agent to release its threads, descriptors and files",
            )
            assert resident_kib(run) < memory + 2048

            gateway.down = True
            wait_until(lambda: request() == "cache is down", "the agent to see the outage")
            os.kill(int(run_id), signal.SIGTERM)
            assert (container.stdout.readline(), container.wait(60)) == ("drained\n", 0)
        finally:
            container.kill()
