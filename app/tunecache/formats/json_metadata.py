"""Reads and writes the JSON fields that a full export adds to an entry's key and result."""

from collections.abc import Callable, Mapping
from dataclasses import fields as dataclass_fields
from datetime import UTC, datetime
from typing import Any, TypeVar

from tunecache.core.durations import check_tuning_seconds
from tunecache.core.entries import MAX_CONFLICTS, Link, Metadata, Result, result_fields, tuning_time_fields
from tunecache.core.errors import InvalidInputError, check_each, excerpt
from tunecache.core.keys import MAX_VERSION
from tunecache.core.limits import Limits
from tunecache.core.validation import MAX_LINK_BYTES, check_labels, check_name, check_text, storable_size
from tunecache.formats import json_entries

FIELDS = tuple(field.name for field in dataclass_fields(Metadata))

_CONFLICT_FIELDS = ("result", "result_base64", "writer", "labels", "created_at", "tuning_seconds")
_TYPE_NAMES = {str: "a string", int: "a whole number", list: "a list", dict: "an object"}

T = TypeVar("T")


def to_fields(metadata: Metadata) -> dict[str, object]:
    """Return the JSON fields of the parts that are not empty."""
    fields: dict[str, object] = {
        "writer": metadata.writer,
        "labels": dict(sorted(metadata.labels.items())),
        "created_at": metadata.created_at and metadata.created_at.isoformat(),
        "toolchains": metadata.toolchains,
        "conflicts": [result_fields(result.value) | to_fields(other) for result, other in metadata.conflicts],
        "links": [link._asdict() for link in metadata.links],
        "classic_hlo": metadata.classic_hlo,
        "namespace_version": metadata.namespace_version,
        "pulled_in": metadata.pulled_in,
    }
    present = {name: value for name, value in fields.items() if value}
    return {**present, **tuning_time_fields(metadata.tuning_seconds)}


def from_fields(kind: str, fields: Mapping[str, Any], limits: Limits) -> Metadata | None:
    """Validate the metadata among an entry's fields. Return None if there is none."""
    if all(fields.get(name) is None for name in FIELDS):
        return None
    conflicts = _list(fields, "conflicts", lambda conflict: _conflict(kind, conflict, limits))
    if len(conflicts) > MAX_CONFLICTS:
        raise InvalidInputError(f"there are {len(conflicts)} conflicts, over the limit of {MAX_CONFLICTS}.")
    classic_hlo = _optional(fields, "classic_hlo", str)
    limits.check_item("classic_hlo", storable_size("classic_hlo", classic_hlo or ""))
    namespace_version = _optional(fields, "namespace_version", int)
    if namespace_version is not None and not 1 <= namespace_version <= MAX_VERSION:
        raise InvalidInputError(f"namespace_version must be from 1 to {MAX_VERSION}.")
    writer = _optional(fields, "writer", str)
    created_at = _optional(fields, "created_at", str)
    tuning_seconds = fields.get("tuning_seconds")
    return Metadata(
        writer=None if writer is None else check_name("writer", writer),
        labels=check_labels(_optional(fields, "labels", dict) or {}),
        created_at=None if created_at is None else _time(created_at),
        toolchains=_list(fields, "toolchains", _toolchain),
        conflicts=conflicts,
        links=_list(fields, "links", _link),
        classic_hlo=classic_hlo,
        namespace_version=namespace_version,
        tuning_seconds=None if tuning_seconds is None else check_tuning_seconds(tuning_seconds),
        pulled_in=check_text("pulled_in", _optional(fields, "pulled_in", str) or "") or None,
    )


def _optional(fields: Mapping[str, Any], name: str, expected: type[T]) -> T | None:
    value = fields.get(name)
    if value is None or type(value) is expected:
        return value
    raise InvalidInputError(f"{name} must be {_TYPE_NAMES[expected]}.")


def _list(fields: Mapping[str, Any], name: str, check: Callable[[Any], T]) -> list[T]:
    return check_each(name, _optional(fields, name, list) or (), check)


def _time(text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text)
        time = time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise InvalidInputError(
            f"created_at is {excerpt(text)}, but must be a time such as 2026-03-01T12:00:00Z."
        ) from None
    # Postgres's driver turns the earliest and latest times that Python has into infinities.
    if not 1970 <= time.year < 9999:
        raise InvalidInputError(f"created_at is {excerpt(text)}, which is out of range.")
    return time


def _toolchain(tag: Any) -> str:
    if not check_text("a toolchain", tag):
        raise InvalidInputError("a toolchain must not be empty.")
    return str(tag)


def _conflict(kind: str, fields: Any, limits: Limits) -> tuple[Result, Metadata]:
    if not isinstance(fields, dict) or not fields.keys() <= set(_CONFLICT_FIELDS):
        raise InvalidInputError(f"a conflict must be an object that has only {', '.join(_CONFLICT_FIELDS)}.")
    text, encoded = _optional(fields, "result", str), _optional(fields, "result_base64", str)
    result = json_entries.result_from_fields(kind, text, encoded, limits)
    return result, from_fields(kind, fields, limits) or Metadata()


def _link(fields: Any) -> Link:
    if not isinstance(fields, dict) or fields.keys() != set(Link._fields):
        raise InvalidInputError(f"a link must be an object with {', '.join(Link._fields)}.")
    link = Link(**{name: check_text(name, value, MAX_LINK_BYTES) for name, value in fields.items()})  # type: ignore[arg-type]
    if link.role not in ("op_name", "origin"):
        raise InvalidInputError(f"role is {excerpt(link.role)}, but must be op_name or origin.")
    check_text(link.role, link.name + link.position, MAX_LINK_BYTES)
    check_text("model", link.model)
    return link
