"""The request and response models that several routes share."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, WithJsonSchema, WrapValidator
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import PydanticCustomError

from tunecache.core.entries import EntryFilter
from tunecache.core.keys import MAX_DEVICE_BYTES, XLA, KeyOrDigest, check_digest, parse_version
from tunecache.core.limits import Limits
from tunecache.core.namespaces import FIRST_VERSION, Namespace
from tunecache.core.validation import MAX_LINK_BYTES, check_labels, check_text, parse_labels
from tunecache.formats import json_entries
from tunecache.kinds import registry

_UNCONVERTED_FILTERS = (
    "kind",
    "writer",
    "since",
    "until",
    "include_digest_only",
    "op_name",
    "origin",
    "model",
)


def _in_utc(time: datetime) -> datetime:
    try:
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except OverflowError:
        raise PydanticCustomError("time", "the time is out of range") from None


def _version(value: object, _: object) -> int | str:
    if isinstance(value, str) or (type(value) is int and abs(value) < 2**63):
        return parse_version(value)
    raise PydanticCustomError("version", "must be a whole number or a string")


Time = Annotated[datetime, AfterValidator(_in_utc), Field(strict=False)]
Version = Annotated[int | str, WrapValidator(_version), WithJsonSchema({"type": ["integer", "string"]})]
IdempotencyKey = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{32,128}$")]


class Input(BaseModel):
    """The base of all request models.

    An unknown field is an error, because ignoring a misspelt one could turn a dry run into a real one.
    """

    model_config = ConfigDict(extra="forbid")


class Body(Input):
    """The base of JSON request bodies, whose values are never converted to another type."""

    model_config = ConfigDict(strict=True)


class Change(Body):
    """The base of requests that are recorded in the audit log."""

    reason: str | None = Field(None, description="The reason to record in the audit log.")


class KeyIn(Body):
    """A key, given either as `device` and `hlo`, which are compared byte for byte, or as a `digest`."""

    device: str | None = None
    hlo: str | None = None
    version: Version | None = Field(None, description="The default is the namespace's version.")
    kind: str = Field(XLA, description=f"One of: {', '.join(registry.NAMES)}, or `x-NAME` for your own.")
    digest: str | None = None

    def to_key(self, limits: Limits) -> KeyOrDigest:
        return json_entries.key_from_fields(
            self.kind, self.device, self.hlo, self.version, self.digest, limits
        )


class ResultOut(BaseModel):
    """A tuning result."""

    # A field that has no value is left out, and is never null.
    result: str | SkipJsonSchema[None] = Field(
        None,
        description="The result as protobuf text for XLA's kinds, or as a JSON object in a string for "
        "the others.",
    )
    result_base64: str | SkipJsonSchema[None] = Field(
        None, description="The binary result, which replaces `result` if there is no text form."
    )


class TimedResultOut(ResultOut):
    """A tuning result, with the time that it took to find."""

    tuning_seconds: float | None = Field(None, description="This is present if the writer measured it.")


class NamespaceOut(BaseModel):
    """A namespace, with its current version and epoch."""

    name: str
    version: int = Field(description="The version that is given to keys that have none.")
    epoch: str = Field(description="An id that changes whenever any entry is invalidated or replaced.")

    @classmethod
    def of(cls, namespace: Namespace) -> Self:
        return cls(name=namespace.name, version=namespace.version, epoch=namespace.epoch)


class AsOf(BaseModel):
    """The state of the namespace at the time of the response."""

    namespace_exists: bool
    version: int
    epoch: str | None


def as_of(namespace: Namespace | None) -> dict[str, object]:
    if namespace is None:
        return {"namespace_exists": False, "version": FIRST_VERSION, "epoch": None}
    return {"namespace_exists": True, "version": namespace.version, "epoch": namespace.epoch}


class KeyFilters(Input):
    """Query parameters that filter by the parts of a key."""

    device: list[str] = Field(
        [],
        description="Match any of these devices or GPU models, such as `H100`. A classic device string also "
        "matches its fingerprint.",
    )
    version: str | None = None
    kind: str | None = None


class LinkFilters(BaseModel):
    """Parameters that filter entries by the models that are linked to them."""

    op_name: str | None = Field(
        None, description="Match entries linked to an op_name whose path contains these whole components."
    )
    origin: str | None = Field(
        None, description="Match entries linked to this origin, such as `dot.42` or `loop.7{1,2}`."
    )
    model: str | None = Field(None, description="Match entries linked to this model.")


class Filters(KeyFilters, LinkFilters):
    """Query parameters that filter entries. An entry must match every one that is given."""

    writer: str | None = None
    label: list[str] = Field([], description="Match entries that have this label, given as `NAME=VALUE`.")
    since: Time | None = Field(
        None, description="Match entries written at or after this time. The default time zone is UTC."
    )
    until: Time | None = Field(None, description="Match entries written before this time.")


def parse_filter(parameters: Mapping[str, Any]) -> EntryFilter:
    """Build and check the filter in a query, a body or a form, which all name their parameters alike.

    The fingerprint of each device is added to the devices.
    """
    get = parameters.get
    devices = [check_text("device", device, MAX_DEVICE_BYTES) for device in _listed(get("device"))]
    entry_filter = EntryFilter(
        digests=get("digest") or get("digests"),
        devices=(*devices, *registry.device_aliases(devices)),
        version=None if get("version") is None else check_text("version", str(get("version"))),
        labels=check_labels(get("labels") or parse_labels(_listed(get("label") or None))),
        **{name: parameters[name] for name in _UNCONVERTED_FILTERS if name in parameters},
    )
    if entry_filter.kind is not None:
        registry.named(entry_filter.kind)
    for digest in entry_filter.digests or ():
        check_digest(digest)
    check_text("writer", entry_filter.writer or "")
    for part in LinkFilters.model_fields:
        check_text(part, get(part) or "", MAX_LINK_BYTES)
    return entry_filter


def _listed(value: str | Sequence[str] | None) -> Sequence[str]:
    """Some requests take one device or label, and others take several."""
    return [value] if isinstance(value, str) else value or ()
