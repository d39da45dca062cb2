"""Stands in for a JAX job on a GPU. It reads and writes a cache directory as XLA does, and sleeps to tune.

Its argument is a JSON file with the plan. Under `tunecache run`, it calls the agent as the JAX plugin does.
It prints one line of JSON for each kernel that it has finished.
"""

import importlib
import json
import os
import signal
import sys
import time
from pathlib import Path

plan = json.loads(Path(sys.argv[1]).read_text())
agent = (
    importlib.import_module("_tunecache_plugins.common.connection")
    if "_tunecache_plugins" in sys.modules
    else None
)
dump = ["version: 3"]


def find_or_tune(kernel: dict, directory: Path) -> tuple[bytes, bool]:
    """Return the content of the kernel's file, and whether it was tuned."""
    file = directory / kernel["path"]
    try:
        return file.read_bytes(), False
    except FileNotFoundError:
        time.sleep(plan["tuning_seconds"])
    content = bytes.fromhex(kernel["content"])
    partial = directory / "tmp" / str(os.getpid())
    for folder in (file.parent, partial.parent):
        folder.mkdir(parents=True, exist_ok=True)
    partial.write_bytes(content)
    partial.replace(file)
    return content, True


for number, kernel in enumerate(plan["kernels"]):
    if number == plan["preempted_at"]:
        os.killpg(0, signal.SIGKILL)  # A scheduler takes the agent too.
    paths = {"directory": plan["directory"], "dump": None}
    if agent:
        paths = agent.call("begin_compile", request=plan["request"], has_own_directory=False)
    content, was_tuned = find_or_tune(kernel, Path(paths["directory"]))
    if paths["dump"] and kernel["dump_entry"]:
        dump.append(kernel["dump_entry"].replace("RESULT", content.decode()))
        Path(paths["dump"]).write_text("\n".join(dump))
    if agent:
        agent.notify("end_compile", directory=paths["directory"], missed=False)
    print(json.dumps({"path": kernel["path"], "content": content.hex(), "was_tuned": was_tuned}), flush=True)
    time.sleep(plan["pause_seconds"])
