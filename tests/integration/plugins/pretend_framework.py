"""Uses the remote cache as a plugin does. Each argument is a step, such as `get:kernel`."""

import json
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

from tunecache.core.entries import Result
from tunecache.core.keys import Key
from tunecache.plugins import events, prefetch, remote_cache


def key(kernel):
    return Key("my GPU", kernel, "2.13.0", "inductor")


def result(block):
    return Result(
        json.dumps({"XBLOCK": int(block), "num_warps": 4, "num_stages": 1, "configs_hash": "h"}), None
    )


def get(kernel):
    stored = remote_cache.get_remote_cache().get(key(kernel))
    print(stored and json.loads(stored)["XBLOCK"], flush=True)


def run_step(step):
    match step.split(":"):
        case ["get", kernel]:
            get(kernel)
        case ["get-many", count]:
            for number in range(int(count)):
                get(f"kernel {number}")
        case ["put", kernel, block]:
            remote_cache.get_remote_cache().put(key(kernel), result(block))
        case ["pending", kernel, block]:
            remote_cache.get_remote_cache().put_pending(key(kernel), result(block))
        case ["withdraw", kernel]:
            remote_cache.get_remote_cache().withdraw_pending(key(kernel))
        case ["pending-and-withdraw", kernel, block]:
            run_step(f"pending:{kernel}:{block}")
            run_step(f"withdraw:{kernel}")
        case ["fail"]:
            raise RuntimeError("a bug in a plugin")
        case ["remove-event-log"]:
            Path(events.plugin_config().event_log).unlink()
        case ["log"]:
            logging.basicConfig(level=logging.INFO)
        case ["forked", *step]:
            child = multiprocessing.get_context("fork").Process(target=run_step, args=[":".join(step)])
            child.start()
            child.join()
        case ["set", name, value]:
            module = prefetch if hasattr(prefetch, name) else remote_cache
            getattr(module, name)
            setattr(module, name, json.loads(value))
        case ["bump"]:
            subprocess.run(
                [sys.executable, "-m", "tunecache", "bump", "--yes"], check=True, capture_output=True
            )
        case ["invalidate", kernel]:
            command = ["invalidate", f"--digest={key(kernel).digest}", "--yes"]
            subprocess.run([sys.executable, "-m", "tunecache", *command], check=True, capture_output=True)
        case ["wait"]:
            print("waiting", flush=True)
            input()
        case ["die"]:
            os.kill(os.getpid(), signal.SIGKILL)


for argument in sys.argv[1:]:
    with events.catch_errors():
        run_step(argument)
