"""Routes that look entries up."""

import secrets
from datetime import datetime
from functools import partial
from operator import attrgetter
from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field
from pydantic_core import to_json

from tunecache.api import problems, request_body, responses
from tunecache.api.auth import Reader
from tunecache.api.dependencies import LimitsDep, NamespaceName, ReplicaDep
from tunecache.api.schemas import AsOf, Body, KeyIn, TimedResultOut, as_of
from tunecache.core.errors import NotFoundError, check_each
from tunecache.core.keys import KeyOrDigest, are_digests, check_digest
from tunecache.core.limits import Limits
from tunecache.core.validation import check_labels, check_name, check_text
from tunecache.core.work import current_work
from tunecache.service.entries.claims import CannotShare, MissingKeys
from tunecache.service.statistics.recorder import TrafficSource

router = APIRouter(tags=["entries"])


class LookupIn(Body):
    """The keys to look up, and how to claim and count them."""

    keys: list[KeyIn] = Field(fail_fast=True)
    claim_seconds: float | None = Field(
        None,
        gt=0,
        le=3600,
        description="Claim the missing keys for this many seconds, so that other callers wait for your "
        "results. It is ignored for a read token.",
    )
    claim_id: str | None = Field(
        None,
        description="The id of your claims, which you need to renew or release them. The default is a "
        "new id.",
    )
    since_epoch: str | None = Field(
        None,
        description="The `since_epoch` that you would write with. A missing key has `cannot_share` if such "
        "a write would be outdated.",
    )
    labels: dict[str, str] = Field(
        {},
        description="The labels to count this lookup under in the statistics, and that you would write with.",
    )
    warm: bool = Field(
        False, description="Leave this lookup out of the hit rate. Set it for a job that warms the cache."
    )
    counted: bool = Field(
        True, description="Set this to false if you report these keys yourself, with `POST /jobs`."
    )


class LookupResult(TimedResultOut):
    """The outcome of looking up one key."""

    digest: str
    status: Literal["hit", "miss", "claimed", "pending"] = Field(
        description="With `claim_seconds`, a missing key is either `claimed` by you, or `pending` "
        "because another caller has claimed it. It is a `miss` if nobody has, and you cannot share it."
    )
    cannot_share: CannotShare | None = Field(
        None,
        description="Why your result for a missing key would be refused. `outdated` needs `since_epoch`, "
        "and `quota` needs `claim_seconds`. You get no claim on such a key.",
    )


class LookupOut(AsOf):
    """The outcome of a lookup."""

    claim_id: str | None = Field(
        None, description="The id of your claims. It is present if `claim_seconds` was given."
    )
    results: list[LookupResult] = Field(description="One result for each key, in order.")


class WrittenResult(TimedResultOut):
    """A result, with who wrote it and when."""

    writer: str
    labels: dict[str, str]
    created_at: datetime


class EntryOut(WrittenResult):
    """A stored entry, with its key, its winning result and who wrote it."""

    digest: str
    kind: str
    device: str | None = Field(
        description="The key's device. Like `hlo` and `version`, it is null while only the digest is known."
    )
    hlo: str | None
    version: int | str | None


_NO_OPTIONS = LookupIn(keys=[])
_PLAIN_MISSES = MissingKeys()


def _fast_parse_digests(limits: Limits, body: bytes) -> tuple[LookupIn, list[KeyOrDigest]] | None:
    """Parse a body that holds only digests, in the client's exact formatting, or else return None.

    This runs no Python code for each key.
    """
    if not (body.startswith(b'{"keys":[{"digest":"') and body.endswith(b'"}]}')):
        return None
    digests: list[KeyOrDigest] = [*body[20:-4].decode(errors="replace").split('"},{"digest":"')]
    if not are_digests(digests):
        return None
    limits.check_count(len(digests))
    return _NO_OPTIONS, digests


def _render_plain_miss(digest: str) -> bytes:
    return b'{"digest":"%b","status":"miss"}' % digest.encode()


def _render_miss(missing: MissingKeys, digest: str) -> bytes:
    fields = {"digest": digest, "status": "miss"}
    if digest in missing.claimed:
        fields["status"] = "claimed"
    elif digest in missing.pending:
        fields["status"] = "pending"
    if digest in missing.cannot_share:
        fields["cannot_share"] = missing.cannot_share[digest]
    return to_json(fields)


@router.post(
    "/lookup",
    response_model=LookupOut,
    responses=problems.documented(413),
    openapi_extra=request_body.documented(LookupIn),
)
async def lookup(
    request: Request, namespace_name: NamespaceName, caller: Reader, replica: ReplicaDep, limits: LimitsDep
) -> Response:
    """Look up many keys at once. An outage is reported as a 503, and never as a miss."""

    def convert(body: LookupIn) -> tuple[LookupIn, list[KeyOrDigest]]:
        limits.check_count(len(body.keys))
        return body, check_each("keys", body.keys, lambda key: key.to_key(limits))

    body, keys = await request_body.read_json(
        request, limits, LookupIn, convert, partial(_fast_parse_digests, limits)
    )
    labels = check_labels(body.labels)
    outcome = await replica.reads.lookup(namespace_name, keys)
    missing = _PLAIN_MISSES
    if body.since_epoch is not None:
        since_epoch = check_text("since_epoch", body.since_epoch)
        outdated = await replica.claims.find_outdated(keys, outcome, since_epoch, caller.name, labels)
        missing = MissingKeys(cannot_share=outdated)
    claim_fields = {}
    # A caller that cannot write gets no claims, because the others would wait for results that never come.
    if body.claim_seconds is not None and caller.has("write"):
        holder = check_name("claim_id", body.claim_id or secrets.token_hex(16))
        claim_fields["claim_id"] = holder
        outcome, missing = await replica.claims.claim(
            namespace_name, keys, outcome, missing.cannot_share, holder=holder, seconds=body.claim_seconds
        )
    if body.counted:
        source = TrafficSource(namespace_name, tuple(labels.items()), caller.name)
        replica.recorder.lookup(source, keys, outcome, warm=body.warm, pending=missing.pending)

    render_miss = _render_plain_miss if missing is _PLAIN_MISSES else partial(_render_miss, missing)
    if list(outcome.hits) == outcome.digests:
        rendered = list(map(attrgetter("json"), outcome.hits.values()))
    else:
        get_hit = outcome.hits.get
        rendered = [
            entry.json if (entry := get_hit(digest)) else render_miss(digest) for digest in outcome.digests
        ]
    return responses.with_rendered_results({**as_of(outcome.namespace), **claim_fields}, rendered)


@router.get("/entries/{digest}", response_model=EntryOut, responses=problems.documented(404))
async def get_entry(namespace_name: NamespaceName, digest: str, replica: ReplicaDep) -> Response:
    """Get one entry, with its key and who wrote it."""
    outcome = await replica.reads.entry(namespace_name, check_digest(digest))
    replica.recorder.lookup(TrafficSource(namespace_name), [digest], outcome)
    if digest not in outcome.hits:
        where = (
            f"namespace {namespace_name}"
            if outcome.namespace
            else f"namespace {namespace_name}, which does not exist"
        )
        raise NotFoundError(f"there is no entry {digest} in {where}.")
    current_work.get().hold(len(outcome.hits[digest].json))
    return Response(outcome.hits[digest].json, media_type="application/json")
