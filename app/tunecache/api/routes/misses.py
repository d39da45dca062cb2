"""The route that lists the keys that miss most often."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from tunecache.api.dependencies import FlushedReplicaDep, NamespaceName
from tunecache.api.schemas import KeyFilters, Time, parse_filter
from tunecache.core.keys import parse_version
from tunecache.core.statistics import Reason
from tunecache.service.statistics.misses import MissPage, MissRecord

router = APIRouter(tags=["statistics"])


class MissesQuery(KeyFilters):
    """The filters and position of one page of misses."""

    reason: Reason | None = None
    since: Time | None = Field(None, description="Count only the misses at or after this time.")
    label: str | None = Field(
        None, description="Count only the misses with this label, given as `NAME=VALUE`."
    )
    limit: int = Field(100, ge=1, le=1000)
    cursor: str = Field("0", pattern=r"^[0-9]{1,6}$", description="The `next_cursor` of the previous page.")


class Nearest(BaseModel):
    """The stored entry that is closest to a key that missed."""

    digest: str
    device: str | None
    version: int | str | None
    valid: bool = Field(description="Whether its key still has a valid entry.")


class MissOut(BaseModel):
    """A key that missed, with how often and why."""

    digest: str
    kind: str | None
    device: str | None = Field(
        description="The key's device. Like `hlo` and `version`, it is null if only the digest is known."
    )
    hlo: str | None = Field(
        description="The key's `hlo`. It is also null if it is longer than 65,536 characters."
    )
    version: int | str | None
    reason: Reason = Field(description="The reason for the key's last miss.")
    nearest: Nearest | None = Field(description="The entry that explains the reason. It may no longer exist.")
    count: int
    tuning_seconds: float | None = Field(
        description="The time that jobs spent on tuning the key after these misses, if they measured it."
    )
    classic_hlo: str | None = Field(description="The HLO text behind a fingerprint, if it is known.")
    first_missed_at: datetime
    last_missed_at: datetime


class MissesOut(BaseModel):
    """One page of misses."""

    namespace_exists: bool
    misses: list[MissOut]
    device_names: dict[str, str] = Field(description="Readable names for this page's device fingerprints.")
    next_cursor: str | None = Field(description="The cursor of the next page, or null on the last page.")


@router.get("/misses")
async def list_misses(
    namespace_name: NamespaceName, query: Annotated[MissesQuery, Query()], replica: FlushedReplicaDep
) -> MissesOut:
    """List the keys that missed in the last 7 days and have not been written since.

    Those that cost the most tuning time come first, and then the most frequent.
    """
    entry_filter = await replica.devices.resolve(namespace_name, parse_filter(vars(query)))
    skip = int(query.cursor)
    page = await replica.misses.most_missed(
        namespace_name, entry_filter, query.reason, skip=skip, limit=query.limit
    )
    return MissesOut(
        namespace_exists=page.namespace_exists,
        misses=[_miss_out(miss, page) for miss in page.misses],
        device_names=dict(page.device_names),
        next_cursor=str(skip + query.limit) if page.has_more else None,
    )


def _miss_out(miss: MissRecord, page: MissPage) -> MissOut:
    nearest = None
    if miss.nearest:
        nearest = Nearest(
            digest=miss.nearest["digest"],
            device=miss.nearest["device"] or None,
            version=_version(miss.nearest["version"]),
            valid=miss.nearest["digest"] in page.still_valid,
        )
    return MissOut(
        digest=miss.digest,
        kind=miss.kind,
        device=miss.device,
        hlo=miss.hlo,
        version=_version(miss.version),
        reason=miss.reason,
        nearest=nearest,
        count=miss.times,
        tuning_seconds=miss.tuning_milliseconds / 1000 or None,
        classic_hlo=page.classic_hlos.get(miss.hlo or ""),
        first_missed_at=miss.first_at,
        last_missed_at=miss.last_at,
    )


def _version(text: str | None) -> int | str | None:
    return parse_version(text) if text else None
