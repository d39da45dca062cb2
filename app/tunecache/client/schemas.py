"""The JSON of the HTTP API. `make schemas` generates this file from tests/openapi.json. Do not edit it."""

from __future__ import annotations

from typing import Any, Literal, NotRequired, TypedDict


class ArtifactCheckOut(TypedDict):
    """What would happen to an upload."""

    refusal: Literal["stored", "exists", "outdated", "other_choices", "too_large"] | None


class ArtifactOut(TypedDict):
    """An artifact in a list."""

    id: str
    kind: str
    key: str
    variant: str
    name: str
    device: str
    size: int
    build_seconds: float
    writer: str
    labels: dict[str, str]
    created_at: str
    used_at: str
    dependencies: int


class ArtifactTotalsOut(TypedDict):
    """How many artifacts a namespace has, and whether the server can store more."""

    enabled: bool
    reason: str | None
    storage_error: str | None
    artifacts: int
    bytes: int
    limit_bytes: int
    max_artifact_bytes: int


class ArtifactUploadOut(TypedDict):
    """The outcome of an upload."""

    status: Literal["stored", "exists", "outdated", "other_choices", "too_large"]


class ArtifactsOut(TypedDict):
    """One page of artifacts."""

    artifacts: list[ArtifactOut]
    device_names: dict[str, str]
    next_cursor: str | None


class DirectoryFile(TypedDict):
    """A file in XLA's cache directory."""

    path: str
    content_base64: str


class DismissOut(TypedDict):
    """The number of conflicting results that were deleted."""

    dismissed: int


class EntryOut(TypedDict):
    """A stored entry, with its key, its winning result and who wrote it."""

    result: NotRequired[str]
    result_base64: NotRequired[str]
    tuning_seconds: NotRequired[float | None]
    writer: str
    labels: dict[str, str]
    created_at: str
    digest: str
    kind: str
    device: str | None
    hlo: str | None
    version: int | str | None


class EventOut(TypedDict):
    """One event in the audit log."""

    id: int
    created_at: str
    namespace: str
    action: str
    actor: str
    reason: str | None
    details: dict[str, Any]


class FamilyOut(TypedDict):
    """A set of stored keys that differ only in the size of one dimension."""

    kernel: str
    hlo: str
    dimension: str
    sizes: list[int]


class FoundArtifactOut(TypedDict):
    """An artifact that is served."""

    id: str
    kind: str
    key: str
    variant: str
    sha256: str
    size: int
    build_seconds: float
    dependencies: list[str]


class FoundArtifactsOut(TypedDict):
    """The artifacts of the keys, and the state of the namespace in which they were read."""

    epoch: str | None
    code_epoch: str
    enabled: bool
    can_publish: bool
    artifacts: list[FoundArtifactOut]


class Health(TypedDict):
    """The response of the liveness probe."""

    status: NotRequired[Literal["ok"]]


class InstructionOut(TypedDict):
    """A tunable instruction and its keys."""

    name: str
    category: str
    op_names: list[str]
    origins: list[str]
    hlo: str | None
    digest: str | None
    fingerprint: str | None
    uncertain: str | None


class InvalidateOut(TypedDict):
    """The outcome of an invalidation."""

    name: str
    version: int
    epoch: str
    invalidated: int
    digest_only_kept: int
    conflicts: int
    artifacts: int
    dry_run: bool


class InvalidationOut(TypedDict):
    """A bump, invalidation, replacement, undo or restore."""

    at: str
    action: str
    version: int


class JobCounts(TypedDict):
    """What a job, or one of its ranks, has done so far. A rank counts each key once."""

    hits: NotRequired[int]
    misses: NotRequired[int]
    tuned: NotRequired[int]
    shared: NotRequired[int]
    timed_hits: NotRequired[int]
    saved_seconds: NotRequired[float]
    tuning_seconds: NotRequired[float]
    unshared_seconds: NotRequired[float]
    tuning_compiles: NotRequired[int]
    tuning_compile_seconds: NotRequired[float]
    other_compiles: NotRequired[int]
    other_compile_seconds: NotRequired[float]
    ranks_with_unknown_hits: NotRequired[int]
    artifacts_reused: NotRequired[int]
    artifacts_built: NotRequired[int]
    artifacts_shared: NotRequired[int]
    artifact_bytes_downloaded: NotRequired[int]
    artifact_bytes_uploaded: NotRequired[int]
    compile_saved_seconds: NotRequired[float]
    compile_seconds: NotRequired[float]
    artifact_load_seconds: NotRequired[float]


class JobDescription(TypedDict):
    """What ran, and where."""

    program: NotRequired[str]
    labels: NotRequired[dict[str, str]]
    devices: NotRequired[list[str]]
    toolchain: NotRequired[str | None]
    driver: NotRequired[str | None]
    options: NotRequired[list[Literal["frozen", "strict", "warm", "snapshot", "write-lock"]]]


class JobOut(TypedDict):
    """A job, with the sums of its ranks' counts."""

    id: str
    status: Literal["running", "succeeded", "failed", "lost", "ended"]
    exit_status: int | None
    started_at: str
    updated_at: str
    description: JobDescription
    counts: JobCounts
    reporter: str
    rank_count: int


class JobReportOut(TypedDict):
    """The job that a report was recorded under."""

    id: str
    report_within_seconds: float


class JobsOut(TypedDict):
    """One page of jobs."""

    jobs: list[JobOut]
    next_cursor: str | None


class KeysOut(TypedDict):
    """The keys of a module's tunable instructions."""

    device: str | None
    device_fingerprint: str | None
    version: int | None
    instructions: list[InstructionOut]


class LimitsOut(TypedDict):
    """The server's limits on one request, and the caller's role."""

    max_body_bytes: int
    max_keys: int
    max_item_bytes: int
    max_nesting: int
    role: Literal["read", "write", "publish", "admin"]


class LinkOut(TypedDict):
    """A name that a model has for a kernel."""

    model: str
    role: Literal["op_name", "origin"]
    name: str
    position: str


class LinkedOut(TypedDict):
    """The number of links in the request."""

    links: int


class LinksOut(TypedDict):
    """The links of an entry's kernel."""

    links: list[LinkOut]
    classic_hlo: str | None


class LookupResult(TypedDict):
    """The outcome of looking up one key."""

    result: NotRequired[str]
    result_base64: NotRequired[str]
    tuning_seconds: NotRequired[float | None]
    digest: str
    status: Literal["hit", "miss", "claimed", "pending"]
    cannot_share: NotRequired[Literal["outdated", "quota"] | None]


class NamespaceOut(TypedDict):
    """A namespace, with its current version and epoch."""

    name: str
    version: int
    epoch: str


class NamespacesOut(TypedDict):
    """A list of namespaces."""

    namespaces: list[NamespaceOut]


class Nearest(TypedDict):
    """The stored entry that is closest to a key that missed."""

    digest: str
    device: str | None
    version: int | str | None
    valid: bool


class NearestEntry(TypedDict):
    """The entry that explained a miss when it happened."""

    digest: str
    device: str
    version: str


class NewTokenOut(TypedDict):
    """A new token, with its secret."""

    name: str
    role: Literal["read", "write", "publish", "admin"]
    namespace: str
    state: Literal["active", "expired", "revoked"]
    created_by: str
    created_at: str
    expires_at: str | None
    revoked_at: str | None
    last_used_at: str | None
    token: str


class Point(TypedDict):
    """The counts for one step of a time series."""

    hits: int
    misses: int
    hit_rate: float | None
    writes: int
    conflicts: int
    start: str


class RankOut(TypedDict):
    """One `run` or `enable()` of a job."""

    id: str
    status: Literal["running", "succeeded", "failed", "lost", "ended"]
    exit_status: int | None
    started_at: str
    updated_at: str
    description: JobDescription
    counts: JobCounts


class Readiness(TypedDict):
    """The response of the readiness probe."""

    status: NotRequired[Literal["ok"]]
    redis: Literal["up", "down", "not configured"]


class ReleaseOut(TypedDict):
    """The number of claims that were released."""

    released: int


class RemovalOut(TypedDict):
    """An entry that was invalidated or replaced after the cursor."""

    removed: Literal[True]
    digest: str
    kind: str
    sequence: int
    path: str | None


class RestoredOut(TypedDict):
    """The number of restored entries of one kind, device and version."""

    kind: str
    device: str | None
    version: int | str | None
    entries: int


class ResultOut(TypedDict):
    """A tuning result."""

    result: NotRequired[str]
    result_base64: NotRequired[str]


class RivalOut(TypedDict):
    """A result that was submitted for a key whose winner has a different config."""

    result: NotRequired[str]
    result_base64: NotRequired[str]
    tuning_seconds: NotRequired[float | None]
    writer: str
    labels: dict[str, str]
    created_at: str
    id: str


class SetupDifferenceOut(TypedDict):
    """A device, release, option or label that differs between two jobs."""

    name: str
    first: str
    second: str


class SnapshotOut(TypedDict):
    """A pinned snapshot."""

    name: str
    epoch: str | None
    expires_at: str


class TokenOut(TypedDict):
    """A token, without its secret."""

    name: str
    role: Literal["read", "write", "publish", "admin"]
    namespace: str
    state: Literal["active", "expired", "revoked"]
    created_by: str
    created_at: str
    expires_at: str | None
    revoked_at: str | None
    last_used_at: str | None


class TokensOut(TypedDict):
    """A list of tokens."""

    tokens: list[TokenOut]


class UndoOut(TypedDict):
    """The outcome of an undo, or what it would be in a dry run."""

    name: str
    version: int
    epoch: str
    event: EventOut
    restored: int
    restored_version: int
    groups: list[RestoredOut]
    device_names: dict[str, str]
    displaced: int
    moved: int
    still_invalid: int
    dry_run: bool


class Warming(TypedDict):
    """The hits and misses of jobs that warm the cache."""

    hits: int
    misses: int


class WriteResult(TypedDict):
    """The outcome for one entry, with its key's winning result. An `outdated` entry's key may have none."""

    result: NotRequired[str]
    result_base64: NotRequired[str]
    digest: str
    status: Literal["stored", "exists", "conflict", "replaced", "outdated"]


class ArtifactKeyIn(TypedDict):
    """The key of an artifact."""

    kind: str
    key: str


class BumpIn(TypedDict):
    """The options of a bump."""

    reason: NotRequired[str | None]
    to: NotRequired[int | None]
    if_version: NotRequired[int | None]


class DependencyIn(TypedDict):
    """A tuning result that is built into an artifact."""

    digest: str
    config: str


class DismissIn(TypedDict):
    """The conflicting results to delete."""

    reason: NotRequired[str | None]
    digest: str
    id: NotRequired[str | None]


class EntryIn(TypedDict):
    """
    A key, or the digest of an `xla` key, with either `result` or `result_base64`.

    The fields from `writer` on are those of a full JSON Lines export.
    """

    device: NotRequired[str | None]
    hlo: NotRequired[str | None]
    version: NotRequired[int | str | None]
    kind: NotRequired[str]
    digest: NotRequired[str | None]
    result: NotRequired[str | None]
    result_base64: NotRequired[str | None]
    tuning_seconds: NotRequired[float | None]
    writer: NotRequired[str | None]
    created_at: NotRequired[str | None]
    labels: NotRequired[dict[str, str] | None]
    toolchains: NotRequired[list[str] | None]
    conflicts: NotRequired[list[dict[str, Any]] | None]
    links: NotRequired[list[dict[str, str]] | None]
    classic_hlo: NotRequired[str | None]
    namespace_version: NotRequired[int | None]
    pulled_in: NotRequired[str | None]


class ExplainedKey(TypedDict):
    """A key, as in a lookup. An `xla-fingerprint` key with no `version` matches any variant."""

    device: NotRequired[str | None]
    hlo: NotRequired[str | None]
    version: NotRequired[int | str | None]
    kind: NotRequired[str]
    digest: NotRequired[str | None]
    classic_hlo: NotRequired[str | None]


class FindArtifactsIn(TypedDict):
    """The keys to look up."""

    keys: list[ArtifactKeyIn]
    snapshot: NotRequired[str | None]


class InvalidateIn(TypedDict):
    """The entries to invalidate. At least one filter is required, and an entry must match them all."""

    op_name: NotRequired[str | None]
    origin: NotRequired[str | None]
    model: NotRequired[str | None]
    reason: NotRequired[str | None]
    digests: NotRequired[list[str] | None]
    device: NotRequired[str | None]
    version: NotRequired[int | str | None]
    kind: NotRequired[str | None]
    writer: NotRequired[str | None]
    labels: NotRequired[dict[str, str]]
    since: NotRequired[str | None]
    until: NotRequired[str | None]
    include_digest_only: NotRequired[bool]
    dry_run: NotRequired[bool]
    record_if_empty: NotRequired[bool]


class JobKernelIn(TypedDict):
    """A key that the job has looked up. Sending it again replaces what was sent before."""

    digest: str
    kernel_id: str
    name: str
    kind: str
    device: NotRequired[str | None]
    version: NotRequired[int | str | None]
    outcome: Literal["hit", "tuned", "missed"]
    config: NotRequired[str | None]
    tuning_seconds: NotRequired[float | None]
    upload: NotRequired[
        Literal[
            "stored",
            "exists",
            "conflict",
            "outdated",
            "waiting",
            "read_only",
            "frozen",
            "refused",
            "withheld",
        ]
        | None
    ]
    hlo: NotRequired[str | None]
    classic_hlo: NotRequired[str | None]
    age_seconds: NotRequired[float]
    in_outage: NotRequired[bool]


class JobReportIn(TypedDict):
    """One rank's report on a job."""

    rank_id: str
    group: NotRequired[str | None]
    number: int
    age_seconds: NotRequired[float]
    ended: NotRequired[bool]
    exit_status: NotRequired[int | None]
    description: NotRequired[JobDescription]
    counts: NotRequired[JobCounts]
    kernels: NotRequired[list[JobKernelIn]]


class KernelIn(TypedDict):
    """A kernel and its names, in the form that `POST /v1/keys` returns."""

    hlo: str
    fingerprint: NotRequired[str | None]
    op_names: NotRequired[list[str]]
    origins: NotRequired[list[str]]


class KeyIn(TypedDict):
    """A key, given either as `device` and `hlo`, which are compared byte for byte, or as a `digest`."""

    device: NotRequired[str | None]
    hlo: NotRequired[str | None]
    version: NotRequired[int | str | None]
    kind: NotRequired[str]
    digest: NotRequired[str | None]


class KeysIn(TypedDict):
    """An HLO module, and the device and version to compute its keys for."""

    module: str
    device: NotRequired[str | None]
    device_spec: NotRequired[str | None]
    version: NotRequired[int | None]


class LinksIn(TypedDict):
    """A model and the kernels to link to it."""

    model: str
    kernels: list[KernelIn]


class LookupIn(TypedDict):
    """The keys to look up, and how to claim and count them."""

    keys: list[KeyIn]
    claim_seconds: NotRequired[float | None]
    claim_id: NotRequired[str | None]
    since_epoch: NotRequired[str | None]
    labels: NotRequired[dict[str, str]]
    warm: NotRequired[bool]
    counted: NotRequired[bool]


class Problem(TypedDict):
    """An error, as an RFC 9457 problem document."""

    type: NotRequired[str]
    title: str
    status: int
    detail: str


class PromoteIn(TypedDict):
    """The conflicting result that should become an entry's winner."""

    reason: NotRequired[str | None]
    digest: str
    id: str


class ReleaseIn(TypedDict):
    """The claims to release."""

    claim_id: str
    digests: list[str]


class RevokeIn(TypedDict):
    """The options of a revocation."""

    reason: NotRequired[str | None]


class SnapshotIn(TypedDict):
    """The snapshot to pin."""

    name: str


class TokenIn(TypedDict):
    """The token to create."""

    reason: NotRequired[str | None]
    name: str
    role: NotRequired[Literal["read", "write", "publish", "admin"]]
    namespace: NotRequired[str]
    expires_at: NotRequired[str | None]


class UndoIn(TypedDict):
    """The change to undo."""

    reason: NotRequired[str | None]
    audit_id: NotRequired[int | None]
    dry_run: NotRequired[bool]


class WriteIn(TypedDict):
    """The entries to store, and the options of the write."""

    if_epoch: NotRequired[str | None]
    since_epoch: NotRequired[str | None]
    replace: NotRequired[bool]
    reason: NotRequired[str | None]
    toolchain: NotRequired[str | None]
    entries: list[EntryIn]
    labels: NotRequired[dict[str, str]]


class AuditOut(TypedDict):
    """One page of the audit log."""

    events: list[EventOut]
    next_cursor: str | None


class ChangeOut(TypedDict):
    """An entry that was written after the cursor, or that may have become the best variant of its file."""

    result: NotRequired[str]
    result_base64: NotRequired[str]
    tuning_seconds: NotRequired[float | None]
    digest: str
    kind: str
    sequence: int
    preferred: bool
    file: DirectoryFile | None


class ChangesOut(TypedDict):
    """One page of changes."""

    namespace_exists: bool
    version: int
    epoch: str | None
    epoch_age_seconds: float | None
    reset: bool
    cursor: str | None
    more: bool
    toolchain_known: bool
    other_kinds: NotRequired[int | None]
    results: list[ChangeOut | RemovalOut]


class Conflict(TypedDict):
    """An entry and the results that conflict with it."""

    entry: EntryOut
    rivals: list[RivalOut]


class ConflictsOut(TypedDict):
    """One page of conflicts."""

    namespace_exists: bool
    version: int
    epoch: str | None
    device_names: dict[str, str]
    classic_hlos: dict[str, str]
    next_cursor: str | None
    conflicts: list[Conflict]


class EntriesOut(TypedDict):
    """One page of entries."""

    namespace_exists: bool
    version: int
    epoch: str | None
    device_names: dict[str, str]
    classic_hlos: dict[str, str]
    next_cursor: str | None
    entries: list[EntryOut]


class FamiliesOut(TypedDict):
    """The largest families of a namespace."""

    namespace_exists: bool
    version: int
    epoch: str | None
    unindexed: int
    families: list[FamilyOut]


class GroupOut(TypedDict):
    """The counts for one group."""

    hits: int
    misses: int
    hit_rate: float | None
    writes: int
    conflicts: int
    tiers: dict[Literal["memory", "redis", "database", "local"], int]
    reasons: dict[
        Literal["new_hlo", "other_device", "other_toolchain", "other_version", "invalidated", "unknown"], int
    ]
    saved_seconds: float
    untimed_hits: int
    artifacts_reused: int
    artifacts_shared: int
    compile_saved_seconds: float
    unrated_misses: int
    warming: Warming
    group: dict[str, int | str | None]
    series: list[Point]


class JobKernelOut(TypedDict):
    """A key that a job looked up."""

    digest: str
    name: str
    kind: str
    device: str | None
    version: str | None
    outcome: Literal["hit", "tuned", "missed"]
    config: str | None
    tuning_seconds: float | None
    upload: (
        Literal[
            "stored",
            "exists",
            "conflict",
            "outdated",
            "waiting",
            "read_only",
            "frozen",
            "refused",
            "withheld",
        ]
        | None
    )
    hlo: str | None
    classic_hlo: str | None
    reason: (
        Literal["new_hlo", "other_device", "other_toolchain", "other_version", "invalidated", "unknown"]
        | None
    )
    nearest: NearestEntry | None


class JobRecordOut(TypedDict):
    """A job, with its ranks and kernels."""

    id: str
    status: Literal["running", "succeeded", "failed", "lost", "ended"]
    exit_status: int | None
    started_at: str
    updated_at: str
    description: JobDescription
    counts: JobCounts
    reporter: str
    rank_count: int
    ranks: list[RankOut]
    kernels: list[JobKernelOut]
    ranks_merged: int
    device_names: dict[str, str]


class KernelPair(TypedDict):
    """One kernel, as each of two jobs had it."""

    first: JobKernelOut
    second: JobKernelOut


class LookupOut(TypedDict):
    """The outcome of a lookup."""

    namespace_exists: bool
    version: int
    epoch: str | None
    claim_id: NotRequired[str | None]
    results: list[LookupResult]


class MissOut(TypedDict):
    """A key that missed, with how often and why."""

    digest: str
    kind: str | None
    device: str | None
    hlo: str | None
    version: int | str | None
    reason: Literal["new_hlo", "other_device", "other_toolchain", "other_version", "invalidated", "unknown"]
    nearest: Nearest | None
    count: int
    tuning_seconds: float | None
    classic_hlo: str | None
    first_missed_at: str
    last_missed_at: str


class MissesOut(TypedDict):
    """One page of misses."""

    namespace_exists: bool
    misses: list[MissOut]
    device_names: dict[str, str]
    next_cursor: str | None


class NeighbourOut(TypedDict):
    """A stored entry that is similar to the requested key."""

    digest: str
    device: str
    hlo: str
    version: int | str
    difference: str
    untested: ResultOut


class StatisticsOut(TypedDict):
    """The counts for a window, in total, over time and by group."""

    hits: int
    misses: int
    hit_rate: float | None
    writes: int
    conflicts: int
    tiers: dict[Literal["memory", "redis", "database", "local"], int]
    reasons: dict[
        Literal["new_hlo", "other_device", "other_toolchain", "other_version", "invalidated", "unknown"], int
    ]
    saved_seconds: float
    untimed_hits: int
    artifacts_reused: int
    artifacts_shared: int
    compile_saved_seconds: float
    unrated_misses: int
    warming: Warming
    namespace_exists: bool
    pulled: int
    refused: int
    since: str
    until: str
    step: int
    series: list[Point]
    groups: list[GroupOut]
    more_groups: bool
    device_names: dict[str, str]
    invalidations: list[InvalidationOut]


class WriteOut(TypedDict):
    """The outcome of a write."""

    version: int
    epoch: str
    counts: dict[Literal["stored", "exists", "conflict", "replaced", "outdated"], int]
    stamped: int
    results: list[WriteResult]


class ArtifactIn(TypedDict):
    """An artifact that a job has built."""

    kind: str
    key: str
    variant: NotRequired[str]
    name: str
    device: str
    sha256: str
    size: int
    build_seconds: float
    dependencies: NotRequired[list[DependencyIn]]
    labels: NotRequired[dict[str, str]]
    since_epoch: str
    replaces: NotRequired[str | None]


class ExplainIn(TypedDict):
    """The keys to explain."""

    keys: list[ExplainedKey]
    toolchain: NotRequired[str | None]


class ComparisonOut(TypedDict):
    """How two jobs differ."""

    setup: list[SetupDifferenceOut]
    different_configs: list[KernelPair]
    different_outcomes: list[KernelPair]
    only_in_first: list[JobKernelOut]
    only_in_second: list[JobKernelOut]
    same: int


class ExplanationOut(TypedDict):
    """Whether a key would hit, and if not, why."""

    digest: str | None
    status: Literal["hit", "miss"]
    reason: (
        Literal["new_hlo", "other_device", "other_toolchain", "other_version", "invalidated", "unknown"]
        | None
    )
    summary: str | None
    neighbours: list[NeighbourOut]
    family: FamilyOut | None


class ExplainOut(TypedDict):
    """One explanation for each key, in order."""

    namespace_exists: bool
    version: int
    epoch: str | None
    unindexed: int
    results: list[ExplanationOut]
    device_names: dict[str, str]
