"""Options that several commands share."""

import functools
import re
from collections.abc import Callable, Mapping
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import click

from tunecache.core.defaults import DEFAULT_NAMESPACE, DEFAULT_URL
from tunecache.core.validation import storable_size

Command = Callable[..., None]
Option = Callable[[Command], Command]

_DURATION = re.compile(r"(\d+) ?([smhdw])", re.IGNORECASE)
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}

as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
reason = click.option("--reason", help="The reason to record in the audit log.")
snapshot = click.option(
    "--snapshot",
    metavar="NAME",
    help="Pin the entries, so that every job that passes this name gets the same ones.",
)
yes = click.option("--yes", is_flag=True, help="Do not ask for confirmation.")


def parse_path(text: str) -> Path:
    """Refuse an empty path, such as an unset shell variable gives. It would mean the working directory."""
    if not text:
        raise click.BadParameter("the path is empty.")
    return Path(text)


def parse_seconds(text: str) -> int:
    if not (duration := _DURATION.fullmatch(text.strip())):
        raise ValueError(f"{text!r} is not a duration, such as 5m, 1h or 1d.")
    return int(duration[1]) * _UNIT_SECONDS[duration[2].lower()]


def parse_time(text: str, sign: int = -1) -> str:
    """Return a time in ISO format. A duration counts from now, backwards unless `sign` is 1.

    A time with no zone is in UTC, like the times that `ls` shows.
    """
    try:
        if _DURATION.fullmatch(text.strip()):
            return (datetime.now(UTC) + timedelta(seconds=sign * parse_seconds(text))).isoformat()
        return datetime.fromisoformat(text.strip().upper()).isoformat()
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text!r} is neither a time, such as 2026-03-01T12:00Z, nor a duration, such as 90m, 2h or 3d."
        ) from None


def parse_deadline(text: str) -> str:
    return parse_time(text, sign=1)


def show_at_most(default: int | None, what: str) -> Option:
    """Return the --limit option of a command that lists things."""
    return click.option(
        "--limit",
        type=click.IntRange(1),
        default=default,
        show_default=True,
        metavar="N",
        help=f"Show at most this many {what}.",
    )


def combined(*options: Option) -> Option:
    """Return a decorator that adds several options, in this order."""

    def add_all(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add_all


server_options = combined(
    click.option(
        "--url",
        envvar="TUNECACHE_URL",
        show_envvar=True,
        help=f"The server's URL. With a token it is required, and without one the default is {DEFAULT_URL}.",
    ),
    click.option(
        "--namespace",
        envvar="TUNECACHE_NAMESPACE",
        default=DEFAULT_NAMESPACE,
        show_default=True,
        show_envvar=True,
        help="The namespace to use.",
    ),
)


def with_api(command: Command) -> Command:
    """Add --url and --namespace to a command, and pass it an `ApiClient` instead of their values."""

    @server_options
    @functools.wraps(command)
    def call_with_api(url: str | None, namespace: str, **options: Any) -> None:
        from tunecache.client.api import ApiClient

        _check_texts(options)
        with closing(ApiClient(url, namespace=namespace)) as api:
            command(api, **options)

    return call_with_api


def _check_texts(values: Mapping[str, Any]) -> None:
    """Refuse arguments that are not valid Unicode, since no request could carry them."""
    for parameter in click.get_current_context().command.params:
        value = values.get(parameter.name or "")
        for text in value if isinstance(value, tuple) else (value,):
            if isinstance(text, str):
                storable_size(parameter.opts[0], text)


def single(name: str, **attributes: Any) -> Option:
    """Declare an option that may not be repeated. Click would silently keep the last value."""

    def refuse_repeats(
        context: click.Context, option: click.Parameter, values: tuple[str, ...]
    ) -> str | None:
        if len(values) > 1:
            raise click.BadParameter("give it only once.")
        return values[0] if values else None

    return click.option(name, multiple=True, callback=refuse_repeats, **attributes)


def time(name: str, description: str) -> Option:
    """Declare an option that takes a time, or a duration that counts back from now."""
    return single(name, type=parse_time, metavar="TIME", help=description)


# The names of these options are those of the server's query parameters.
devices = click.option(
    "--device", multiple=True, help="Select this device, or this GPU model, such as H100 or A100-80GB."
)
key_filters = combined(
    devices,
    single("--version", help="Select this key version."),
    single("--kind", help="Select this kind, such as xla or triton."),
)
filters = combined(
    key_filters,
    single("--writer", help="Select entries written by the token with this name."),
    click.option("--label", multiple=True, metavar="NAME=VALUE", help="Select entries with this label."),
    time("--since", "Select entries written since this time, such as 2h or 2026-03-01."),
    time("--until", "Select entries written before this time."),
    single(
        "--op-name",
        metavar="STEPS",
        help="Select kernels whose op_name contains this path, such as layer_3/mlp.",
    ),
    single("--origin", metavar="NAME", help="Select kernels with this value origin, such as dot.42."),
    single("--model", metavar="NAME", help="Select kernels that push --hlo linked to this model."),
)
