"""Collects and formats the lists and results that several commands print."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from tunecache.cli import output
from tunecache.core.differences import from_nearest
from tunecache.core.durations import format_duration
from tunecache.core.entries import Result
from tunecache.core.hlo_summary import summarize_hlo

if TYPE_CHECKING:
    from tunecache.client import schemas

P = TypeVar("P", bound="schemas.ConflictsOut | schemas.MissesOut")
T = TypeVar("T")


def collect_pages(
    namespace: str,
    fetch: Callable[[Mapping[str, Any]], P],
    items_of: Callable[[P], list[T]],
    query: Mapping[str, Any],
    limit: int | None,
) -> tuple[list[T], dict[str, str]]:
    """Return the items on all pages of a list, and the readable names of their devices."""
    from tunecache.client.pagination import pages

    items: list[T] = []
    device_names: dict[str, str] = {}
    for page in pages(fetch, items_of, query, limit):
        output.note_if_absent(namespace, page)
        items += items_of(page)
        device_names |= page["device_names"]
    return items, device_names


def device_name(device: str | None, device_names: Mapping[str, str]) -> str | None:
    """Return the readable name of a device fingerprint. Any other device is returned as it is."""
    return device_names.get(device, device) if device else device


def stored_instead(
    device: str | None,
    version: object,
    nearest: "schemas.Nearest | schemas.NearestEntry",
    device_names: Mapping[str, str],
) -> list[str]:
    """Say how the nearest entry differed from a key that missed."""
    # A job's record does not say whether the entry is still valid.
    gone = "" if nearest.get("valid", True) else ", until it was invalidated"
    return [
        f"was stored for {difference.stored}, not {difference.wanted}{gone}"
        for difference in from_nearest((device, version), nearest, device_names)
    ]


def kernel_name(hlo: str, classic_hlos: Mapping[str, str]) -> str:
    return summarize_hlo(classic_hlos.get(hlo, hlo))


def format_result(fields: "schemas.ResultOut") -> str:
    text = fields.get("result") or f"binary, in base64: {fields['result_base64']}"
    return " ".join(line.strip() for line in text.split("\n"))  # JSON may be laid out on many lines.


def format_config(kind: str, fields: "schemas.ResultOut") -> str:
    """Return the part of a result that holds the chosen config."""
    from tunecache.client.entries import result_of
    from tunecache.kinds.registry import config_text

    value = result_of(fields)
    result = Result(text=value, binary=None) if isinstance(value, str) else Result(text=None, binary=value)
    return output.one_line(config_text(kind, result))


def format_provenance(stored: "schemas.EntryOut | schemas.RivalOut") -> str:
    """Return who wrote a result, when, and with which labels."""
    labels = "".join(f", {name}={value}" for name, value in stored["labels"].items())
    seconds = stored.get("tuning_seconds")
    tuned = "" if seconds is None else f", tuned in {format_duration(seconds)}"
    return f"by {stored['writer']} at {output.format_time(stored['created_at'])} UTC{tuned}{labels}"
