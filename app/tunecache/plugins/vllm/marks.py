"""Keeps a file beside each of vLLM's own bundles, which says when and from what the bundle was built."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..common import artifacts, results
from ..inductor import graphs


@dataclass(frozen=True, slots=True)
class Mark:
    """What a bundle was built from."""

    sha256: str  # A vLLM without the plugin may replace the bundle and leave the mark.
    machine: str | None
    stamp: str
    tunecache_choices: list[Any]  # `graphs` reads this as it does on a graph.


def write(bundle: Path, mark: Mark) -> None:
    """A reader that sees half of the file takes the bundle for one without a mark."""
    _path(bundle).write_text(json.dumps(asdict(mark)), encoding="ascii")


def is_usable(bundle: Path, machine: str | None, status: artifacts.Status) -> bool:
    if not bundle.exists():
        return False
    if mark := _read(bundle):
        return mark.machine == machine and status.is_current(mark.stamp) and graphs.has_current_choices(mark)
    # Its choices are unknown, and in an outage nothing could be checked anyway.
    return status.is_current("") and not results.is_available()


def _read(bundle: Path) -> Mark | None:
    with suppress(OSError, ValueError, TypeError):
        mark = Mark(**json.loads(_path(bundle).read_bytes()))
        if mark.sha256 == hashlib.sha256(bundle.read_bytes()).hexdigest():
            return mark
    return None


def _path(bundle: Path) -> Path:
    return bundle.with_suffix(".tunecache")
