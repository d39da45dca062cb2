"""The route that exports entries."""

import json
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from datetime import UTC, datetime
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field
from starlette.types import Receive, Scope, Send

from tunecache.api import problems
from tunecache.api.dependencies import NamespaceName, ReplicaDep
from tunecache.api.schemas import Filters, Time, as_of, parse_filter
from tunecache.core.errors import UnavailableError
from tunecache.core.validation import check_toolchain
from tunecache.formats.export_formats import ExportFormat
from tunecache.service.sync.exports import Export, ExportOptions

router = APIRouter(tags=["entries"])

_MEDIA_TYPES = {
    "binary": "application/octet-stream",
    "text": "text/plain",
    "directory": "application/jsonl",
    "jsonl": "application/jsonl",
}
_SUCCESS_RESPONSE = {
    "description": "The exported file. If the export fails partway, the connection is closed before the "
    "body is complete.",
    "content": {media_type: {"schema": {"type": "string"}} for media_type in _MEDIA_TYPES.values()},
    "headers": {
        "Tunecache-Export": {
            "description": "A JSON object with `entries`, `left_out` (counts by reason), `toolchain_known`, "
            "`namespace_exists`, `version` and `epoch`.",
            "schema": {"type": "string"},
        }
    },
}

log = logging.getLogger(__name__)


class ExportQuery(Filters):
    """The format and filters of an export."""

    format: ExportFormat = Field(
        "binary",
        description="`binary` holds both of XLA's formats. `text` holds one of them, chosen by `kind`. "
        "`directory` has one JSON line for each file, with `path` and `content_base64`. "
        "`jsonl` holds every kind, with one line for each entry, in the same form that `POST "
        "/entries` accepts.",
    )
    toolchain: str | None = Field(
        None, description="Prefer the fingerprint variants that were pushed with this tag."
    )
    omit_version: bool = Field(False, description="Leave out the keys' versions, for JAX before 0.6.")
    invalidated: bool = Field(
        False,
        description="Export the entries that were invalidated in the last 7 days, instead of the valid ones.",
    )
    invalidated_since: Time | None = Field(
        None, description="Like `invalidated`, but only for entries invalidated at or after this time."
    )
    snapshot: str | None = Field(None, description="Export only the entries in this pinned snapshot.")
    full: bool = Field(
        False,
        description="With `jsonl`, include each entry's writer, time, labels, toolchain tags, conflicts "
        "and links, and the namespace's version.",
    )


@router.get(
    "/export", response_class=Response, responses={200: _SUCCESS_RESPONSE, **problems.documented(404, 410)}
)
async def export_file(
    namespace_name: NamespaceName, query: Annotated[ExportQuery, Query()], replica: ReplicaDep
) -> Response:
    """Stream the entries in one of XLA's formats or as JSON Lines, from one consistent database view."""
    since = query.invalidated_since or (datetime.min.replace(tzinfo=UTC) if query.invalidated else None)
    options = ExportOptions(
        export_format=query.format,
        entry_filter=await replica.devices.resolve(namespace_name, parse_filter(vars(query))),
        toolchain=check_toolchain(query.toolchain),
        omit_version=query.omit_version,
        invalidated_since=since,
        snapshot=query.snapshot,
        full=query.full,
    )
    count_pulled = partial(replica.recorder.pull, namespace_name)
    return _Download(replica.exports.open(namespace_name, options), _MEDIA_TYPES[query.format], count_pulled)


class _Download(Response):
    """A response that keeps the export open for exactly as long as the download takes."""

    def __init__(
        self,
        export_context: AbstractAsyncContextManager[Export],
        media_type: str,
        on_sent: Callable[[int], None],
    ) -> None:
        super().__init__(media_type=media_type)
        del self.headers["content-length"]
        self._export_context = export_context
        self._on_sent = on_sent

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        started = False
        try:
            async with self._export_context as export:
                report = {
                    "entries": export.entries,
                    "left_out": export.left_out,
                    "toolchain_known": export.toolchain_known,
                }
                self.headers["tunecache-export"] = json.dumps(report | as_of(export.namespace))
                await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
                started = True
                async for chunk in export.chunks:
                    if await request.is_disconnected():
                        return
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
        except UnavailableError as error:
            if not started:
                raise
            # Returning with the body unfinished makes the server close the connection.
            log.warning("An export was interrupted: %r", error.__cause__)
        else:
            self._on_sent(export.entries)
            await send({"type": "http.response.body"})
