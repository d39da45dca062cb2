"""Compares the Inductor plugin with Inductor's own Redis backend, in a process with many kernels."""

import json
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import timing
from benchmarks.results import Comparison, Result, at_most
from benchmarks.stack import Stack
from tests.faults.link import Link
from tests.support.processes import ROOT

_KERNELS = 500
_ROUNDS = 5
_REDIS = "Inductor's Redis backend"
_ONE_WAY_SECONDS = 0.0005


def measure(stack: Stack) -> Iterator[Result]:
    python = subprocess.check_output([ROOT / "scripts/frameworks-env"], text=True).strip()
    ns = stack.server.namespace()
    ns.write()
    redis = stack.storage.redis
    command = [python, Path(__file__).with_name("inductor_kernels.py")]

    def sides(server_port: int, redis_port: int) -> dict[str, dict[str, str]]:
        settings = {
            "URL": f"http://127.0.0.1:{server_port}",
            "NAMESPACE": ns.name,
            "TOKEN": stack.token,
            "DEVICE": "GPU",
            "DIR": str(stack.folder),
        }
        return {
            "tunecache": {f"TUNECACHE_{name}": value for name, value in settings.items()},
            _REDIS: {"TORCHINDUCTOR_REDIS_URL": f"redis://127.0.0.1:{redis_port}"},
        }

    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker,
        Link(stack.server.port) as to_server,
        Link(redis.port) as to_redis,
        to_server.delayed(_ONE_WAY_SECONDS),
        to_redis.delayed(_ONE_WAY_SECONDS),
    ):

        def look_up(variables: dict[str, str], *, hits: int = _KERNELS, save: bool = False) -> float:
            request = {"kernels": _KERNELS, "variables": variables, "save": save}
            print(json.dumps(request), file=worker.stdin, flush=True)
            reply = json.loads(worker.stdout.readline())
            assert reply["correct"] == hits, reply
            return reply["milliseconds"]

        loopback = sides(stack.server.port, redis.port)
        misses = {name: partial(look_up, variables, hits=0) for name, variables in loopback.items()}
        plugin_ms, redis_ms = map(median, timing.alternate(misses, _ROUNDS).values())
        yield Comparison(f"Inductor misses {_KERNELS} kernels", _REDIS, "ms", plugin_ms, redis_ms, at_most(1))
        for variables in loopback.values():
            look_up(variables, hits=0, save=True)
        for where, backends in (
            ("on loopback", loopback),
            ("1 ms away", sides(to_server.port, to_redis.port)),
        ):
            rounds = timing.alternate(
                {name: partial(look_up, variables) for name, variables in backends.items()}, _ROUNDS
            )
            plugin_ms, redis_ms = map(median, rounds.values())
            yield Comparison(f"Inductor finds {_KERNELS} kernels, {where}", _REDIS, "ms", plugin_ms, redis_ms)
