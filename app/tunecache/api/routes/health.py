"""The liveness and readiness probes, which need no token."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from tunecache.api import problems
from tunecache.api.dependencies import ReplicaDep

router = APIRouter(tags=["server"])


class Health(BaseModel):
    """The response of the liveness probe."""

    status: Literal["ok"] = "ok"


class Readiness(Health):
    """The response of the readiness probe."""

    redis: Literal["up", "down", "not configured"] = Field(
        description="The state of Redis. The server is ready even if Redis is down."
    )


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz")
async def health() -> Health:
    """Check that the process is running."""
    return Health()


@router.head("/readyz", include_in_schema=False)
@router.get("/readyz", responses=problems.documented(503))
async def readiness(replica: ReplicaDep) -> Readiness:
    """Check that the database takes this replica's writes and reads."""
    return Readiness(redis=await replica.health.check())
