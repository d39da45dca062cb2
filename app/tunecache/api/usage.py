"""The route that takes a job's usage report."""

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from tunecache.api import bodies, problems
from tunecache.api.access import Caller
from tunecache.api.context import NamespaceName, TheCache, TheLimits
from tunecache.api.schemas import Body, Version
from tunecache.core.errors import check_each
from tunecache.core.keys import MAX_DEVICE_BYTES, XLA
from tunecache.core.names import check_labels, check_name, check_text
from tunecache.formats import kinds
from tunecache.service import usage

router = APIRouter(tags=["jobs"], responses=problems.documented(413))


class UsageCount(Body):
    kind: str = XLA
    device: str | None = Field(None, description="Null, like `version`, for entries known by digest alone.")
    version: Version | None = None
    hits: int = Field(0, ge=0, lt=2**31, description="Entries from the cache that the job used.")
    misses: int = Field(0, ge=0, lt=2**31, description="Entries that the job tuned.")

    def checked(self) -> dict[str, object]:
        kinds.named(self.kind)
        check_text("device", self.device or "", MAX_DEVICE_BYTES)
        check_text("version", str(self.version))
        return self.model_dump()


class UsageIn(Body):
    id: str = Field(description="Unique to the job, so that a report that is sent again counts once.")
    warm: bool = Field(False, description="The job is there to warm the cache, so its misses are expected.")
    hits_known: bool = Field(True, description="False if the job could not tell what it used.")
    counts: list[UsageCount] = Field(max_length=1000)
    labels: dict[str, str] = Field({}, description="Say which job this was.")


class UsageOut(BaseModel):
    id: str


@router.post("/usage", openapi_extra=bodies.documented(UsageIn))
async def report_usage(
    request: Request, name: NamespaceName, caller: Caller, cache: TheCache, limits: TheLimits
) -> UsageOut:
    """Record how many entries a job reused and tuned."""
    body = await bodies.read_model(request, limits, UsageIn)
    counts = check_each("counts", body.counts, UsageCount.checked)
    report = usage.Report(
        check_name("id", body.id), body.warm, body.hits_known, counts, caller, check_labels(body.labels)
    )
    await usage.record(cache.database, name, report)
    return UsageOut(id=body.id)
