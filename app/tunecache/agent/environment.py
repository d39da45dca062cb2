"""Reads what a CI system or a scheduler says about the job that it has started."""

from collections.abc import Mapping

from tunecache.core.validation import MAX_LABELS, MAX_NOTE_BYTES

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
            merged.setdefault(name, value.encode(errors="replace")[:MAX_NOTE_BYTES].decode(errors="ignore"))
    return merged


def is_multi_process(environment: Mapping[str, str]) -> bool:
    counts = [count for name in _PROCESS_COUNTS if (count := environment.get(name, "").strip()).isdecimal()]
    if counts:
        return any(int(count) > 1 for count in counts)
    return bool(environment.get("JAX_COORDINATOR_ADDRESS"))
