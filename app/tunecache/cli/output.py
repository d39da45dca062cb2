"""Prints a command's results, notes, tables and progress, and asks for confirmation."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import click

_PROGRESS_DELAY_SECONDS = 0.3  # Work that ends sooner shows no progress.


def printable(text: str) -> str:
    """Escape every character that a terminal would act on, except for line breaks."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def one_line(text: str) -> str:
    """Escape text as `printable` does, and its line breaks too."""
    return printable(text).replace("\n", "\\n")


def echo(text: str) -> None:
    click.echo(printable(text))


def note(text: str) -> None:
    """Print a remark on standard error, apart from the command's result."""
    click.echo(printable(text), err=True)


def note_if_absent(namespace: str, response: Mapping[str, object]) -> None:
    if not response["namespace_exists"]:
        note(f"Namespace {namespace} does not exist yet.")


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def pluralize(number: int, one: str = "entry", many: str = "entries") -> str:
    return f"{number:,} {one if number == 1 else many}"


def format_time(timestamp: str) -> str:
    return timestamp[:19].replace("T", " ")


def format_row(cells: Sequence[str], widths: Sequence[int], *, gap: int = 2, right_aligned: int = 0) -> str:
    """Pad each cell but the last to its width, and indent any further lines of the last cell under it.

    The first `right_aligned` cells are aligned to the right.
    """
    start = ""
    for column, cell in enumerate(cells[:-1]):
        start += cell.rjust(widths[column]) if column < right_aligned else cell.ljust(widths[column])
        start += " " * gap
    return start + cells[-1].replace("\n", "\n" + " " * len(start))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]], *, right_aligned: int = 0) -> None:
    """Print a table whose columns are as wide as their longest cells."""
    lines = [headings, *([one_line(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        echo(format_row(line, widths, right_aligned=right_aligned).rstrip())


def confirm(plan: str, *, yes: bool) -> None:
    """Describe a change, and raise an error unless the user agrees to it or has passed --yes.

    The plan names the server, and is printed in either case, so that a log shows where the change was made.
    """
    note(plan)
    if yes:
        return
    try:
        agreed = click.confirm("Continue?", err=True)
    except (click.Abort, RuntimeError):  # Click raises RuntimeError if standard input is closed.
        note("")
        agreed = False
    if not agreed:
        raise click.ClickException("nothing was changed. To skip this question, pass --yes.")


@contextmanager
def progress(action: str, unit: str, *, scaled: bool = False) -> Iterator[Callable[[int], object]]:
    """Yield a function that adds to a running total, which is shown if standard error is a terminal.

    A `scaled` total is shown with a prefix such as k or M.
    """
    if sys.stderr is None or not sys.stderr.isatty():  # It is None if the stream was closed.
        yield lambda amount: None
        return
    from tqdm import tqdm

    with tqdm(
        desc=action,
        unit=unit,
        unit_scale=scaled,
        bar_format="{desc} {n_fmt}{unit}" if scaled else "{desc} {n:,} {unit}",
        delay=_PROGRESS_DELAY_SECONDS,
        leave=False,
        position=0,  # The stages of one command take turns on the same line.
    ) as bar:
        yield bar.update
