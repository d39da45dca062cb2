"""The JSON that the server responds with.

These are TypedDicts, so a response stays the plain dictionary that `--json` prints, and pydantic is never
loaded. The client rejects a response that lacks a required field of its top-level type. A field that the
server gained after its first release must therefore be `NotRequired`.
"""

from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict, final

from tunecache.core.entries import Status

if TYPE_CHECKING:
    from tunecache.core.statistics import Reason


class ReadinessJson(TypedDict):
    """The state of a server that can take requests."""

    status: str
    redis: str


class ServerLimits(TypedDict):
    """The server's limits on a request, and the role of the caller's token."""

    max_body_bytes: int
    max_keys: int
    max_item_bytes: int
    max_nesting: int
    role: NotRequired[str]


class NamespaceJson(TypedDict):
    """A namespace's current version and epoch."""

    name: str
    version: int
    epoch: str


class NamespaceState(TypedDict):
    """The state of the namespace at the time of a read."""

    namespace_exists: bool
    version: int
    epoch: str | None


class PageJson(TypedDict):
    """One page of a list. The cursor is None on the last page."""

    next_cursor: str | None


class NamespacePage(PageJson):
    """One page of a namespace's keys, with a readable name for each device fingerprint."""

    namespace_exists: bool
    device_names: dict[str, str]
    classic_hlos: NotRequired[dict[str, str]]


class ResultFields(TypedDict, total=False):
    """A result, either as text or as binary data in base64."""

    result: str
    result_base64: str
    tuning_seconds: float


class StoredResult(ResultFields):
    """A result, with who wrote it and when."""

    writer: str
    labels: dict[str, str]
    created_at: str


class EntryJson(StoredResult):
    """A stored entry. The parts of its key are None if it is known by digest alone."""

    digest: str
    kind: str
    device: str | None
    hlo: str | None
    version: int | str | None


class EntriesPage(NamespacePage):
    """One page of entries."""

    entries: list[EntryJson]


class LookupResultJson(ResultFields):
    """The outcome of looking up one key."""

    digest: str
    status: Literal["hit", "miss", "claimed", "pending"]


class LookupResponse(NamespaceState):
    """The outcome of a lookup, with one result for each key, in order."""

    results: list[LookupResultJson]


class WriteResultJson(ResultFields):
    """The outcome of writing one entry. The result is the key's winner."""

    digest: str
    status: Status


class WriteResponse(TypedDict):
    """The outcome of a write, with one result for each entry, in order."""

    version: int
    epoch: str
    counts: dict[Status, int]
    stamped: int
    results: list[WriteResultJson]


class ReleasedClaims(TypedDict):
    """The number of claims that were released."""

    released: int


class ConflictingResultJson(StoredResult):
    """A config that differs from its key's winner."""

    id: str


class ConflictJson(TypedDict):
    """An entry, and the other configs that were written for its key."""

    entry: EntryJson
    rivals: list[ConflictingResultJson]


class ConflictsPage(NamespacePage):
    """One page of conflicts."""

    conflicts: list[ConflictJson]


class DismissedConflicts(TypedDict):
    """The number of conflicting results that were deleted."""

    dismissed: int


class InvalidationJson(NamespaceJson):
    """The outcome of an invalidation, or of its dry run."""

    invalidated: int
    digest_only_kept: int
    conflicts: NotRequired[int]


class DirectoryFileJson(TypedDict):
    """An entry as a file of XLA's cache directory."""

    path: str
    content_base64: str


@final
class ChangeJson(ResultFields):
    """An entry that was written after the caller's cursor."""

    digest: str
    sequence: int
    preferred: bool
    file: DirectoryFileJson | None


@final
class RemovalJson(TypedDict):
    """An entry that was invalidated or replaced after the caller's cursor."""

    removed: Literal[True]
    digest: str
    path: str | None


class ChangesPage(NamespaceState):
    """One page of changes. If `reset` is true, the caller must first discard its copy."""

    epoch_age_seconds: float | None
    reset: bool
    cursor: str | None
    more: bool
    toolchain_known: bool
    other_kinds: NotRequired[int]
    results: list[ChangeJson | RemovalJson]


class SnapshotJson(TypedDict):
    """A pinned snapshot."""

    name: str
    epoch: str | None
    expires_at: str


class NeighbourJson(TypedDict):
    """A stored entry that resembles a key that missed."""

    digest: str
    device: str
    hlo: str
    version: int | str
    difference: str
    untested: ResultFields


class FamilyJson(TypedDict):
    """A group of stored keys that differ only in the size of one dimension."""

    kernel: str
    dimension: str
    sizes: list[int]


class ExplanationJson(TypedDict):
    """Whether a key would hit, and why it would not."""

    digest: str | None
    status: Literal["hit", "miss"]
    reason: str | None
    summary: str | None
    neighbours: list[NeighbourJson]
    family: FamilyJson | None


class ExplainResponse(NamespaceState):
    """One explanation for each key, in order."""

    unindexed: int
    results: list[ExplanationJson]
    device_names: dict[str, str]


class Families(NamespaceState):
    """The namespace's largest families of keys."""

    unindexed: int
    families: list[FamilyJson]


class AddedLinks(TypedDict):
    """The number of links that a request stored."""

    links: int


class LinkJson(TypedDict):
    """A name that a model has for a kernel."""

    model: str
    role: Literal["op_name", "origin"]
    name: str
    position: str


class EntryLinksJson(TypedDict):
    """An entry's links, and the HLO text that its fingerprint stands for."""

    links: list[LinkJson]
    classic_hlo: str | None


class KeySummary(TypedDict):
    """A key's digest, device and version."""

    digest: str
    device: str | None
    version: int | str | None
    valid: NotRequired[bool]


class MissJson(KeySummary):
    """A key that has missed, and has not been written since."""

    kind: str | None
    hlo: str | None
    reason: "Reason"
    nearest: KeySummary | None
    count: int
    tuning_seconds: NotRequired[float | None]
    classic_hlo: NotRequired[str | None]


class MissesPage(NamespacePage):
    """One page of misses."""

    misses: list[MissJson]


class CountsJson(TypedDict):
    """Lookups and writes over a period."""

    hits: int
    misses: int
    hit_rate: float | None
    writes: int
    conflicts: int
    saved_seconds: NotRequired[float]
    untimed_hits: NotRequired[int]


class TimeStep(CountsJson):
    """The counts of one step of a time series."""

    start: str


class GroupCounts(CountsJson):
    """The counts of one device, version, kind or label value."""

    group: dict[str, int | str | None]


class Statistics(CountsJson):
    """A namespace's traffic over a period."""

    namespace_exists: bool
    since: str
    until: str
    tiers: dict[str, int]
    reasons: "dict[Reason, int]"
    unrated_misses: int
    warming: dict[str, int]
    pulled: int
    refused: int
    series: list[TimeStep]
    groups: list[GroupCounts]
    more_groups: bool
    device_names: dict[str, str]


class UsageReceipt(TypedDict):
    """The id of a usage report that the server has accepted."""

    id: str


class JobReceipt(TypedDict):
    """The job that a report was recorded under."""

    id: str
    report_within_seconds: float


class JobDescriptionJson(TypedDict):
    """What ran, and where."""

    program: str
    labels: dict[str, str]
    devices: list[str]
    toolchain: str | None
    driver: str | None
    options: list[str]


class JobRankJson(TypedDict):
    """One `run` or `enable()` of a job."""

    id: str
    status: str
    exit_status: int | None
    started_at: str
    updated_at: str
    description: JobDescriptionJson
    counts: dict[str, float]


class JobJson(JobRankJson):
    """A job, with the sums of its ranks' counts."""

    rank_count: int


class JobsPage(PageJson):
    """One page of jobs, newest first."""

    jobs: list[JobJson]


class JobKernelJson(TypedDict):
    """A key that a job looked up."""

    digest: str
    name: str
    kind: str
    device: str | None
    version: str | None
    outcome: str
    config: str | None
    upload: str | None
    reason: "Reason | None"
    nearest: KeySummary | None


class JobRecordJson(JobJson):
    """A job with its kernels."""

    ranks: list[JobRankJson]
    kernels: list[JobKernelJson]
    device_names: dict[str, str]


class JobComparison(TypedDict):
    """How two jobs differ. Each pair has the fields `first` and `second`."""

    setup: list[dict[str, str]]
    different_configs: list[dict[str, JobKernelJson]]
    different_outcomes: list[dict[str, JobKernelJson]]
    only_in_first: list[JobKernelJson]
    only_in_second: list[JobKernelJson]
    same: int


class AuditEventJson(TypedDict):
    """One administrative action."""

    id: NotRequired[int]
    created_at: str
    namespace: str
    action: str
    actor: str
    reason: str | None
    details: dict[str, Any]


class AuditPageJson(PageJson):
    """One page of the audit log, newest first."""

    events: list[AuditEventJson]


class RestoredGroupJson(TypedDict):
    """The number of entries of one kind, device and version that an undo brings back."""

    kind: str
    device: str | None
    version: int | str | None
    entries: int


class UndoJson(NamespaceJson):
    """The outcome of an undo, or of its dry run."""

    event: AuditEventJson
    restored: int
    restored_version: int
    groups: list[RestoredGroupJson]
    device_names: dict[str, str]
    displaced: int
    moved: int
    still_invalid: int
    dry_run: bool


class TokenJson(TypedDict):
    """An access token, without its secret."""

    name: str
    role: str
    namespace: str
    state: str
    created_by: str
    created_at: str
    expires_at: str | None
    last_used_at: NotRequired[str | None]


class NewToken(TokenJson):
    """A token that has just been created, with its secret."""

    token: str


class TokenList(TypedDict):
    """The tokens that the caller administers."""

    tokens: list[TokenJson]
