"""Sums up a job for its last lines and for its record, so that the two agree."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass

from tunecache.agent.parts import Parts
from tunecache.agent.report import usage
from tunecache.agent.report.usage import Use
from tunecache.core.jobs import UploadOutcome

# Of the reasons why results were not shared, a summary gives the first that applies.
_REASONS: tuple[UploadOutcome, ...] = ("frozen", "waiting", "outdated", "read_only")


@dataclass(frozen=True, slots=True)
class Outcome:
    """What a job has done."""

    status: int  # The run exits with this. A negative one is the signal that ended the command.
    program: str
    counts: Mapping[str, float]
    why_not_shared: UploadOutcome | None
    unshared_seconds: Mapping[str, float]
    forbidden_kernels: Sequence[str]  # These missed under --frozen or --locked.
    frozen_option: str
    job_url: str | None
    failure: str | None  # This is the first failure of the cache.


def exit_status(status: int) -> int:
    """Return a status as a shell shows it."""
    return status if status >= 0 else 128 - status


def counts(parts: Parts, uses: Collection[Use]) -> dict[str, float]:
    totals = usage.counts(uses, parts.uploader.outcomes)
    totals["misses"] += parts.usage.unnamed_misses
    return totals | {
        "unshared_seconds": round(sum(list(parts.usage.unshared_seconds.values())), 3),
        **parts.artifact_usage.counts(),
        **asdict(parts.xla_activity.compile_times),
    }


def why_not_shared(parts: Parts) -> UploadOutcome | None:
    outcomes = set(parts.uploader.outcomes.values())
    return next((reason for reason in _REASONS if reason in outcomes), None)
