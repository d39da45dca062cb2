"""Jinja filters that format numbers, devices, HLO and configs. They return text that the templates escape."""

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from tunecache.core import differences, gpu_models
from tunecache.core.durations import format_duration
from tunecache.core.entries import Entry
from tunecache.core.hlo_summary import summarize_hlo
from tunecache.core.sizes import format_bytes
from tunecache.core.statistics import REASONS, Counts, Reason, format_rate
from tunecache.kinds import config_differences
from tunecache.kinds.registry import config_text

ADVICE: Mapping[Reason, str] = {
    "new_hlo": "Nothing valid is stored for these kernels. If this stays high, look for shapes that "
    "vary between jobs.",
    "other_device": "These keys are stored for another device model. Run a cache-warming job on this one "
    "too.",
    "other_toolchain": "The GPU is the same, but the cuDNN or compiler version differs. Warm the cache for "
    "a new toolchain before you use it.",
    "other_version": "These keys are stored for another release. Warm the cache for a new release before "
    "you upgrade.",
    "invalidated": "A bump or an invalidation removed these entries. The hit rate recovers as jobs tune "
    "them again.",
    "unknown": "Only a digest was given, so there is no key to compare.",
}

_HLO_TOKEN = re.compile(
    r"(?P<shape>\b[a-z]\w{0,12}\[[\d,<=?]*\](?:\{[^{}]{0,80}\})?)|(?P<op>(?<= )[a-z][\w-]{0,40}(?=\())"
)
_MAX_HIGHLIGHTED_LENGTH = 100_000

Pieces = Iterator[tuple[str | None, str]]  # Each piece of text comes with its CSS class, if it has one.


def number(value: int) -> str:
    return f"{value:,}"


def percent(rate: float | None) -> str:
    return "\N{EN DASH}" if rate is None else format_rate(rate)


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def timestamp(time: datetime | int) -> str:
    return f"{datetime.fromtimestamp(time, UTC) if isinstance(time, int) else time:%Y-%m-%d %H:%M}"


def reasons_by_count(counts: Counts) -> list[tuple[Reason, int]]:
    return sorted(
        ((reason, counts.by_name[reason]) for reason in REASONS if counts.by_name[reason]),
        key=lambda pair: -pair[1],
    )


def gpu_model(name: str) -> str:
    return gpu_models.model_of(name) or gpu_models.short_name(name)


def hlo_lines(hlo: str) -> Iterator[Pieces]:
    """Split HLO into lines of highlighted pieces. Very long text is returned as one plain piece."""
    if len(hlo) > _MAX_HIGHLIGHTED_LENGTH:
        yield iter([(None, hlo)])
    else:
        yield from map(_hlo_pieces, hlo.split("\n"))


def _hlo_pieces(line: str) -> Pieces:
    end = 0
    for token in _HLO_TOKEN.finditer(line):
        yield None, line[end : token.start()]
        yield token.lastgroup, token[0]
        end = token.end()
    yield None, line[end:]


def config(entry: Entry) -> str:
    return config_text(entry.kind, entry.result)


def filter_lines(filters: Mapping[str, Any]) -> list[str]:
    def text(value: object) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{name}={item}" for name, item in value.items())
        return ", ".join(value) if isinstance(value, list) else str(value)

    return [
        f"{name.replace('_', ' ')}: {text(value)}" for name, value in filters.items() if name != "digests"
    ]


_FUNCTIONS: tuple[Callable[..., object], ...] = (
    number,
    percent,
    sentence,
    timestamp,
    reasons_by_count,
    gpu_model,
    summarize_hlo,
    hlo_lines,
    config,
    filter_lines,
)
FILTERS = {function.__name__: function for function in _FUNCTIONS} | {
    "duration": format_duration,
    "bytes": format_bytes,
    "differences_from": differences.from_nearest,
    "config_text": config_text,
    "config_changes": config_differences.between,
    "short_device": gpu_models.short_name,
    "full_device": gpu_models.with_model,
}
