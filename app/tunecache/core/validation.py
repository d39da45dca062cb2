"""Validates names, labels and other text from users, so that both databases can store them unchanged."""

import re
from collections.abc import Iterable, Mapping

from tunecache.core.errors import InvalidInputError, excerpt

MAX_LABELS = 16
MAX_NOTE_BYTES = 256
MAX_LINK_BYTES = 2000  # An op_name or origin is indexed, and Postgres limits the size of an index row.
MAX_REASON_BYTES = 4096

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")


def storable_size(what: str, text: str) -> int:
    """Return the size of `text` in UTF-8, or raise InvalidInputError if Postgres could not store it."""
    if not isinstance(text, str):
        raise InvalidInputError(f"{what} must be text, not {type(text).__name__}.")
    if "\0" in text:
        raise InvalidInputError(f"{what} holds a NUL character, which cannot be stored. Remove it.")
    try:
        return len(text.encode())
    except UnicodeEncodeError:
        raise InvalidInputError(f"{what} is not valid Unicode text.") from None


def check_text(what: str, text: str, max_bytes: int = MAX_NOTE_BYTES) -> str:
    if storable_size(what, text) > max_bytes:
        raise InvalidInputError(f"{what} is longer than {max_bytes:,} bytes.")
    return text


def shortened(text: str, max_bytes: int = MAX_NOTE_BYTES) -> str:
    """Return as much of a text as can be stored in `max_bytes`."""
    return text.replace("\0", "?").encode(errors="replace")[:max_bytes].decode(errors="ignore")


def check_name(what: str, name: str) -> str:
    if not NAME.fullmatch(name):
        raise InvalidInputError(
            f"{what} {excerpt(name)} must be 1 to 63 letters, digits, '.', '_' or '-', "
            "and start with a letter or digit."
        )
    return name


def check_labels(labels: Mapping[str, str]) -> dict[str, str]:
    if len(labels) > MAX_LABELS:
        raise InvalidInputError(f"there are {len(labels)} labels, over the limit of {MAX_LABELS}.")
    return {check_name("label", name): check_text(f"label {name}", value) for name, value in labels.items()}


def parse_labels(pairs: Iterable[str]) -> dict[str, str]:
    """Parse and validate labels that are given as NAME=VALUE."""
    labels: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise InvalidInputError(f"label {excerpt(pair)} must have the form NAME=VALUE.")
        if labels.setdefault(name, value) != value:
            raise InvalidInputError(f"label {excerpt(name)} is given two different values.")
    return check_labels(labels)


def check_reason(reason: str | None) -> str | None:
    return check_text("reason", reason, MAX_REASON_BYTES) if reason else None


def check_toolchain(tag: str | None) -> str | None:
    """Validate a toolchain tag. An empty tag, as from an unset shell variable, counts as no tag."""
    return check_text("toolchain", tag) if tag else None
