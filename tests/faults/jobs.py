"""Runs jobs under the real `tunecache run`, and records what their agents served and may have uploaded."""

import json
import sys
from collections import defaultdict
from pathlib import Path

from tests.faults.history import ANSWERED, JOB_READ, JOB_WRITE, UNKNOWN
from tests.faults.recorder import key_fields
from tests.support.machine import Machine
from tunecache import Key
from tunecache.kinds.xla import classic

_PROGRAM = Path(__file__).with_name("job.py")
_TUNED_ON = defaultdict(set)  # This has the results that each machine's jobs have tuned.


def run_job(recorder, replica, namespace, keys, folder, *, patient=True, while_tuning=lambda: None):
    """Run one job on the machine that `folder` stands for, and return the record of what it read."""
    submitted = recorder.new_results(len(keys))
    full_keys = [Key(**key_fields(key)) for key in keys]
    plan = {
        "keys": [
            {"digest": key.digest, "dump_entry": classic.entry_text(key, "RESULT"), "result": result}
            for key, result in zip(full_keys, submitted, strict=True)
        ],
    }
    read_index, read = recorder.begin(replica, namespace, JOB_READ, keys=keys)
    # The results may wait on the machine for a later job to upload them, so the write is never answered.
    write_index, write = recorder.begin(replica, namespace, JOB_WRITE, keys=keys, submitted=submitted)
    machine = Machine(replica.namespace(namespace), folder)
    with machine.start("--", sys.executable, _PROGRAM, patient=patient) as process:
        print(json.dumps(plan), file=process.stdin, flush=True)
        report = json.loads(process.stdout.readline())
        while_tuning()
        stderr = process.communicate()[1]
    assert process.returncode == 0 and "Traceback" not in stderr, f"the job failed: {stderr}"
    tuned_here = _TUNED_ON[folder]
    # After a failed sync, `run` warns, and the directory has only results that wait on this machine. That
    # shows nothing about the server's.
    has_only_its_own = tuned_here.issuperset(filter(None, report["found"]))
    tuned_here.update(result for result, found in zip(submitted, report["found"], strict=True) if not found)
    if "warning" in stderr and has_only_its_own:
        recorder.finish(write_index, write, outcome=UNKNOWN)
        return recorder.finish(read_index, read, outcome=UNKNOWN, note="a warning")
    recorder.finish(write_index, write, outcome=UNKNOWN, details={"began_at": report["began_at"]})
    return recorder.finish(read_index, read, outcome=ANSWERED, seen=tuple(report["found"]))
