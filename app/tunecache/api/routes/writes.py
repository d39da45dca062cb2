"""Routes that store results."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field
from pydantic_core import to_json

from tunecache.api import problems, request_body, responses
from tunecache.api.auth import Writer
from tunecache.api.dependencies import LimitsDep, NamespaceName, ReplicaDep
from tunecache.api.schemas import Body, IdempotencyKey, Input, KeyIn, ResultOut
from tunecache.core.entries import Outcome, Status, Submission, count_statuses, result_fields
from tunecache.core.errors import InvalidInputError, check_each
from tunecache.core.keys import MAX_VERSION, lacks_version, with_default_version
from tunecache.core.limits import Limits
from tunecache.core.tokens import Token
from tunecache.core.validation import (
    MAX_LABELS,
    check_labels,
    check_reason,
    check_text,
    check_toolchain,
    parse_labels,
)
from tunecache.formats import json_entries, json_metadata, reader
from tunecache.service.entries.writes import Write
from tunecache.service.explain.links import links_in
from tunecache.service.replica import Replica

router = APIRouter(tags=["entries"], responses=problems.documented(409, 413, 507))

_FILE_CONTENT = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_IDEMPOTENCY_KEY = "A random string. A retry of a replacement with the same key returns the first outcome."


class EntryIn(KeyIn):
    """A key, or the digest of an `xla` key, with either `result` or `result_base64`.

    The fields from `writer` on are those of a full JSON Lines export.
    """

    result: str | None = Field(
        None,
        description="The result as protobuf text for XLA's kinds, or as a JSON object in a string for "
        "the others.",
        examples=["gemm { algorithm: 3 }"],
    )
    result_base64: str | None = Field(None, description="The result as binary protobuf, encoded in base64.")
    tuning_seconds: float | None = Field(
        None, description="How long it took to find the result. Each hit counts this much time as saved."
    )
    writer: str | None = Field(None, description="This is ignored unless the caller is an admin.")
    created_at: str | None = Field(
        None, description="A time in ISO 8601. This is ignored unless the caller is an admin."
    )
    labels: dict[str, str] | None = Field(None, description="The write's own labels override these.")
    toolchains: list[str] | None = Field(None, description="The tags of the toolchains that use the key.")
    conflicts: list[dict[str, Any]] | None = Field(
        None,
        description="Other results for the key, each with optional `writer`, `labels`, `created_at` "
        "and `tuning_seconds`.",
    )
    links: list[dict[str, str]] | None = Field(
        None, description="The kernel's links, in the form that `GET /entries/{digest}/links` returns."
    )
    classic_hlo: str | None = Field(None, description="The HLO text behind a linked fingerprint.")
    namespace_version: int | None = Field(
        None,
        description="The version of the namespace that the entry was exported from. If the caller is an "
        "admin, a namespace that has never been written to is raised to it.",
    )
    pulled_in: str | None = Field(
        None,
        description="The epoch in which `pull` got the entry. If this namespace has had a bump or an "
        "invalidation since then, and the key has no winner, the entry is `outdated`. "
        "`replace` stores it all the same.",
    )

    def to_submission(self, limits: Limits) -> Submission:
        submission = json_entries.submission_from_fields(
            self.kind, self.to_key(limits), self.result, self.result_base64, limits
        )
        if self.model_fields_set.isdisjoint(json_metadata.FIELDS):
            return submission
        return replace(submission, metadata=json_metadata.from_fields(self.kind, vars(self), limits))


class _WriteOptions(Input):
    if_epoch: str | None = Field(
        None, description="Store nothing unless this is still the namespace's epoch."
    )
    since_epoch: str | None = Field(
        None,
        description="The epoch in which tuning began. An entry that a later bump, restore or invalidation "
        "would have removed is not stored, and gets the status `outdated`.",
    )
    replace: bool = Field(
        False,
        description="Replace the winner of each key that has a different config. This needs an admin token.",
    )
    reason: str | None = Field(None, description="The reason to record in the audit log for a replacement.")
    toolchain: str | None = Field(
        None, description="Tag the keys as used by this toolchain, so that exports for it prefer them."
    )


class WriteIn(_WriteOptions, Body):
    """The entries to store, and the options of the write."""

    entries: list[EntryIn] = Field(fail_fast=True)
    labels: dict[str, str] = Field({}, description="The labels to record with each entry that is stored.")


class ImportQuery(_WriteOptions):
    """The options of an import."""

    version: int | None = Field(
        None,
        ge=1,
        le=MAX_VERSION,
        description="The version for keys that have none. The default is the namespace's version.",
    )
    label: list[str] = Field(
        [], description="A label to record with each entry that is stored, given as `NAME=VALUE`."
    )
    idempotency_key: IdempotencyKey | None = Field(None, description=_IDEMPOTENCY_KEY)


class WriteResult(ResultOut):
    """The outcome for one entry, with its key's winning result. An `outdated` entry's key may have none."""

    digest: str
    status: Status


class WriteOut(BaseModel):
    """The outcome of a write."""

    version: int
    epoch: str
    counts: dict[Status, int] = Field(description="This includes `outdated` only if `since_epoch` was given.")
    stamped: int = Field(description="The number of keys that had no version, and were given one.")
    results: list[WriteResult] = Field(
        description="One result for each entry, with its key's winner. For `POST /entries`, they are in "
        "the order of the request."
    )


@router.post("/entries", response_model=WriteOut, openapi_extra=request_body.documented(WriteIn))
async def write_entries(
    request: Request,
    namespace_name: NamespaceName,
    caller: Writer,
    replica: ReplicaDep,
    limits: LimitsDep,
    idempotency_key: Annotated[IdempotencyKey | None, Query(description=_IDEMPOTENCY_KEY)] = None,
) -> Response:
    """Store results. The first writer of a key wins. The write is atomic, and safe to retry."""

    def convert(body: WriteIn) -> Write:
        limits.check_count(len(body.entries))
        submissions = check_each("entries", body.entries, lambda entry: entry.to_submission(limits))
        return _to_write(submissions, caller, check_labels(body.labels), body, idempotency_key)

    write = await request_body.read_json(request, limits, WriteIn, convert)
    return await _store(replica, namespace_name, write, _count_unversioned(write.submissions))


@router.post(
    "/import",
    response_model=WriteOut,
    openapi_extra={"requestBody": {"required": True, "content": _FILE_CONTENT}},
)
async def import_file(
    request: Request,
    namespace_name: NamespaceName,
    query: Annotated[ImportQuery, Query()],
    caller: Writer,
    replica: ReplicaDep,
    limits: LimitsDep,
) -> Response:
    """Store the entries of a file.

    The file may be JSON Lines, or either of XLA's formats in any encoding, and may be gzipped.
    """
    labels = parse_labels(query.label)
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise InvalidInputError(
            "send the file itself as the body, not a form (with curl, use --data-binary)."
        )

    def parse(data: bytes) -> tuple[list[Submission], int]:
        submissions = reader.read(data, "body", limits, _raise_if_invalid)
        count = _count_unversioned(submissions)
        if query.version is not None:
            submissions = [
                replace(submission, key=with_default_version(submission.key, query.version))
                for submission in submissions
            ]
        return submissions, count

    submissions, unversioned = await request_body.read_file(request, limits, parse)
    write = _to_write(submissions, caller, labels, query, query.idempotency_key)
    return await _store(replica, namespace_name, write, unversioned)


def _raise_if_invalid(item: reader.Item) -> None:
    if isinstance(item, InvalidInputError):
        raise item


def _to_write(
    submissions: list[Submission],
    caller: Token,
    labels: dict[str, str],
    options: _WriteOptions,
    idempotency_key: str | None,
) -> Write:
    if options.replace:
        caller.require("admin")
    metadata = [submission.metadata for submission in submissions if submission.metadata]
    for of_entry in metadata:
        for of_result in (of_entry, *(of_conflict for _, of_conflict in of_entry.conflicts)):
            if len(of_result.labels.keys() | labels.keys()) > MAX_LABELS:
                raise InvalidInputError(
                    f"an entry's labels and those of the write are together over the limit of {MAX_LABELS}."
                )
    is_admin = caller.has("admin")
    exported_versions = [of_entry.namespace_version for of_entry in metadata if of_entry.namespace_version]
    return Write(
        submissions,
        writer=caller.name,
        labels=labels,
        toolchain=check_toolchain(options.toolchain),
        if_epoch=options.if_epoch,
        since_epoch=options.since_epoch and check_text("since_epoch", options.since_epoch),
        replace=options.replace,
        reason=check_reason(options.reason),
        idempotency_key=idempotency_key,
        keeps_provenance=is_admin,
        namespace_version=max(exported_versions, default=None) if is_admin else None,
    )


def _count_unversioned(submissions: Sequence[Submission]) -> int:
    return sum(lacks_version(submission.key) for submission in submissions)


async def _store(replica: Replica, namespace_name: str, write: Write, unversioned: int) -> Response:
    receipt = await replica.writes.store(namespace_name, write)
    if kernel_links := links_in(write.submissions):
        await replica.links.add(namespace_name, kernel_links)
    statuses = (outcome.status for outcome in receipt.outcomes)
    fields = {
        "version": receipt.namespace.version,
        "epoch": receipt.namespace.epoch,
        "counts": count_statuses(statuses, may_be_outdated=write.since_epoch is not None),
        "stamped": unversioned,
    }
    return responses.with_results(fields, receipt.outcomes, _render)


def _render(outcome: Outcome) -> bytes:
    winner = result_fields(outcome.winner.value) if outcome.winner else {}
    return to_json({"digest": outcome.digest, "status": outcome.status, **winner})
