"""Measures what an invalidation costs the builders of a large namespace, and how long an undo takes."""

import itertools
from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import Any

from benchmarks import corpus, large, timing
from benchmarks.results import Comparison, Figure, Result, at_most
from benchmarks.stack import Stack
from tests.support.server import Namespace

_LARGE, _SMALL = 100_000, 1000
_INVALIDATIONS = 10_000
_ROUNDS = 21


def measure(stack: Stack) -> Iterator[Result]:
    yield from _sync_and_undo(stack)
    yield _late_write(stack)


def _sync_and_undo(stack: Stack) -> Iterator[Result]:
    syncs = {}
    for entries in (_LARGE, _SMALL):
        ns = large.namespace_of(stack, entries)
        cursor, first_bytes = _download(ns)
        digest = corpus.sample(0).key.digest
        ns.post("invalidate", digests=[digest])
        fetch = partial(ns.request, "GET", "changes", params={"cursor": cursor, "removals": True})
        syncs[entries] = partial(
            timing.milliseconds,
            fetch,
            lambda response, digest=digest: (
                [change["digest"] for change in response.json()["results"]] == [digest]
            ),
        )
        if entries == _LARGE:
            sizes = f"{len(fetch().content):,} bytes; a first sync takes {first_bytes:,}"
            yield Figure(f"sync after 1 of {_LARGE:,} entries is invalidated", sizes)
    sides = {"large": syncs[_LARGE], "small": syncs[_SMALL]}
    large_ms, small_ms = map(median, timing.alternate(sides, _ROUNDS).values())
    work = f"sync after 1 of {_LARGE:,} entries is invalidated"
    yield Comparison(work, f"1 of {_SMALL:,}", "ms", large_ms, small_ms, at_most(2))

    # The other benchmarks need these namespaces whole.
    for entries in (_LARGE, _SMALL):
        stack.server.namespace(f"entries-{entries}").post("undo")
    ns = stack.namespace_with(corpus.samples(_LARGE))
    ns.post("bump")
    preview_ms, undo_ms = (
        timing.milliseconds(
            partial(ns.post, "undo", dry_run=dry_run), lambda undo: undo["restored"] == _LARGE
        )
        for dry_run in (True, False)
    )
    yield Figure(
        f"undo a bump of {_LARGE:,} entries",
        f"{undo_ms / 1000:.1f} s, after a preview of {preview_ms / 1000:.1f} s",
    )


def _download(ns: Namespace) -> tuple[str, int]:
    """Fetch every change, and return the last cursor and the number of bytes received."""
    query: dict[str, Any] = {}
    received = 0
    while True:
        response = ns.request("GET", "changes", params=query)
        received += len(response.content)
        page = response.json()
        if not page["more"]:
            return page["cursor"], received
        query = {"cursor": page["cursor"]}


def _late_write(stack: Stack) -> Comparison:
    ns = stack.server.namespace()
    first_epoch = ns.write()["epoch"]
    epochs = [
        ns.post("invalidate", labels={"job": str(job)}, record_if_empty=True)["epoch"]
        for job in range(_INVALIDATIONS)
    ]
    numbers = itertools.count()

    def write(since_epoch: str) -> float:
        entries = [
            {"device": "gpu", "hlo": f"hlo {next(numbers)}", "result": "gemm { algorithm: 1 }"}
            for _ in range(100)
        ]
        send = partial(ns.write, *entries, since_epoch=since_epoch, labels={"job": "running"})
        return timing.milliseconds(send, lambda response: response["counts"]["stored"] == len(entries))

    sides = {"late": partial(write, first_epoch), "current": partial(write, epochs[-1])}
    late_ms, current_ms = map(median, timing.alternate(sides, _ROUNDS).values())
    work = f"write 100 entries, {_INVALIDATIONS:,} invalidations late"
    return Comparison(work, "in the current epoch", "ms", late_ms, current_ms, at_most(2))
