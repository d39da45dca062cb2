"""Results, entries, and what becomes of a write."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from tunecache.core.keys import XLA, Key

Status = Literal["stored", "exists", "conflict", "replaced"]


@dataclass(frozen=True, slots=True)
class Result:
    """A checked result. One with fields that we do not know has only the encoding it came in."""

    text: str | None
    binary: bytes | None

    @property
    def value(self) -> str | bytes:
        """What a reader is given: text wherever there is a text form."""
        return self.text if self.text is not None else self.binary or b""


def result_fields(value: str | bytes) -> dict[str, str]:
    """A result as JSON carries it, to the server and back."""
    if isinstance(value, str):
        return {"result": value}
    return {"result_base64": base64.b64encode(value).decode()}


@dataclass(frozen=True, slots=True)
class Submission:
    """A result that a writer offers for a key, or for the digest of an `xla` key."""

    key: Key | str
    result: Result

    @property
    def kind(self) -> str:
        return XLA if isinstance(self.key, str) else self.key.kind


@dataclass(frozen=True, slots=True)
class Provenance:
    writer: str
    labels: Mapping[str, str]
    created_at: datetime


@dataclass(frozen=True, slots=True)
class Entry:
    digest: str
    kind: str
    key: Key | None  # None while the entry is known by digest alone
    result: Result
    provenance: Provenance


@dataclass(frozen=True, slots=True)
class Rival:
    """A different config that lost to an entry."""

    result: Result
    provenance: Provenance


@dataclass(frozen=True, slots=True)
class Outcome:
    digest: str
    status: Status
    winner: Result


@dataclass(frozen=True, slots=True)
class Selection:
    """Which entries a listing, export or invalidation is about. Every given part must match."""

    digests: Sequence[str] | None = None
    devices: Sequence[str] = ()
    version: str | None = None
    kind: str | None = None
    writer: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    since: datetime | None = None
    until: datetime | None = None
    # An entry known by digest alone could be of any device and version.
    include_digest_only: bool = False
    as_of: int | None = None  # a sequence number: whatever was written after it does not count
