"""Stands in for XLA on a GPU: looks entries up in the directory, "tunes" the misses, and writes a dump.

Usage: pretend_xla.py FIXTURE_DIRECTORY DUMP_FILE [--no-directory] [--no-dump] [--first | --then COMMAND]
It prints its environment, and the directory's files as it found them, in JSON.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

fixture, dump, *options = sys.argv[1:]
flags = dict(flag.partition("=")[::2] for flag in shlex.split(os.environ.get("XLA_FLAGS", "")))
directory = Path(flags["--xla_gpu_per_fusion_autotune_cache_dir"])
found = {
    str(path.relative_to(directory)): path.read_bytes().hex()
    for path in directory.rglob("*")
    if path.is_file()
}
print(json.dumps({"environment": dict(os.environ), "directory": str(directory), "found": found}), flush=True)

if "--first" in options:
    subprocess.run(options[-1], shell=True, check=True)
for tuned in Path(fixture).rglob("*.*") if "--no-directory" not in options else ():
    if str(name := tuned.relative_to(fixture)) not in found or "--overwrite" in options:
        (directory / "tmp").mkdir(exist_ok=True)
        (directory / name).parent.mkdir(exist_ok=True)
        Path(shutil.copy(tuned, directory / "tmp")).replace(directory / name)
if "--no-dump" not in options and (target := flags.get("--xla_gpu_dump_autotune_results_to")):
    shutil.copy(
        dump, target.replace("TEST_UNDECLARED_OUTPUTS_DIR", os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR", ""))
    )
if "--then" in options:
    os.execvp("sh", ["sh", "-c", options[-1]])
