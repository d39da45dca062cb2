"""The route that accepts a job's usage report."""

from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from tunecache.api import problems, request_body
from tunecache.api.auth import Reader
from tunecache.api.dependencies import LimitsDep, NamespaceName, ReplicaDep
from tunecache.api.schemas import Body, KeyIn, Version
from tunecache.core.durations import MAX_TUNING_SECONDS, check_tuning_seconds
from tunecache.core.errors import InvalidInputError, check_each
from tunecache.core.keys import MAX_DEVICE_BYTES, XLA, KeyOrDigest, check_digest, lacks_version
from tunecache.core.limits import MIB
from tunecache.core.validation import check_labels, check_name, check_text
from tunecache.kinds import registry
from tunecache.service.statistics.usage import UsageReport

router = APIRouter(tags=["jobs"], responses=problems.documented(413))

_MAX_BYTES = 8 * MIB  # Any reader may send a report, and it is stored until it is counted.
_MAX_KEYS = 1_000_000


class UsageCount(Body):
    """A job's hits and misses for one kind, device and version."""

    kind: str = XLA
    device: str | None = Field(
        None, description="The device. Like `version`, it is null for entries known only by digest."
    )
    version: Version | None = None
    hits: int = Field(
        0, ge=0, lt=2**31, description="The number of entries from the cache that the job used."
    )
    misses: int = Field(0, ge=0, lt=2**31, description="The number of entries that the job tuned.")
    timed_hits: int = Field(0, ge=0, description="The number of the hits whose entries had `tuning_seconds`.")
    saved_seconds: float = Field(0, ge=0, description="The sum of those `tuning_seconds`.")
    tuned: dict[str, float] = Field(
        {}, max_length=1000, description="The seconds that tuning took, by the digest of a key in `missed`."
    )

    def validated_fields(self) -> dict[str, object]:
        registry.named(self.kind)
        check_text("device", self.device or "", MAX_DEVICE_BYTES)
        check_text("version", str(self.version))
        if self.timed_hits > self.hits or not self.saved_seconds <= self.timed_hits * MAX_TUNING_SECONDS:
            raise InvalidInputError("timed_hits must be among the hits, and account for saved_seconds.")
        tuned = {check_digest(digest): check_tuning_seconds(time) for digest, time in self.tuned.items()}
        return self.model_dump() | {"tuned": tuned}


class UsageIn(Body):
    """A job's report of how it used the cache."""

    id: str = Field(description="An id that is unique to the job, so that a retried report is counted once.")
    warm: bool = Field(
        False, description="Whether the job's purpose is to warm the cache, so that its misses are expected."
    )
    hits_known: bool = Field(
        True, description="Set this to false if the job could not tell which entries it used."
    )
    counts: list[UsageCount] = Field(max_length=1000)
    missed: list[KeyIn] = Field(
        [],
        max_length=1000,
        description="The keys that missed, so that the server can find the reason for each miss.",
    )
    age_seconds: float = Field(
        0,
        ge=0,
        le=30 * 24 * 3600,
        description="How many seconds ago the job began. The report is counted at that time.",
    )
    labels: dict[str, str] = Field({}, description="Labels that identify the job.")


class UsageOut(BaseModel):
    """The id of the report that was recorded."""

    id: str


@router.post("/usage", openapi_extra=request_body.documented(UsageIn))
async def report_usage(
    request: Request, namespace_name: NamespaceName, caller: Reader, replica: ReplicaDep, limits: LimitsDep
) -> UsageOut:
    """Record how many entries a job reused and tuned."""

    def convert(body: UsageIn) -> UsageReport:
        if sum(count.hits + count.misses for count in body.counts) > _MAX_KEYS:
            raise InvalidInputError(f"counts: one report may have at most {_MAX_KEYS:,} hits and misses.")
        now = datetime.now(UTC)
        return UsageReport(
            namespace=namespace_name,
            id=check_name("id", body.id),
            warm=body.warm,
            hits_known=body.hits_known,
            counts=check_each("counts", body.counts, UsageCount.validated_fields),
            missed=check_each("missed", body.missed, lambda key: _missed_key(key.to_key(limits))),
            reporter=caller.name,
            labels=check_labels(body.labels),
            created_at=now,
            began_at=now - timedelta(seconds=body.age_seconds),
        )

    report = await request_body.read_json(
        request, replace(limits, max_body_bytes=min(limits.max_body_bytes, _MAX_BYTES)), UsageIn, convert
    )
    await replica.usage.record(report)
    return UsageOut(id=report.id)


def _missed_key(key: KeyOrDigest) -> dict[str, object] | str:
    if lacks_version(key):
        raise InvalidInputError("a key that a job missed needs its version.")
    return key if isinstance(key, str) else asdict(key)
