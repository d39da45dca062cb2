"""Routes that look entries up."""

import secrets
from datetime import datetime
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field

from tunecache.api import bodies, problems, results
from tunecache.api.context import NamespaceName, TheCache, TheLimits
from tunecache.api.schemas import AsOf, Body, KeyIn, ResultOut, as_of
from tunecache.core.entries import Entry, Provenance, Result, result_fields
from tunecache.core.errors import check_each
from tunecache.core.keys import Key, check_digest
from tunecache.core.names import check_name
from tunecache.service import claims

router = APIRouter(tags=["entries"])


class LookupIn(Body):
    keys: list[KeyIn]
    claim_seconds: float | None = Field(
        None,
        gt=0,
        le=3600,
        description="Claim the missing keys for this long, so that others wait for your results.",
    )
    claim_id: str | None = Field(
        None, description="Names your claims, to renew or release them. By default, a new one."
    )


class LookupResult(ResultOut):
    digest: str
    status: Literal["hit", "miss", "claimed", "pending"] = Field(
        description="With `claim_seconds`, a missing key is `claimed` by you, or `pending` with another."
    )


class LookupOut(AsOf):
    claim_id: str | None = Field(None, description="Given with `claim_seconds`.")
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
        **result_fields(result.value),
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

    def with_keys(body: LookupIn) -> tuple[LookupIn, list[Key | str]]:
        limits.check_count(len(body.keys))
        return body, check_each("keys", body.keys, lambda key: key.checked(limits))

    body, keys = await bodies.read_json(request, limits, LookupIn, with_keys)
    claimed, claim = None, {}
    if body.claim_seconds is None:
        found = await cache.reads.lookup(name, keys)
    else:
        claim["claim_id"] = holder = check_name("claim_id", body.claim_id or secrets.token_hex(16))
        found, claimed = await claims.lookup(cache, name, keys, holder, body.claim_seconds)

    def render(digest: str) -> dict[str, str]:
        if (hit := found.hits.get(digest)) is not None:
            return {"digest": digest, "status": "hit", **result_fields(hit)}
        return {
            "digest": digest,
            "status": "miss" if claimed is None else "claimed" if digest in claimed else "pending",
        }

    return results.respond({**as_of(found.namespace), **claim}, found.digests, render)


@router.get("/entries/{digest}", response_model_exclude_unset=True, responses=problems.documented(404))
async def get_entry(name: NamespaceName, digest: str, cache: TheCache) -> EntryOut:
    """One entry, with its key and who wrote it."""
    return EntryOut(**entry_fields(await cache.reads.entry(name, check_digest(digest))))
