"""Stands in for XLA of JAX 0.12.2 and for a plugin. It looks keys up, and "tunes" those that it misses.

Its argument is a plan in JSON. It logs each step before it takes it, so a kill hides nothing.
"""

import json
import os
import shlex
import sys
import time
from contextlib import suppress
from pathlib import Path

from _tunecache_plugins.common import results

plan = json.loads(sys.argv[1])
flags = dict(flag.partition("=")[::2] for flag in shlex.split(os.environ["XLA_FLAGS"]))
directory = flags.get("--xla_gpu_per_fusion_autotune_cache_dir")
may_write = "--xla_gpu_experimental_autotune_cache_mode" not in flags


def log(*event):
    os.write(1, f"{json.dumps(event)}\n".encode())


def compile_with_xla(key):
    path = Path(directory, key["path"])
    content = path.read_bytes() if path.exists() else b""
    if bytes.fromhex(key["marker"]) in content:
        log("found", key["name"], content.hex())
    elif may_write:
        log("tuned", key["name"])
        path.parent.mkdir(exist_ok=True)
        path.with_name(".tmp_cache").write_bytes(content + bytes.fromhex(key["content"]))
        path.with_name(".tmp_cache").replace(path)


def tune_with_plugin(key):
    if stored := results.look_up(key["key"]):
        log("found", key["name"], stored.text.encode().hex())
    else:
        log("tuned", key["name"])
        results.put(key["key"], key["result"])


for xla_key in plan["xla"] if directory else ():
    compile_with_xla(xla_key)
log("compiled")
if plan["filler"]:
    with suppress(OSError):
        Path(plan["filler"]).write_bytes(bytes(plan["disk_bytes"]))
for plugin_key in plan["plugin"]:
    tune_with_plugin(plugin_key)
time.sleep(plan["seconds"])
log("done")
