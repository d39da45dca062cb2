"""Runs jobs on one machine whose agent is killed, whose disk fills up and whose files are damaged.

Each result has a number that is used only once, so the checker knows where everything that it sees came from.
"""

import itertools
import json
import os
import random
import re
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from tests.support.machine import Machine
from tests.support.samples import entry, fingerprint_entry
from tunecache import Key
from tunecache.client.mirror import layouts
from tunecache.core.limits import MIB, Limits
from tunecache.kinds import registry
from tunecache.kinds.xla import fingerprint
from tunecache.kinds.xla.paths import device_path

WRONG_CONFIG = "a job finds only the key's winner or, if it has none, a valid result of its own machine"
NOT_TUNED = "the server gets only results that a job has tuned, and none that was invalidated"
JOB_FAILED = "the command runs to its end, and `run` exits with its status"

JOB_FAULTS = ("none", "kill the agent", "kill the job", "fill the disk")
IDLE_FAULTS = ("none", "damage", "truncate", "change a result", "copy", "invalidate", "bump", "write")

_PROGRAM = Path(__file__).with_name("machine_job.py")
_NAMES = [f"{kind} {number}" for kind in ("xla", "xla-fingerprint", "inductor") for number in range(12)]
_DISK_BYTES = 32 * MIB
_NUMBER = re.compile(r'(?:algorithm|"XBLOCK"): (\d+)')


def _entry(name, number):
    kind, index = name.split()
    if kind == "inductor":
        result = json.dumps({"XBLOCK": number, "num_warps": 4, "num_stages": 1, "configs_hash": "h"})
        return {"kind": kind, "device": "gpu", "hlo": name, "version": "2.13.0", "result": result}
    return {"kind": kind, **entry(index, number)} if kind == "xla" else fingerprint_entry(int(index), number)


def _key(fields):
    return Key(fields["device"], fields["hlo"], fields["version"], fields["kind"])


def _plan_of(name, number):
    fields = _entry(name, number)
    key = _key(fields)
    if key.kind == "inductor":
        return {"name": name, "key": [key.kind, key.device, key.version, key.hlo], "result": fields["result"]}
    if key.kind == "xla":
        path, marker, content = f"{key.digest}.textproto", b"gemm", fields["result"].encode()
    else:
        result = registry.named(key.kind).read_result(fields["result"], Limits())
        path, marker = device_path(key.device), key.hlo.encode()
        content = layouts.device_file([fingerprint.entry_binary(key, result.binary)])
    return {"name": name, "path": path, "marker": marker.hex(), "content": content.hex()}


def _number_in(name, content):
    if name.startswith("xla-fingerprint"):
        key = _key(_entry(name, 0))
        results = (
            fingerprint.read_entry(body, Limits())
            for body in layouts.bodies_in(device_path(key.device), content)
        )
        content = next(result.result.text for result in results if result.key == key).encode()
    found = _NUMBER.search(content.decode(errors="replace"))
    return found and int(found[1])


class FaultyMachine:
    """One machine and its namespace, with what the checker knows about them."""

    def __init__(self, ns, folder, seed):
        self.machine = Machine(ns, folder, jax="0.12.2")
        self.broken = []  # Each is a rule with its evidence.
        self.hits = self.uploads = 0
        self._ns = ns
        self._random = random.Random(seed)
        self._numbers = itertools.count(10_000)
        self._valid = {name: set() for name in _NAMES}  # These results may still become winners.
        self._written = set()
        self._winners = {}
        self.between_jobs("write")

    def run_at_random(self, jobs):
        for _ in range(jobs):
            self.run_job(self._random.choice(JOB_FAULTS))
            for fault in self._random.sample(IDLE_FAULTS, 2):
                self.between_jobs(fault)
        self.run_job("none")

    def run_job(self, fault):
        numbers = {name: next(self._numbers) for name in self._random.sample(_NAMES, 18)}
        keys = [_plan_of(name, number) for name, number in numbers.items()]
        plan = {
            "xla": [key for key in keys if "path" in key],
            "plugin": [key for key in keys if "key" in key],
            "filler": fault == "fill the disk" and str(self.machine.state / "filler"),
            "disk_bytes": _DISK_BYTES,
            "seconds": self._random.choice((0, 0.6)),
        }
        launcher = self._with_small_disk() if plan["filler"] else ()
        command = sys.executable, _PROGRAM, json.dumps(plan)
        with self.machine.start("--", *command, launcher=launcher, start_new_session=True) as job:
            # A kill comes either as the agent starts, or at some time after the command has.
            first_line = job.stdout.readline() if self._random.random() < 0.7 else ""
            if fault.startswith("kill"):
                time.sleep(self._random.uniform(0, 0.8) ** 2)
                (os.killpg if fault == "kill the job" else os.kill)(job.pid, signal.SIGKILL)
            output, errors = first_line + job.stdout.read(), job.stderr.read()
        events = list(map(json.loads, output.splitlines()))
        has_ended = (
            ["done"] in events or fault == "kill the job" or (fault == "kill the agent" and not events)
        )
        if not has_ended or "Traceback" in errors or job.returncode not in (0, -9 * fault.startswith("kill")):
            self.broken.append((JOB_FAILED, fault, errors))
        self._check_job(events, numbers)

    def between_jobs(self, fault):
        state, names = self.machine.state, self._random.sample(_NAMES, 12)
        files = [path for path in state.rglob("*") if path.name.startswith(("cache.db", "record-"))]
        if fault in ("damage", "truncate", "change a result"):
            for path in files:
                path.write_bytes(self._damaged(path.read_bytes(), fault))
        elif fault == "copy" and state.exists():  # A CI cache keeps neither times nor links.
            shutil.copytree(state.rename(state.with_name("saved")), state, copy_function=shutil.copy)
            shutil.rmtree(state.with_name("saved"))
        elif fault == "write":
            numbers = {name: next(self._numbers) for name in names}
            self._ns.write(*itertools.starmap(_entry, numbers.items()), labels={"job": "elsewhere"})
            self._written.update(numbers.values())
            for name, number in numbers.items():
                self._valid[name].add(number)
        elif fault == "invalidate":
            self._ns.post("invalidate", labels={"job": "elsewhere"})
            self._valid = {name: numbers - self._written for name, numbers in self._valid.items()}
        elif fault == "bump":
            self._ns.post("bump")
            self._valid = {name: set() for name in _NAMES}
        self._check_server()

    def _damaged(self, content, fault):
        if fault == "truncate":
            return content[: self._random.randint(0, len(content))]
        if fault == "change a result":
            return content.replace(b"algorithm: 1", b"algorithm: 9").replace(b'XBLOCK": 1', b'XBLOCK": 9')
        damaged = bytearray(content)
        for _ in range(len(content) // 500):
            damaged[self._random.randrange(len(content))] ^= 1 << self._random.randrange(8)
        return damaged

    def _with_small_disk(self):
        """Return a launcher that moves TUNECACHE_DIR to a small file system for one job."""
        state = self.machine.state
        state.mkdir(exist_ok=True)
        script = (
            f"cp -a {state} {state}.old && mount -t tmpfs -o size={_DISK_BYTES} none {state} && "
            f'cp -a {state}.old/. {state} && "$@"; status=$?; rm -rf {state}/filler {state}.old; '
            f"cp -a {state} {state}.new; umount -l {state}; rm -r {state}; "
            f"mv {state}.new {state}; exit $status"
        )
        return "unshare", "--mount", "sh", "-c", script, "sh"

    def _check_job(self, events, numbers):
        for event, *details in events:
            if event == "tuned":
                self._valid[details[0]].add(numbers[details[0]])
            elif event == "found":
                name, number = details[0], None
                with suppress(Exception):  # What cannot be read is a wrong config too.
                    number = _number_in(name, bytes.fromhex(details[1]))
                self.hits += 1
                if number not in ({self._winners[name]} if name in self._winners else self._valid[name]):
                    self.broken.append((WRONG_CONFIG, name, number))
        self._check_server()

    def _check_server(self):
        names = {_key(_entry(name, 0)).digest: name for name in _NAMES}
        winners = {}
        for stored in self._ns.get("entries")["entries"]:
            name, number = names.get(stored["digest"]), int(_NUMBER.search(stored["result"])[1])
            winners[name] = number
            self.uploads += self._winners.get(name) != number and number not in self._written
            if number not in self._valid.get(name, ()):
                self.broken.append((NOT_TUNED, name, number))
        self._winners = winners
