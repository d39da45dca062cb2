"""The route that keeps a client's local cache up to date."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field
from pydantic_core import to_json

from tunecache.api import problems, responses
from tunecache.api.auth import Reader
from tunecache.api.dependencies import NamespaceName, ReplicaDep
from tunecache.api.schemas import AsOf, Input, TimedResultOut, as_of, parse_filter
from tunecache.core.entries import result_fields, tuning_time_fields
from tunecache.core.validation import check_toolchain
from tunecache.core.work import current_work
from tunecache.service.sync import changes
from tunecache.service.sync.shared_pages import SharedPage
from tunecache.service.sync.xla_exports import directory_file, removed_path

router = APIRouter(tags=["jobs"], responses=problems.documented(404, 410))

_ACCEPTS_GZIP = re.compile(r"(?:^|,)\s*+gzip\s*+(?:,|$|;\s*+q=(?:1|0\.0*[1-9]))", re.IGNORECASE)
_GZIP_HEADERS = {"Content-Encoding": "gzip", "Vary": "Accept-Encoding"}


class ChangesQuery(Input):
    """The cursor and filters of a request for changes."""

    cursor: str | None = Field(
        None,
        pattern=r"^[0-9a-f]{32}\.[0-9]{1,18}$",
        description="The `cursor` of the previous response for the same query.",
    )
    device: list[str] = Field(
        [],
        description="Return only entries for these devices, and entries known only by digest. "
        "For XLA's kinds, a GPU model such as `H100` may be given too.",
    )
    kind: str | None = Field(
        None, description="Return only entries of this kind. The default is XLA's two kinds."
    )
    version: str | None = Field(
        None, description="Return only entries of this version, and entries known only by digest."
    )
    toolchain: str | None = Field(None, description="The toolchain tag that determines `preferred`.")
    snapshot: str | None = Field(None, description="Return only the entries in this pinned snapshot.")
    limit: int = Field(
        2000, ge=1, le=10_000, description="The maximum number of new entries and removals in one response."
    )
    removals: bool = Field(
        False,
        description="List the entries that were invalidated or replaced too. Without this, any such "
        "change causes a `reset`.",
    )
    count_other_kinds: bool = Field(False, description="Include `other_kinds` in the response.")


class DirectoryFile(BaseModel):
    """A file in XLA's cache directory."""

    path: str
    content_base64: str


class ChangeOut(TimedResultOut):
    """An entry that was written after the cursor, or that may have become the best variant of its file."""

    digest: str
    kind: str
    sequence: int
    preferred: bool = Field(
        description="Whether the toolchain uses this key. An entry is sent again when this becomes true."
    )
    file: DirectoryFile | None = Field(
        description="The entry as a file in XLA's cache directory. If several entries have the same "
        "path, keep the one with the highest (`preferred`, `sequence`)."
    )


class RemovalOut(BaseModel):
    """An entry that was invalidated or replaced after the cursor."""

    removed: Literal[True]
    digest: str
    kind: str
    sequence: int = Field(description="The position of the removal among the changes.")
    path: str | None = Field(
        description="The path in XLA's cache directory. Delete the file if it holds the entry with this "
        "digest. The other variants of the file follow on the same page."
    )


class ChangesOut(AsOf):
    """One page of changes."""

    epoch_age_seconds: float | None = Field(
        description="The age of the epoch, or null if nothing was ever invalidated."
    )
    reset: bool = Field(
        description="If true, the client must discard all the entries that it fetched earlier."
    )
    cursor: str | None
    more: bool = Field(
        description="If true, more changes are available now. Request them with the new cursor."
    )
    toolchain_known: bool = Field(description="Whether anything was ever pushed with `toolchain`.")
    other_kinds: int | None = Field(
        None, description="The number of valid entries that match the filters, but are not of XLA's kinds."
    )
    results: list[ChangeOut | RemovalOut] = Field(description="The changes, to be applied in order.")


@router.get("/changes", response_model=ChangesOut)
async def list_changes(
    http_request: Request,
    namespace_name: NamespaceName,
    query: Annotated[ChangesQuery, Query()],
    caller: Reader,
    replica: ReplicaDep,
) -> Response:
    """List the entries that were written after a cursor and, on request, those that were removed."""
    epoch, _, sequence = (query.cursor or "").partition(".")
    request = changes.ChangesRequest(
        cursor=changes.Cursor(epoch, int(sequence)) if epoch else None,
        entry_filter=parse_filter(vars(query)),
        limit=query.limit,
        toolchain=check_toolchain(query.toolchain),
        snapshot=query.snapshot,
        removals=query.removals,
    )
    if request.is_for_directory:
        entry_filter = await replica.devices.resolve(namespace_name, request.entry_filter, never_narrows=True)
        request = replace(request, entry_filter=entry_filter)
    if _ACCEPTS_GZIP.search(http_request.headers.get("accept-encoding", "")):
        page = await replica.changes.since_or_shared(namespace_name, request, caller, _render_start)
    else:
        page = await replica.changes.since(namespace_name, request)
    started = page.namespace.epoch_started_at if page.namespace else None
    fields = {
        **as_of(page.namespace),
        "epoch_age_seconds": started and (datetime.now(UTC) - started).total_seconds(),
        "reset": page.reset,
        "cursor": page.cursor and f"{page.cursor.epoch}.{page.cursor.sequence}",
        "more": page.more,
        "toolchain_known": page.toolchain_known,
    }
    if query.count_other_kinds and page.namespace:
        fields["other_kinds"] = await replica.changes.count_other_kinds(page.namespace, request.entry_filter)
    if isinstance(page.changes, SharedPage):
        replica.recorder.pull(namespace_name, page.changes.entries)
        body = page.changes.gzipped_with(b"," + to_json(fields)[1:])
        current_work.get().hold(len(body))
        return Response(body, headers=_GZIP_HEADERS, media_type="application/json")
    replica.recorder.pull(namespace_name, sum(isinstance(row, changes.ChangeRow) for row in page.changes))
    return responses.with_results(fields, page.changes, _render)


def _render_start(rows: Sequence[changes.ChangeRow | changes.RemovalRow]) -> bytes:
    return b'{"results":[%b]' % b",".join(map(_render, rows))


def _render(change: changes.ChangeRow | changes.RemovalRow) -> bytes:
    if isinstance(change, changes.RemovalRow):
        fields = {"digest": change.digest, "kind": change.kind, "sequence": change.sequence}
        return to_json({"removed": True, **fields, "path": removed_path(change)})
    return to_json(
        {
            "digest": change.digest,
            "kind": change.kind,
            "sequence": change.sequence,
            "preferred": change.preferred,
            **result_fields(change.result.value),
            **tuning_time_fields(change.tuning_seconds),
            "file": directory_file(change),
        }
    )
