"""Measures one tenant's lookups and writes while another does each thing that could deny service."""

import json
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import count
from statistics import quantiles

from benchmarks import resources
from benchmarks.results import Comparison, Figure, Result, at_most
from benchmarks.stack import Stack, Storage, new_database, serving
from tests.faults import noise
from tests.support.samples import entry, gemm

_SECONDS = 6
_PAUSE_SECONDS = 0.004


def measure(stack: Stack) -> Iterator[Result]:
    peaks = []
    # The tenant runs in a process of its own, so that the neighbour's threads cannot delay it.
    with ProcessPoolExecutor(1) as tenant:
        tenant.submit(int).result()  # This forks the process before any thread has started.
        for make_noise in noise.NOISES:
            with _new_server(stack.storage) as noisy:
                neighbour = noise.Neighbour(noisy.server)
                with noise.making(neighbour, [make_noise]):
                    during = tenant.submit(_use_the_cache, noisy.server.port, noisy.token).result()
                    requests = len(neighbour.statuses)
                peaks.append((resources.peak_mib(noisy.server), make_noise.__doc__))
            with _new_server(stack.storage) as calm:
                neighbour = noise.Neighbour(calm.server)
                neighbour.store(noise.NAMESPACE, [entry("a")], 1)
                measured = tenant.submit(_use_the_cache, calm.server.port, calm.token)
                _behave(neighbour, requests)
                baseline = measured.result()
            for call in during:
                yield Comparison(
                    f"p99 of a {call} during {make_noise.__doc__}",
                    "as many plain lookups",
                    "ms",
                    during[call],
                    baseline[call],
                    at_most(5),
                )
    yield Figure(
        "the server's highest peak memory under a noisy neighbour", "{:,.0f} MiB ({})".format(*max(peaks))
    )


@contextmanager
def _new_server(storage: Storage) -> Iterator[Stack]:
    """Start on an empty database, so that no earlier noise has left work for the background tasks."""
    with new_database(storage) as own, serving(own) as stack:
        yield stack


def _behave(neighbour: noise.Neighbour, requests: int) -> None:
    started = time.monotonic()
    body = {"keys": [{"device": "gpu", "hlo": "hlo a", "version": 45}]}
    for number in range(requests):
        time.sleep(max(started + _SECONDS * number / requests - time.monotonic(), 0))
        assert neighbour.call("POST", f"{noise.NAMESPACE}/lookup", body) == 200


def _use_the_cache(port: int, token: str) -> dict[str, float]:
    """Write a new key and look it up, again and again, and return the p99 of each call in milliseconds."""
    milliseconds: dict[str, list[float]] = {"lookup": [], "write": []}
    with closing(HTTPConnection("127.0.0.1", port)) as connection:

        def call(name: str, route: str, body: object) -> None:
            time.sleep(_PAUSE_SECONDS)
            started = time.perf_counter()
            path = f"/v1/namespaces/tenant/{route}"
            connection.request("POST", path, json.dumps(body), {"Authorization": f"Bearer {token}"})
            response = connection.getresponse()
            text = response.read()
            milliseconds[name].append(1000 * (time.perf_counter() - started))
            assert response.status == 200 and json.loads(text)["results"][0]["result"] == gemm(1), text

        until = time.monotonic() + _SECONDS
        for number in count():
            key = {"device": "gpu", "hlo": f"hlo {number}", "version": 45}
            call("write", "entries", {"entries": [{**key, "result": gemm(1)}]})
            call("lookup", "lookup", {"keys": [key]})
            if time.monotonic() > until:
                break
    return {name: quantiles(times, n=100, method="inclusive")[-1] for name, times in milliseconds.items()}
