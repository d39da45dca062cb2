"""Measures repeated `GET` requests for single entries."""

import csv
import json
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import httpx

from benchmarks import baselines, corpus, load, resources, timing
from benchmarks.load import Case, Load
from benchmarks.results import Comparison, Figure, Result, at_least, at_most
from benchmarks.stack import Stack
from tests.support.processes import Redis, find_program

_ENTRIES = 500
_REDIS_REQUESTS = 50_000
_WORK = "`GET` one entry"
_FASTAPI, _BARE = "FastAPI + Redis GET + pydantic", "bare ASGI app, constant response"
_NGINX, _REDIS = "nginx, static files", "Redis GET, no HTTP"


def measure(stack: Stack) -> Iterator[Result]:
    samples = corpus.samples(_ENTRIES)
    redis = stack.storage.redis
    ns = stack.namespace_with(samples)
    by_path = {f"{ns.path}/entries/{sample.key.digest}": sample for sample in samples}
    cases = _checked_cases(stack.server.url, by_path, stack.headers)
    redis.client.mset(
        {f"{ns.name}:{sample.key.digest}": case.expected for sample, case in zip(samples, cases, strict=True)}
    )
    median_body = sorted((case.expected for case in cases), key=len)[_ENTRIES // 2]
    with (
        baselines.Uvicorn("redis_reader", REDIS_URL=redis.url) as fastapi,
        baselines.Uvicorn("constant", BODY=median_body) as bare,
        baselines.static_files({case.path: case.expected.encode() for case in cases}) as nginx,
    ):
        servers = {
            "tunecache": (stack.server, cases),
            _FASTAPI: (fastapi, _checked_cases(fastapi.url, by_path, stack.headers)),
            _BARE: (bare, [case._replace(expected=median_body) for case in cases]),
            _NGINX: (nginx, cases),
        }
        sides = {name: partial(load.apply, *side, stack.headers) for name, side in servers.items()}
        rounds = timing.alternate(
            sides | {_REDIS: partial(_load_redis, redis, cases)}, load.ROUNDS, warm_up=0
        )
    medians = {name: load.typical(loads) for name, loads in rounds.items()}
    tunecache = medians["tunecache"]
    for name, target in ((_FASTAPI, at_least(7)), (_NGINX, None), (_REDIS, None)):
        yield Comparison(_WORK, name, "requests/s", tunecache.per_second, medians[name].per_second, target)
    yield Comparison(
        _WORK, _BARE, "µs of CPU", tunecache.cpu_microseconds, medians[_BARE].cpu_microseconds, at_most(1.4)
    )
    yield from (Figure(f"{_WORK}: {name}", str(measured)) for name, measured in medians.items())
    yield Figure(f"{_WORK}: the server's peak memory", f"{stack.peak_mib():,.0f} MiB")


def _checked_cases(url: str, by_path: Mapping[str, corpus.Sample], headers: Mapping[str, str]) -> list[Case]:
    """Fetch the responses that wrk must receive, and check each against the stored entry.

    This also warms the server's cache.
    """
    with httpx.Client(base_url=url, headers=headers, verify=False) as http:
        cases = [Case(path, body="", expected=http.get(path).raise_for_status().text) for path in by_path]
    for case in cases:
        entry = json.loads(case.expected)
        stored = by_path[case.path]
        assert (entry["hlo"], entry["result"]) == (stored.key.hlo, stored.result), entry
    return cases


def _load_redis(redis: Redis, cases: Sequence[Case]) -> Load:
    """Run redis-benchmark. It ignores the replies, so Redis's own hit count is checked instead."""
    redis.client.mset({f"peer:{number:012}": case.expected for number, case in enumerate(cases)})
    hits_before = redis.client.info("stats")["keyspace_hits"]
    cpu_before = resources.cpu_seconds(redis)
    command = [find_program("redis-benchmark"), "-h", "127.0.0.1", "-p", redis.port, "-c", load.CONNECTIONS]
    command += ["-n", _REDIS_REQUESTS, "-r", len(cases), "--csv", "GET", "peer:__rand_int__"]
    (row,) = csv.DictReader(subprocess.check_output(list(map(str, command)), text=True).splitlines())
    assert redis.client.info("stats")["keyspace_hits"] - hits_before >= _REDIS_REQUESTS
    return Load(
        requests=_REDIS_REQUESTS,
        per_second=float(row["rps"]),
        cpu_microseconds=(resources.cpu_seconds(redis) - cpu_before) / _REDIS_REQUESTS * 1e6,
        p50_ms=float(row["p50_latency_ms"]),
        p99_ms=float(row["p99_latency_ms"]),
    )
