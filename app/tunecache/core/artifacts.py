"""Defines artifacts, which are compiled code. The agent, the client and the server share these names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tunecache.core.limits import MIB

MAX_ARTIFACT_BYTES = 2048 * MIB
MAX_KEYS_PER_LOOKUP = 1000
MAX_VARIANTS = 16  # A key keeps this many artifacts. One more replaces the least recently used.
MAX_DEPENDENCIES = 20_000
PREFETCH_LIST = "prefetch-list"  # An artifact of this kind lists the keys that a program has asked for.

# An artifact is `outdated` if an invalidation since its job began matches it, and has `other_choices` if one
# of its dependencies is not the winner. It is `too_large` if it cannot fit in the namespace.
UploadStatus = Literal["stored", "exists", "outdated", "other_choices", "too_large"]


class ArtifactKey(NamedTuple):
    """What a reader asks for."""

    kind: str  # This is a name such as `jax-executable`. The server treats all kinds alike.
    key: str  # This is a SHA-256, in hex, of everything that the code depends on.


class Dependency(NamedTuple):
    """A tuning result that is built into an artifact."""

    digest: str  # This identifies the entry.
    config: str  # This is the result's `kinds.registry.config_id`.


@dataclass(frozen=True, slots=True)
class Artifact:
    """A stored artifact, as a lookup describes it."""

    id: str
    variant: str  # This tells apart the artifacts of one key, such as graphs with different guards.
    sha256: str  # This and the size are those of the blob.
    size: int
    build_seconds: float
    dependencies: Sequence[str] = ()  # These are the digests of the entries.


@dataclass(frozen=True, slots=True)
class Found:
    """The answer to a lookup. A key that has no artifact is left out, and the newest variant comes first."""

    epoch: str | None  # This is None while the namespace does not exist.
    code_epoch: str  # This is empty at first, and changes whenever all artifacts are retired.
    is_enabled: bool  # This is false if the server has no tokens, or no place for blobs.
    can_publish: bool
    artifacts: Mapping[ArtifactKey, Sequence[Artifact]]


@dataclass(frozen=True, slots=True)
class Upload:
    """An artifact that a job has built. The first one for a key and variant stays until it is replaced."""

    key: ArtifactKey
    variant: str
    name: str
    device: str
    sha256: str
    size: int
    build_seconds: float
    dependencies: Sequence[Dependency]
    labels: Mapping[str, str]
    since_epoch: str  # The job began in this epoch.
    replaces: str | None = None  # This is the id of an artifact that the job could not use.
