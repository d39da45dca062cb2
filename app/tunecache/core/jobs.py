"""Defines what a job's record holds. The agent, the server and the command line share these names."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, get_args

from tunecache.core.statistics import Reason

# A job is `ended` if it finished with no exit status, as one that called `tunecache.enable()` does.
JobStatus = Literal["running", "succeeded", "failed", "lost", "ended"]
# A kernel is `missed` if it was not tuned either, as under --frozen.
KernelOutcome = Literal["hit", "tuned", "missed"]
UploadOutcome = Literal[
    "stored", "exists", "conflict", "outdated", "waiting", "read_only", "frozen", "refused", "withheld"
]

STATUSES: tuple[JobStatus, ...] = get_args(JobStatus)
UPLOAD_EXPLANATIONS: Mapping[str, str] = {
    "stored": "shared",
    "exists": "another job had shared the same config",
    "conflict": "another job had shared a different config",
    "outdated": "not shared, since an invalidation matched it",
    "waiting": "was waiting to be uploaded",
    "read_only": "not shared, since the token may only read",
    "frozen": "not shared, since the job was frozen",
    "refused": "refused by the server or a proxy",
    "withheld": "not shared, since its search was incomplete or unmeasured",
}

# A rank's record keeps this many kernels. Its counts cover all of them.
MAX_MISSED_KERNELS = 1000
MAX_HIT_KERNELS = 4000
MAX_KERNELS_PER_REPORT = 1000
MAX_HLO_BYTES = 32 * 1024
MAX_CONFIG_BYTES = 1000
MAX_DEVICES = 8


class JobKernel(NamedTuple):
    """One key that a job looked up. Records store these as lists, so a new field must go last."""

    digest: str
    kernel_id: str  # This is equal for keys that differ only in their device and version.
    name: str
    kind: str
    device: str | None
    version: str | None
    outcome: KernelOutcome
    config: str | None = None
    tuning_seconds: float | None = None  # This is the time that a hit saved, or that tuning took.
    upload: UploadOutcome | None = None
    # Only a kernel that did not hit has the rest.
    hlo: str | None = None
    classic_hlo: str | None = None
    reason: Reason | None = None
    nearest: Mapping[str, str] | None = None  # This has the `digest`, `device` and `version` of an entry.


def id_in(text: str) -> str:
    """Return the id from a job's link. An id is returned as it is."""
    return text.partition("?")[0].rpartition("/")[2]
