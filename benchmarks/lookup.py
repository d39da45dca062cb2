"""Measures one client that looks up many keys by digest."""

from collections.abc import Iterator
from functools import partial
from operator import eq
from statistics import median

import httpx

from benchmarks import baselines, corpus, timing
from benchmarks.results import Comparison, Result, at_least, at_most
from benchmarks.stack import Stack

_KEYS = 10_000
_WORK = f"look up {_KEYS:,} keys"
_GET_PER_KEY = "one Redis GET per key"
_MGET = "one Redis MGET"
_NGINX = "nginx, the response as a static file"


def measure(stack: Stack) -> Iterator[Result]:
    samples = corpus.samples(_KEYS)
    redis = stack.storage.redis.client
    ns = stack.namespace_with(samples)
    digests = [sample.key.digest for sample in samples]
    results = [sample.result for sample in samples]
    redis.mset(dict(zip(digests, results, strict=True)))
    request = {"keys": [{"digest": digest} for digest in digests]}
    response_body = ns.request("POST", "lookup", json=request).content
    with (
        stack.client(ns) as client,
        baselines.static_files({"/answer": response_body}) as nginx,
        httpx.Client(base_url=nginx.url, verify=False) as http,
    ):
        methods = {
            "tunecache": lambda: client.get_many(digests),
            _GET_PER_KEY: lambda: [redis.get(digest).decode() for digest in digests],
            _MGET: lambda: [value.decode() for value in redis.mget(digests)],
            _NGINX: lambda: [result["result"] for result in http.get("/answer").json()["results"]],
        }
        sides = {
            name: partial(timing.milliseconds, method, partial(eq, results))
            for name, method in methods.items()
        }
        rounds = timing.alternate(sides, 11)
    median_ms = {name: median(times) for name, times in rounds.items()}
    tunecache_ms = median_ms["tunecache"]
    rates = {name: _KEYS / ms * 1000 for name, ms in median_ms.items()}
    yield Comparison(_WORK, _GET_PER_KEY, "keys/s", rates["tunecache"], rates[_GET_PER_KEY], at_least(6))
    yield Comparison(_WORK, _MGET, "ms", tunecache_ms, median_ms[_MGET], at_most(1.2))
    yield Comparison(_WORK, _NGINX, "ms", tunecache_ms, median_ms[_NGINX])
