"""Runs `programs/pretend_framework.py`, which calls the agent as a plugin does, and reads what it stored."""

import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager

from tests.support.processes import ROOT
from tests.support.proxy import faulty_proxy
from tests.support.server import environment

PROGRAM = [sys.executable, str(ROOT / "tests/support/programs/pretend_framework.py")]
_STATE = tempfile.TemporaryDirectory()


def entry(kernel, block=64, **slots):
    result = json.dumps({"XBLOCK": block, "num_warps": 4, "num_stages": 1, "configs_hash": "h"})
    return {
        "kind": "inductor",
        "device": "my GPU",
        "hlo": kernel,
        "version": "2.13.0",
        "result": result,
    } | slots


def stored(ns):
    entries = ns.get("entries", kind="inductor")["entries"]
    return {stored_entry["hlo"]: json.loads(stored_entry["result"])["XBLOCK"] for stored_entry in entries}


def counts(ns):
    groups = ns.get("stats", group_by="kind")["groups"]
    return {
        group["group"]["kind"]: (group["hits"], group["misses"]) for group in groups if group["group"]["kind"]
    }


def start_standalone(ns, *steps, **settings):
    settings = {"url": ns.server.url, "namespace": ns.name, "token": ns.server.token} | settings
    settings.setdefault("dir", _STATE.name)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([*PROGRAM, *steps], env=environment(**settings), text=True, **streams)


def run_standalone(ns, *steps, **settings):
    """Run the program without `tunecache run`, and return its lookups' results and its warnings."""
    with start_standalone(ns, *steps, **settings) as process:
        stdout, stderr = process.communicate(timeout=120)
    assert process.returncode == 0 and "Traceback" not in stderr, stderr
    return stdout.split(), stderr.splitlines()


@contextmanager
def recording_proxy(ns, fault=lambda path: None):
    """Yield a proxy's URL, and a list that gets the last segment of each path that is requested."""
    requests = []

    def note(path):
        requests.append(path.partition("?")[0].rpartition("/")[2])
        return fault(path)

    with faulty_proxy(ns.server, note) as url:
        yield url, requests
