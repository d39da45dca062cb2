"""Reads what a CI system or a scheduler says about the job that it has started, and the machine's driver."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tunecache.core.validation import MAX_LABELS, shortened

# Each row has a variable that identifies a system, the system's name, and the variable for each label.
_SYSTEMS = (
    (
        "GITHUB_ACTIONS",
        "github-actions",
        {"project": "GITHUB_REPOSITORY", "job": "GITHUB_RUN_ID", "commit": "GITHUB_SHA"},
    ),
    ("GITLAB_CI", "gitlab", {"project": "CI_PROJECT_PATH", "job": "CI_JOB_ID", "commit": "CI_COMMIT_SHA"}),
    (
        "BUILDKITE",
        "buildkite",
        {"project": "BUILDKITE_PIPELINE_SLUG", "job": "BUILDKITE_JOB_ID", "commit": "BUILDKITE_COMMIT"},
    ),
    ("SLURM_JOB_ID", "slurm", {"project": "SLURM_JOB_NAME", "job": "SLURM_JOB_ID"}),
)
_PROCESS_COUNTS = ("SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "WORLD_SIZE", "JAX_NUM_PROCESSES")
# These tell the jobs of one GitHub workflow apart, and a job from its retries.
_ATTEMPT_VARIABLES = ("GITHUB_JOB", "GITHUB_RUN_ATTEMPT", "SLURM_RESTART_COUNT")
_DRIVER_FILES = ("/sys/module/nvidia/version", "/sys/module/amdgpu/version")


def labels(user_labels: Mapping[str, str], environment: Mapping[str, str], host: str) -> dict[str, str]:
    """Return the user's labels, and as many detected labels as the limit allows."""
    detected = {"host": host}
    for marker_variable, system, variables in _SYSTEMS:
        if environment.get(marker_variable):
            detected |= {"ci": system} | {
                label: environment.get(name, "") for label, name in variables.items()
            }
            break
    return with_labels(user_labels, detected)


def with_labels(user_labels: Mapping[str, str], detected: Mapping[str, str]) -> dict[str, str]:
    """Add the detected labels that fit the limits, and that the user has not set."""
    merged = dict(user_labels)
    for name, value in detected.items():
        if value and len(merged) < MAX_LABELS:
            merged.setdefault(name, shortened(value))
    return merged


def is_multi_process(environment: Mapping[str, str]) -> bool:
    counts = [count for name in _PROCESS_COUNTS if (count := environment.get(name, "").strip()).isdecimal()]
    if counts:
        return any(int(count) > 1 for count in counts)
    return bool(environment.get("JAX_COORDINATOR_ADDRESS"))


def job_group(
    job_labels: Mapping[str, str], environment: Mapping[str, str], *, has_ranks: bool
) -> str | None:
    """Return an id that the ranks of one job share, or None if the process is a job by itself.

    A `job` label that the user has set may be the same every night, so it counts only if there are ranks.
    """
    system = next((row for row in _SYSTEMS if environment.get(row[0])), None)
    scheduled_id = environment.get(system[2]["job"]) if system else None
    if not (scheduled_id or (has_ranks and "job" in job_labels)):
        return None
    parts = [
        scheduled_id,
        *map(job_labels.get, ("ci", "project", "job")),
        *map(environment.get, _ATTEMPT_VARIABLES),
    ]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def driver_version() -> str | None:
    for path in _DRIVER_FILES:
        with suppress(OSError):
            return shortened(Path(path).read_text(encoding="ascii", errors="replace").strip())
    return None
