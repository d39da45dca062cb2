"""Defines results, entries, the outcome of a write, and filters over entries."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal, NamedTuple, get_args

from tunecache.core.keys import XLA, Key, KeyOrDigest

GPU_LABEL = "gpu"  # The JAX plugin puts the name of the GPU's model in this label.

Status = Literal["stored", "exists", "conflict", "replaced", "outdated"]

MAX_CONFLICTS = 8  # At most this many conflicting results are kept for one entry.


@dataclass(frozen=True, slots=True)
class Result:
    """A validated autotune result, in text form, binary form or both.

    A result with fields that tunecache does not know has only the form in which it was written.
    """

    text: str | None
    binary: bytes | None

    @property
    def value(self) -> str | bytes:
        """The form that readers receive, which is the text whenever there is one."""
        return self.text if self.text is not None else self.binary or b""

    @property
    def id(self) -> str:
        """A short hash, by which a user can choose one of a key's conflicting results."""
        value = self.value
        return hashlib.sha256(value.encode() if isinstance(value, str) else value).hexdigest()[:12]


def result_fields(value: str | bytes) -> dict[str, str]:
    """Return the JSON field that carries a result in requests and responses."""
    if isinstance(value, str):
        return {"result": value}
    return {"result_base64": base64.b64encode(value).decode()}


class Link(NamedTuple):
    """A name that a model has for a kernel."""

    role: Literal["op_name", "origin"]
    name: str
    position: str  # This is an origin's index into a tuple, such as `{1,2}`, or else empty.
    model: str


@dataclass(frozen=True, slots=True)
class Metadata:
    """What a full export holds about an entry besides its key and result. Every part is optional."""

    writer: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    created_at: datetime | None = None
    toolchains: Sequence[str] = ()
    conflicts: Sequence["tuple[Result, Metadata]"] = ()
    links: Sequence[Link] = ()
    classic_hlo: str | None = None  # If the key's hlo is a fingerprint, this is the HLO text behind it.
    namespace_version: int | None = None
    tuning_seconds: float | None = None
    pulled_in: str | None = None  # `pull` got the entry in this epoch, of this namespace or of another.


@dataclass(frozen=True, slots=True)
class Submission:
    """A result that a writer submits for a key, or for the digest of an `xla` key."""

    key: KeyOrDigest
    result: Result
    metadata: Metadata | None = None

    @property
    def kind(self) -> str:
        return XLA if isinstance(self.key, str) else self.key.kind


@dataclass(frozen=True, slots=True)
class Provenance:
    """A record of who wrote a result, with which labels, and when."""

    writer: str
    labels: Mapping[str, str]
    created_at: datetime
    tuning_seconds: float | None = None  # This is how long the writer took to find the result.


@dataclass(frozen=True, slots=True)
class Entry:
    """A key together with the result that is stored for it."""

    digest: str
    kind: str
    key: Key | None  # This is None while the entry is known only by its digest.
    result: Result
    provenance: Provenance
    stamped: bool = False  # This is true if the key had no version, and was given that of the namespace.


def tuning_time_fields(seconds: float | None) -> dict[str, float]:
    return {} if seconds is None else {"tuning_seconds": seconds}


def result_and_provenance_fields(result: Result, provenance: Provenance) -> dict[str, Any]:
    """Return the JSON fields of a result and its provenance."""
    return {
        **result_fields(result.value),
        "writer": provenance.writer,
        "labels": provenance.labels,
        "created_at": provenance.created_at,
        **tuning_time_fields(provenance.tuning_seconds),
    }


def entry_fields(entry: Entry) -> dict[str, Any]:
    """Return the JSON fields of a whole entry."""
    key_fields = {name: getattr(entry.key, name, None) for name in ("device", "hlo", "version")}
    return {
        "digest": entry.digest,
        "kind": entry.kind,
        **key_fields,
        **result_and_provenance_fields(entry.result, entry.provenance),
    }


@dataclass(frozen=True, slots=True)
class ConflictingResult:
    """A result that was submitted for an existing entry, and has a different config."""

    result: Result
    provenance: Provenance


@dataclass(frozen=True, slots=True)
class Outcome:
    """The effect of one submission, and the result that the key has afterwards."""

    digest: str
    status: Status
    winner: Result | None  # This can be None only if the submission was outdated.


def count_statuses(statuses: Iterable[Status], *, may_be_outdated: bool) -> dict[Status, int]:
    """Count the outcomes of a write. `outdated` is listed only if it occurs or may."""
    counts = Counter(statuses)
    return {
        status: counts[status]
        for status in get_args(Status)
        if may_be_outdated or counts[status] or status != "outdated"
    }


@dataclass(frozen=True, slots=True)
class EntryFilter:
    """Selects the entries of a listing, an export or an invalidation. Every given field must match."""

    digests: Sequence[str] | None = None
    devices: Sequence[str] = ()
    version: str | None = None
    kind: str | None = None
    writer: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    since: datetime | None = None
    until: datetime | None = None
    # An entry that is known only by its digest could be of any device and version.
    include_digest_only: bool = False
    # The next three match the names that models have linked to the entry's kernel.
    op_name: str | None = None  # This matches any run of whole segments of the path.
    origin: str | None = None
    model: str | None = None
    as_of: int | None = None  # Entries that were written after this sequence number are left out.

    @property
    def on_keys_only(self) -> "EntryFilter":
        """The filter without its conditions on the writer, the labels and the time."""
        return replace(self, writer=None, labels={}, since=None, until=None)

    @property
    def uses_links(self) -> bool:
        """Whether the filter uses the names that models have linked to kernels."""
        return (self.op_name, self.origin, self.model) != (None, None, None)

    @property
    def applies_to_artifacts(self) -> bool:
        """Whether an artifact can match, which it cannot if a condition is on what only entries have."""
        return (self.digests, self.version, self.kind) == (None, None, None) and not self.uses_links
