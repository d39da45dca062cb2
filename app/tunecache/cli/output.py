"""What commands print, and how they ask."""

import json
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import click


def printable(text: str) -> str:
    """Users' text, with nothing left in it that a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def say(text: str) -> None:
    click.echo(printable(text))


def note(text: str) -> None:
    """A remark beside the result, on standard error."""
    click.echo(printable(text), err=True)


def note_if_absent(namespace: str, answer: Mapping[str, object]) -> None:
    if not answer["namespace_exists"]:
        note(f"Namespace {namespace} does not exist yet.")


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def counted(number: int, one: str = "entry", many: str = "entries") -> str:
    return f"{number:,} {one if number == 1 else many}"


def time_of(timestamp: str) -> str:
    return timestamp[:19].replace("T", " ")


def table(headings: Sequence[str], rows: Sequence[Sequence[str]], *, numbers: int = 0) -> None:
    """The first `numbers` columns are aligned to the right."""
    lines = [headings, *([one_line(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (f"{cell:{'>' if at < numbers else '<'}{widths[at]}}" for at, cell in enumerate(line))
        say("  ".join(cells).rstrip())


def confirm(plan: str, *, yes: bool) -> None:
    if yes:
        return
    note(plan)
    try:
        agreed = click.confirm("Go on?", err=True)
    except (click.Abort, RuntimeError):  # the latter if standard input is closed
        note("")
        agreed = False
    if not agreed:
        raise click.ClickException("nothing was changed. To go on without being asked, pass --yes.")


@contextmanager
def progress(describe: Callable[[int], str]) -> Iterator[Callable[[int], None]]:
    """Gives a function that adds to a running total, which is shown only on a terminal."""
    on_a_terminal = sys.stderr is not None and sys.stderr.isatty()  # None if it was closed
    total, due, shown = 0, time.monotonic() + 0.3, False

    def advance(amount: int) -> None:
        nonlocal total, due, shown
        total += amount
        if on_a_terminal and time.monotonic() > due:
            due, shown = time.monotonic() + 0.1, True
            click.echo(f"\r{describe(total)}\x1b[K", err=True, nl=False)

    try:
        yield advance
    finally:
        if shown:
            click.echo("\r\x1b[K", err=True, nl=False)
