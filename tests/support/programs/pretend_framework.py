"""Calls the agent as a plugin does. Each argument is a step, such as `get:kernel`."""

import importlib
import json
import logging
import multiprocessing
import os
import signal
import socket
import struct
import subprocess
import sys
import time

# Under `tunecache run`, this works in a Python that has no tunecache.
PACKAGE = "_tunecache_plugins" if "_tunecache_plugins" in sys.modules else "tunecache.plugins"
artifacts, connection, own_agent, reports, results = (
    importlib.import_module(f"{PACKAGE}.common.{name}")
    for name in ("artifacts", "connection", "own_agent", "reports", "results")
)


def change_agent(module, statement):
    """Run a statement in one of the modules of the agent that this process is yet to start."""
    assert connection.config().address is None
    start, _, last = own_agent._PROGRAM.rpartition("; ")
    own_agent._PROGRAM = (
        f"{start}; import tunecache.agent.{module} as m; exec({statement!r}, vars(m)); {last}"
    )


def key(kernel):
    return ("inductor", "my GPU", "2.13.0", kernel)


def result(block):
    return json.dumps({"XBLOCK": int(block), "num_warps": 4, "num_stages": 1, "configs_hash": "h"})


def get(kernel):
    if stored := results.look_up(key(kernel)):
        results.count_hit(key(kernel))
    print(stored and json.loads(stored.text)["XBLOCK"], flush=True)


def compile_code(name, content, *choices):
    """Print the shared code, or else build `content`. Each choice is KERNEL=BLOCK."""
    code_key = artifacts.key("test-code", name=name, device="my GPU", parts={"name": name})
    for artifact in artifacts.find(code_key):
        if (loaded := (artifact.folder / "code").read_text()) != "unloadable":
            artifacts.count_reuse(artifact, 0.5)
            print(f"loaded-{loaded}", flush=True)
            return
    built_in = [(key(kernel), result(block)) for kernel, block in (choice.split("=") for choice in choices)]
    artifacts.share(code_key, {"code": content.encode()}, seconds=3.0, choices=built_in)
    print("built", flush=True)


def run_step(step):
    match step.split(":"):
        case ["compile", name, content, *choices]:
            compile_code(name, content, *choices)
        case ["status"]:
            print(json.dumps(artifacts.status()._asdict()), flush=True)
        case ["import"]:
            connection.notify("importing")
        case ["get", kernel]:
            get(kernel)
        case ["get-many", count]:
            for number in range(int(count)):
                get(f"kernel {number}")
        case ["put", kernel, block, *seconds]:
            results.put(key(kernel), result(block), *map(float, seconds))
        case ["pending", kernel, block, *seconds]:
            results.put_pending(key(kernel), result(block), *map(float, seconds))
        case ["withdraw", kernel]:
            results.withdraw_pending(key(kernel))
        case ["pending-and-withdraw", kernel, block]:
            run_step(f"pending:{kernel}:{block}")
            run_step(f"withdraw:{kernel}")
        case ["claim", kernel, block, *step]:
            with results.claim(key(kernel)):
                if results.look_up(key(kernel)):
                    get(kernel)
                    return
                run_step(":".join(step))
                results.put(key(kernel), result(block))
                print("tuned", flush=True)
        case ["holding", kernel, *step]:
            with results.claim(key(kernel)):
                run_step(":".join(step))
        case ["patience", *seconds]:
            change_agent("claims", f"_DEFAULT_PATIENCE = _Patience({', '.join(seconds)})")
        case ["fail"]:
            raise RuntimeError("a bug in a plugin")
        case ["enable"]:
            importlib.import_module("tunecache").enable(labels={"team": "x"})
        case ["spawned", *step]:
            subprocess.run([sys.executable, __file__, ":".join(step)], check=True)
        case ["timed", *step]:
            started = time.monotonic()
            run_step(":".join(step))
            print("slow" if time.monotonic() - started > 4 else "quick", flush=True)
        case ["log"]:
            logging.basicConfig(level=logging.INFO)
        case ["forked", *step]:
            child = multiprocessing.get_context("fork").Process(target=run_step, args=[":".join(step)])
            child.start()
            child.join()
        case ["set", constant, value]:
            module, _, name = constant.rpartition(".")
            change_agent(module, f"{name}; {name} = {value}")
        case ["agent"]:
            results.begin()
            credentials = connection._connection.channel._socket.getsockopt(
                socket.SOL_SOCKET, socket.SO_PEERCRED, 12
            )
            print(struct.unpack("iII", credentials)[0], flush=True)
        case ["token", token]:
            importlib.import_module("tunecache").enable(token=token)
        case ["bump"]:
            subprocess.run(
                [sys.executable, "-m", "tunecache", "bump", "--yes"], check=True, capture_output=True
            )
        case ["invalidate", kernel]:
            digest = importlib.import_module("tunecache").Key("my GPU", kernel, "2.13.0", "inductor").digest
            command = ["invalidate", f"--digest={digest}", "--yes"]
            subprocess.run([sys.executable, "-m", "tunecache", *command], check=True, capture_output=True)
        case ["unshared", kernel]:
            reports.report_unshared(kernel, 1.0)
        case ["discard", kernel]:
            reports.discard(key(kernel), kernel, "a bad GPU has timed it")
        case ["wait"]:
            print("waiting", flush=True)
            input()
        case ["die"]:
            os.kill(os.getpid(), signal.SIGKILL)


for argument in sys.argv[1:]:
    with reports.catch_errors():
        run_step(argument)
