"""The route that pins a snapshot."""

from datetime import datetime

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from tunecache.api import problems, request_body
from tunecache.api.auth import Reader
from tunecache.api.dependencies import LimitsDep, NamespaceName, ReplicaDep
from tunecache.api.schemas import Body

router = APIRouter(tags=["jobs"], responses=problems.documented(410, 413))


class SnapshotIn(Body):
    """The snapshot to pin."""

    name: str = Field(description="A name that all ranks of one job share, such as the job's id.")


class SnapshotOut(BaseModel):
    """A pinned snapshot."""

    name: str
    epoch: str | None = Field(
        description="The snapshot's epoch. It is null if the namespace did not exist, in which case the "
        "snapshot is empty."
    )
    expires_at: datetime


@router.post("/snapshots", openapi_extra=request_body.documented(SnapshotIn))
async def pin_snapshot(
    request: Request, namespace_name: NamespaceName, caller: Reader, replica: ReplicaDep, limits: LimitsDep
) -> SnapshotOut:
    """Pin the current entries under a name, for use with `/export` and `/changes`.

    If the name is already pinned, the existing snapshot is returned.
    """
    body = await request_body.read_model(request, limits, SnapshotIn)
    pinned = await replica.snapshots.pin(namespace_name, body.name, caller)
    return SnapshotOut(name=pinned.name, epoch=pinned.epoch, expires_at=pinned.expires_at)
