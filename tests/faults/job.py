"""Stands in for XLA under `tunecache run`. It reads some keys' files, and "tunes" those that are missing.

Its input is a line of JSON, with each key's digest, dump entry and new result. It prints the time at which it
began and what it found, and finishes tuning when its input ends.
"""

import json
import os
import shlex
import sys
import time
from pathlib import Path

began_at = time.monotonic()
plan = json.loads(input())
flags = dict(flag.partition("=")[::2] for flag in shlex.split(os.environ["XLA_FLAGS"]))
directory = Path(flags["--xla_gpu_per_fusion_autotune_cache_dir"])
files = [directory / f"{key['digest']}.textproto" for key in plan["keys"]]
found = [file.read_text().strip() if file.exists() else None for file in files]
print(json.dumps({"began_at": began_at, "found": found}), flush=True)

sys.stdin.read()
dump = ["version: 3"]
for key, file, result in zip(plan["keys"], files, found, strict=True):
    if result is None:
        (directory / "partial").write_text(key["result"])
        (directory / "partial").replace(file)
    dump.append(key["dump_entry"].replace("RESULT", result or key["result"]))
outputs = os.environ["TEST_UNDECLARED_OUTPUTS_DIR"]
target = flags["--xla_gpu_dump_autotune_results_to"].replace("TEST_UNDECLARED_OUTPUTS_DIR", outputs)
Path(target).write_text("\n".join(dump))
