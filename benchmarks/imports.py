"""Measures the import of a text file, up to and including its commit."""

from collections.abc import Iterator
from statistics import median

from benchmarks import corpus, timing
from benchmarks.results import Comparison, Result, at_most
from benchmarks.stack import Stack
from tests.support.samples import entry_set, reference_parse

_ENTRIES = 10_000


def measure(stack: Stack) -> Iterator[Result]:
    content = corpus.text_file(corpus.samples(_ENTRIES))
    text = content.decode()
    expected = entry_set(reference_parse(text, text=True))

    def upload() -> float:
        ns = stack.server.namespace()
        return timing.milliseconds(
            lambda: stack.upload(ns, content),
            lambda _: entry_set(reference_parse(ns.export()[0], text=False)) == expected,
        )

    def parse() -> float:
        return timing.milliseconds(
            lambda: reference_parse(text, text=True), lambda file: entry_set(file) == expected
        )

    rounds = timing.alternate({"upload": upload, "parse": parse}, 5, warm_up=0)
    upload_ms, parse_ms = map(median, rounds.values())
    work = f"import {_ENTRIES:,} entries of text"
    yield Comparison(work, "`text_format.Parse` alone", "ms", upload_ms, parse_ms, at_most(0.5))
