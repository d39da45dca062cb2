"""Lets `key`, `show` and `explain` take a oneDNN Graph dump."""

import io
import os
import sys
from pathlib import Path
from typing import Any

import click

from tunecache.cli import options
from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import Key

_STDIN = Path("-")


def setup_options(command: options.Command) -> options.Command:
    for option in (
        options.once("--library-version", metavar="V", help="oneDNN's version, in place of the dump's."),
        options.once(
            "--runtime", metavar="NAME", help="oneDNN's runtime. By default omp on a CPU, and ocl on a GPU."
        ),
        options.once(
            "--threads",
            type=click.IntRange(1),
            metavar="N",
            help="oneDNN's thread count, in place of this machine's.",
        ),
    ):
        command = option(command)
    return command


def rereadable(path: Path) -> Path:
    """A pipe can be read only once, so its content is held in memory, as standard input."""
    if path != _STDIN and not (os.path.exists(path) and path.is_fifo()):  # noqa: PTH110 - Path's fails on a long name.
        return path
    sys.stdin = io.TextIOWrapper(io.BytesIO(sys.stdin.buffer.read() if path == _STDIN else path.read_bytes()))
    return _STDIN


def read_key(path: Path, device: str | None, setup: dict[str, Any], **for_xla: object) -> Key | None:
    """The key of the dump at `path`, which is `rereadable`, or None if there is something else."""
    if not _is_dump(path):
        _refuse(setup, "is only for a oneDNN Graph dump.")
        return None
    from tunecache.client.onednn import onednn_key

    _refuse(
        for_xla, "is only for XLA. A oneDNN dump takes --device, --threads, --runtime and --library-version."
    )
    return onednn_key(
        sys.stdin.buffer.read() if path == _STDIN else path,
        device=device,
        runtime=setup["runtime"],
        threads=setup["threads"],
        version=setup["library_version"],
    )


def _is_dump(path: Path) -> bool:
    from tunecache.formats.onednn_json import START_BYTES, is_json

    if path == _STDIN:
        start = sys.stdin.buffer.read(START_BYTES)
        sys.stdin.buffer.seek(0)
        return is_json(start)
    if not os.path.isfile(path):  # noqa: PTH113 - Path's fails on a long name.
        return False
    try:
        with path.open("rb") as file:
            return is_json(file.read(START_BYTES))
    except OSError as error:
        raise InvalidInputError(f"{path}: {error.strerror}.") from None


def _refuse(given: dict[str, Any], why: str) -> None:
    for name, value in given.items():
        if value:
            raise InvalidInputError(f"--{name.replace('_', '-')} {why}")
