"""Routes that look up, download, upload and list artifacts."""

import logging
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request
from fastapi.responses import Response
from pydantic import BaseModel, Field
from starlette.types import Receive, Scope, Send

from tunecache.api import problems, request_body
from tunecache.api.auth import Publisher, Reader
from tunecache.api.dependencies import LimitsDep, NamespaceName, ReplicaDep
from tunecache.api.schemas import Body, Input, parse_filter
from tunecache.core.artifacts import (
    MAX_ARTIFACT_BYTES,
    MAX_DEPENDENCIES,
    MAX_KEYS_PER_LOOKUP,
    ArtifactKey,
    Dependency,
    Upload,
    UploadStatus,
)
from tunecache.core.errors import BlobStoreError, UnavailableError
from tunecache.core.keys import DIGEST, MAX_DEVICE_BYTES
from tunecache.core.limits import MIB
from tunecache.core.validation import NAME, check_labels, check_text, shortened
from tunecache.core.work import current_work

router = APIRouter(prefix="/artifacts", tags=["artifacts"])

_MAX_DESCRIPTION_BYTES = 4 * MIB  # This is room for the most dependencies that an artifact may have.
_BINARY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_KIND = f"^{NAME.pattern}$"
_SHA256 = "^[0-9a-f]{64}$"
_ID = "^[0-9a-f]{24}$"

log = logging.getLogger(__name__)


class ArtifactKeyIn(Body):
    """The key of an artifact."""

    kind: str = Field(pattern=_KIND, description="A name such as `jax-executable`.")
    key: str = Field(pattern=_SHA256, description="A SHA-256 of everything that the code depends on.")


class FindArtifactsIn(Body):
    """The keys to look up."""

    keys: list[ArtifactKeyIn] = Field(max_length=MAX_KEYS_PER_LOOKUP)
    snapshot: str | None = Field(
        None, description="Return only the artifacts whose dependencies are all in this pinned snapshot."
    )


class FoundArtifactOut(BaseModel):
    """An artifact that is served."""

    id: str
    kind: str
    key: str
    variant: str
    sha256: str
    size: int
    build_seconds: float
    dependencies: list[str] = Field(description="The digests of the entries that are built into it.")


class FoundArtifactsOut(BaseModel):
    """The artifacts of the keys, and the state of the namespace in which they were read."""

    epoch: str | None = Field(description="This is null if the namespace does not exist.")
    code_epoch: str = Field(description="This is empty at first, and changes when all artifacts are retired.")
    enabled: bool = Field(description="Whether the server stores and serves artifacts.")
    can_publish: bool = Field(description="Whether the caller may store artifacts.")
    artifacts: list[FoundArtifactOut] = Field(description="A key's newest artifact comes first.")


class DependencyIn(Body):
    """A tuning result that is built into an artifact."""

    digest: str = Field(pattern=f"^{DIGEST.pattern}$")
    config: str = Field(max_length=64, description="The id of the result's config.")


class ArtifactIn(ArtifactKeyIn):
    """An artifact that a job has built."""

    variant: str = Field("", description="A name that tells apart the artifacts of one key.")
    name: str = Field(description="A name for lists. A long one is cut off.")
    device: str
    sha256: str = Field(pattern=_SHA256)
    size: int = Field(ge=1)
    build_seconds: float = Field(ge=0, le=1e9)
    dependencies: list[DependencyIn] = Field([], max_length=MAX_DEPENDENCIES)
    labels: dict[str, str] = Field({}, description="The job's labels.")
    since_epoch: str = Field(description="The epoch in which the job began.")
    replaces: str | None = Field(
        None, description="The id of this key's and variant's artifact, if the job could not use it."
    )

    def to_upload(self) -> Upload:
        return Upload(
            key=ArtifactKey(self.kind, self.key),
            variant=check_text("variant", self.variant),
            name=shortened(self.name),
            device=check_text("device", self.device, MAX_DEVICE_BYTES),
            sha256=self.sha256,
            size=self.size,
            build_seconds=self.build_seconds,
            dependencies=[Dependency(given.digest, given.config) for given in self.dependencies],
            labels=check_labels(self.labels),
            since_epoch=check_text("since_epoch", self.since_epoch),
            replaces=self.replaces,
        )


class ArtifactUploadOut(BaseModel):
    """The outcome of an upload."""

    status: UploadStatus


class ArtifactCheckOut(BaseModel):
    """What would happen to an upload."""

    refusal: UploadStatus | None = Field(description="The upload's status, or null if it would be stored.")


class ArtifactsQuery(Input):
    """The filters and position of one page of artifacts."""

    kind: str | None = Field(None, pattern=_KIND)
    device: list[str] = Field([], description="Match any of these devices or GPU models.")
    writer: str | None = None
    label: list[str] = Field([], description="Match artifacts that have this label, given as `NAME=VALUE`.")
    limit: int = Field(100, ge=1, le=1000)
    cursor: str | None = Field(
        None, pattern=r"^[0-9]{1,18}$", description="The `next_cursor` of the previous page."
    )


class ArtifactOut(BaseModel):
    """An artifact in a list."""

    id: str
    kind: str
    key: str
    variant: str
    name: str
    device: str
    size: int
    build_seconds: float
    writer: str
    labels: dict[str, str]
    created_at: datetime
    used_at: datetime = Field(description="When it was last stored, looked up or downloaded.")
    dependencies: int = Field(description="The number of entries that are built into it.")


class ArtifactsOut(BaseModel):
    """One page of artifacts."""

    artifacts: list[ArtifactOut]
    device_names: dict[str, str] = Field(description="Readable names for this page's device fingerprints.")
    next_cursor: str | None = Field(description="The cursor of the next page, or null on the last page.")


class ArtifactTotalsOut(BaseModel):
    """How many artifacts a namespace has, and whether the server can store more."""

    enabled: bool
    reason: str | None = Field(
        description="Why artifacts are off, and what to do. It is null if they are on."
    )
    storage_error: str | None = Field(description="This is set if the folder or bucket cannot be used now.")
    artifacts: int
    bytes: int
    limit_bytes: int = Field(description="Past this size, the least recently used artifacts are evicted.")
    max_artifact_bytes: int


@router.post(
    "/lookup", responses=problems.documented(413), openapi_extra=request_body.documented(FindArtifactsIn)
)
async def find_artifacts(
    request: Request, namespace_name: NamespaceName, caller: Reader, replica: ReplicaDep, limits: LimitsDep
) -> FoundArtifactsOut:
    """Look up the artifacts whose dependencies are all still the winners. `keys` may be empty."""
    body = await request_body.read_model(request, limits, FindArtifactsIn)
    keys = [ArtifactKey(key.kind, key.key) for key in body.keys]
    check_text("snapshot", body.snapshot or "")
    found = await replica.artifacts.find(namespace_name, keys, body.snapshot, caller)
    artifacts = [
        FoundArtifactOut(
            id=artifact.id,
            kind=key.kind,
            key=key.key,
            variant=artifact.variant,
            sha256=artifact.sha256,
            size=artifact.size,
            build_seconds=artifact.build_seconds,
            dependencies=list(artifact.dependencies),
        )
        for key, variants in found.artifacts.items()
        for artifact in variants
    ]
    current_work.get().hold(sum(len(digest) for artifact in artifacts for digest in artifact.dependencies))
    return FoundArtifactsOut(
        epoch=found.epoch,
        code_epoch=found.code_epoch,
        enabled=found.is_enabled,
        can_publish=found.can_publish,
        artifacts=artifacts,
    )


@router.get(
    "/{artifact_id}/blob",
    response_class=Response,
    responses={200: {"description": "The blob.", "content": _BINARY}, **problems.documented(404, 424)},
)
async def download_artifact(
    namespace_name: NamespaceName, artifact_id: Annotated[str, Path(pattern=_ID)], replica: ReplicaDep
) -> Response:
    """Stream the blob of an artifact that is still served. Check its SHA-256 before you use it."""
    return _Download(*await replica.transfers.download(namespace_name, artifact_id))


@router.post(
    "/check", responses=problems.documented(409, 413, 424), openapi_extra=request_body.documented(ArtifactIn)
)
async def check_artifact(
    request: Request, namespace_name: NamespaceName, caller: Publisher, replica: ReplicaDep, limits: LimitsDep
) -> ArtifactCheckOut:
    """Find out whether an upload would be refused, before sending a large blob."""
    upload = await request_body.read_json(request, limits, ArtifactIn, ArtifactIn.to_upload)
    return ArtifactCheckOut(refusal=await replica.transfers.refusal(namespace_name, upload))


@router.post(
    "",
    responses=problems.documented(409, 413, 424),
    openapi_extra={"requestBody": {"required": True, "content": _BINARY}},
)
async def upload_artifact(
    request: Request, namespace_name: NamespaceName, caller: Publisher, replica: ReplicaDep
) -> ArtifactUploadOut:
    """Store an artifact. The body is an `ArtifactIn` as one line of JSON, a newline, and then the blob."""
    description, blob = await request_body.read_line_and_stream(request, ArtifactIn, _MAX_DESCRIPTION_BYTES)
    status = await replica.transfers.upload(namespace_name, description.to_upload(), blob, caller.name)
    return ArtifactUploadOut(status=status)


@router.get("")
async def list_artifacts(
    namespace_name: NamespaceName, query: Annotated[ArtifactsQuery, Query()], replica: ReplicaDep
) -> ArtifactsOut:
    """List the artifacts, newest first."""
    entry_filter = parse_filter(query.model_dump(include={"device", "writer", "label"}))
    page = await replica.artifacts.page(
        namespace_name,
        query.kind,
        await replica.devices.resolve(namespace_name, entry_filter, with_artifacts=True),
        before=None if query.cursor is None else int(query.cursor),
        limit=query.limit,
    )
    return ArtifactsOut(
        artifacts=[ArtifactOut.model_validate(artifact._asdict()) for artifact in page.artifacts],
        device_names=page.device_names,
        next_cursor=None if page.next_before is None else str(page.next_before),
    )


@router.get("/totals")
async def get_artifact_totals(namespace_name: NamespaceName, replica: ReplicaDep) -> ArtifactTotalsOut:
    """Get the number and size of the artifacts, and check that their storage can be reached."""
    totals = (await replica.artifacts.totals([namespace_name]))[namespace_name]
    return ArtifactTotalsOut(
        enabled=replica.artifacts.off_reason is None,
        reason=replica.artifacts.off_reason,
        storage_error=await replica.transfers.storage_error(),
        artifacts=totals.artifacts,
        bytes=totals.bytes,
        limit_bytes=replica.artifacts.limit_bytes,
        max_artifact_bytes=min(replica.artifacts.limit_bytes, MAX_ARTIFACT_BYTES),
    )


class _Download(Response):
    """A response of a known size, which stops reading its blob when the caller has gone."""

    def __init__(self, size: int, chunks: AsyncIterator[bytes]) -> None:
        super().__init__(headers={"content-length": str(size)}, media_type="application/octet-stream")
        self._chunks = chunks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        try:
            async for chunk in self._chunks:
                if await request.is_disconnected():
                    return
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        except (BlobStoreError, UnavailableError) as error:
            # Returning with the body unfinished makes the server close the connection.
            log.warning("A download was interrupted: %s", error)
        else:
            await send({"type": "http.response.body"})
