"""Routes that look entries up."""

from datetime import datetime
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field

from tunecache.api import bodies, problems, results
from tunecache.api.context import NamespaceName, TheCache, TheLimits
from tunecache.api.schemas import AsOf, Body, KeyIn, ResultOut, as_of
from tunecache.core.entries import Entry, Provenance, Result
from tunecache.core.keys import Key, check_digest

router = APIRouter(tags=["entries"])


class LookupIn(Body):
    keys: list[KeyIn]


class LookupResult(ResultOut):
    digest: str
    status: Literal["hit", "miss"]


class LookupOut(AsOf):
    results: list[LookupResult] = Field(description="One for each key, in order.")


class WrittenResult(ResultOut):
    writer: str
    labels: dict[str, str]
    created_at: datetime


class EntryOut(WrittenResult):
    digest: str
    kind: str
    device: str | None = Field(description="Null, like `hlo` and `version`, while only the digest is known.")
    hlo: str | None
    version: int | str | None


def written_fields(result: Result, by: Provenance) -> dict[str, Any]:
    return {
        **results.result_fields(result.value),
        "writer": by.writer,
        "labels": by.labels,
        "created_at": by.created_at,
    }


def entry_fields(entry: Entry) -> dict[str, Any]:
    slots = {slot: getattr(entry.key, slot, None) for slot in ("device", "hlo", "version")}
    return {
        "digest": entry.digest,
        "kind": entry.kind,
        **slots,
        **written_fields(entry.result, entry.provenance),
    }


@router.post(
    "/lookup",
    response_model=LookupOut,
    responses=problems.documented(413),
    openapi_extra=bodies.documented(LookupIn),
)
async def lookup(request: Request, name: NamespaceName, cache: TheCache, limits: TheLimits) -> Response:
    """Look up many keys at once. An outage is a 503, never a miss."""

    def keys_of(body: LookupIn) -> list[Key | str]:
        limits.check_count(len(body.keys))
        return results.check_each("keys", body.keys, lambda key: key.checked(limits))

    found = await cache.reads.lookup(name, await bodies.read_json(request, limits, LookupIn, keys_of))

    def render(digest: str) -> dict[str, str]:
        if (hit := found.hits.get(digest)) is None:
            return {"digest": digest, "status": "miss"}
        return {"digest": digest, "status": "hit", **results.result_fields(hit)}

    return results.respond(as_of(found.namespace), found.digests, render)


@router.get("/entries/{digest}", response_model_exclude_unset=True, responses=problems.documented(404))
async def get_entry(name: NamespaceName, digest: str, cache: TheCache) -> EntryOut:
    """One entry, with its key and who wrote it."""
    return EntryOut(**entry_fields(await cache.reads.entry(name, check_digest(digest))))
