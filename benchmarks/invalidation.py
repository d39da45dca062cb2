"""Measures what an invalidation costs the builders of a large namespace, and how long an undo takes."""

import itertools
from collections.abc import Iterator
from functools import partial
from statistics import median

from benchmarks import corpus, large, timing
from benchmarks.results import Comparison, Figure, Result, at_most
from benchmarks.stack import Stack
from tests.support.follower import follow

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
        _, cursor, _ = follow(ns)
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
            work = f"sync after 1 of {_LARGE:,} entries is invalidated"
            yield Comparison(work, "a limit of 10 KB", "bytes", len(fetch().content), 10_000, at_most(1))
    sides = {"large": syncs[_LARGE], "small": syncs[_SMALL]}
    large_ms, small_ms = map(median, timing.alternate(sides, _ROUNDS).values())
    work = f"sync after 1 of {_LARGE:,} entries is invalidated"
    yield Comparison(work, f"1 of {_SMALL:,}", "ms", large_ms, small_ms, at_most(2))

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
