"""Measures lookups while the server imports a 100 MB file."""

import json
import time
from collections.abc import Iterator

from benchmarks import corpus, load, timing
from benchmarks.load import Case
from benchmarks.results import Figure, Result
from benchmarks.stack import Stack

_FILE_BYTES = 100_000_000
_CONNECTIONS = 4


def measure(stack: Stack) -> Iterator[Result]:
    samples = corpus.samples(500)
    cases = []
    ns = stack.namespace_with(samples)
    for sample in samples:
        body = json.dumps({"keys": [{"digest": sample.key.digest}]})
        response = ns.request("POST", "lookup", content=body)
        assert response.json()["results"][0]["result"] == sample.result
        cases.append(Case(f"{ns.path}/lookup", body, response.text))
    content, entries = _huge_file()
    uploaded = []

    def upload() -> None:
        started = time.perf_counter()
        response = stack.upload(stack.server.namespace(), content)
        uploaded.extend((response, time.perf_counter() - started))

    idle = load.apply(stack.server, cases, stack.headers, connections=_CONNECTIONS)
    busy = load.apply(stack.server, cases, stack.headers, connections=_CONNECTIONS, during=upload)
    response, seconds = uploaded
    assert response.json()["counts"]["stored"] == entries
    work = f"lookups of one key, {_CONNECTIONS} connections"
    for when, measured in (("on an idle server", idle), ("during a 100 MB import", busy)):
        latency = timing.latency(measured.p50_ms, measured.p99_ms)
        yield Figure(f"{work}, {when}", f"{measured.per_second:,.0f}/s, {latency}")
    yield Figure(f"the 100 MB import, of {entries:,} entries", f"{seconds:.1f} s")
    yield Figure("the server's peak memory during that import", f"{stack.peak_mib():,.0f} MiB")


def _huge_file() -> tuple[bytes, int]:
    samples = []
    size = 0
    while size < _FILE_BYTES:
        samples.append(corpus.sample(len(samples)))
        size += len(samples[-1].text)
    return corpus.text_file(samples), len(samples)
