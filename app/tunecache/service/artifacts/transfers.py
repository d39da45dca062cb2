"""Uploads and downloads artifacts. No database connection is held while a blob moves."""

import asyncio
import hashlib
import logging
import secrets
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import NamedTuple

from tunecache.core.artifacts import MAX_ARTIFACT_BYTES, MAX_VARIANTS, Upload, UploadStatus
from tunecache.core.errors import (
    BlobStoreError,
    InvalidInputError,
    NotFoundError,
    PreconditionError,
    UnavailableError,
)
from tunecache.core.fair_share import FairQueue, Shares
from tunecache.core.limits import MIB
from tunecache.core.work import current_work
from tunecache.service.artifacts import acceptance
from tunecache.service.artifacts.acceptance import Accepted
from tunecache.service.artifacts.recent_use import RecentUse
from tunecache.service.namespaces import require_namespace
from tunecache.service.settings import Settings
from tunecache.service.statistics.recorder import StatsRecorder
from tunecache.store import blobs
from tunecache.store.blobs import BlobStore
from tunecache.store.database import Database
from tunecache.store.queries import artifact_writes, artifacts, namespaces
from tunecache.store.queries.artifacts import Blob

_MAX_INLINE_BYTES = 64 << 10
_MAX_SMALL_UPLOAD_BYTES = MIB
_LARGE_UPLOADS = 8  # Each holds a few parts of its blob in memory.
_WAIT_SECONDS = 45
# Hashing releases the interpreter's lock, so it needs no turn in the threads that parse requests.
_HASHING = ThreadPoolExecutor(2)

log = logging.getLogger(__name__)


class _Plan(NamedTuple):
    accepted: Accepted
    stored_blob: Blob | None  # Another artifact has the same content, which has been found intact.


class TransferService:
    """Moves blobs between callers and the blob store, and checks their SHA-256 in both directions."""

    def __init__(
        self,
        database: Database,
        store: BlobStore | None,
        recent_use: RecentUse,
        recorder: StatsRecorder,
        settings: Settings,
    ) -> None:
        self._database = database
        self._store = store
        self._recent_use = recent_use
        self._recorder = recorder
        self._settings = settings
        self._large_uploads = FairQueue("uploads of large artifacts", Shares(_LARGE_UPLOADS), _WAIT_SECONDS)

    async def storage_error(self) -> str | None:
        """Return what is wrong if artifacts are on, but the blob store cannot be used."""
        try:
            if self._store is not None:
                await self._store.check()
        except BlobStoreError as error:
            return str(error)
        return None

    async def download(self, namespace_name: str, artifact_id: str) -> tuple[int, AsyncIterator[bytes]]:
        """Return the size and the chunks of an artifact. The caller must check the SHA-256 too."""
        async with self._database.connect() as connection:
            blob = await artifacts.served_blob(connection, namespace_name, artifact_id)
        if not (self._store and blob and (chunks := await self._read(namespace_name, blob))):
            raise NotFoundError(f"namespace {namespace_name} does not serve that artifact. Build it again.")
        self._recent_use.note(namespace_name, artifact_id)
        self._recorder.artifacts(namespace_name, artifact_bytes_sent=blob.size)
        return blob.size, chunks

    async def refusal(self, namespace_name: str, upload: Upload) -> UploadStatus | None:
        """Return the status that an upload would get now, or None if it would be stored."""
        plan = await self._plan(namespace_name, upload)
        return None if isinstance(plan, _Plan) else plan

    async def upload(
        self, namespace_name: str, upload: Upload, chunks: AsyncIterator[bytes], writer: str
    ) -> UploadStatus:
        """Store an artifact. If it is refused at once, `chunks` is not read."""
        plan = await self._plan(namespace_name, upload)
        if not isinstance(plan, _Plan):
            return plan
        if plan.stored_blob is not None:
            await _drain(_checked(upload, chunks))
            return await self._commit(namespace_name, upload, plan, plan.stored_blob.name, writer)
        store = self._require_store()
        blob_name = blobs.new_name(namespace_name, upload.sha256)
        async with self._memory_for(upload):
            await store.write(blob_name, upload.size, _checked(upload, chunks))
        # If this fails, it may still have committed, so the blob is left to the search for abandoned ones.
        status = await self._commit(namespace_name, upload, plan, blob_name, writer)
        if status != "stored":
            await store.delete([blob_name])
        return status

    def _require_store(self) -> BlobStore:
        if self._store is None:
            raise PreconditionError(f"artifacts are off: {self._settings.artifacts_off_reason}")
        return self._store

    async def _plan(self, namespace_name: str, upload: Upload) -> _Plan | UploadStatus:
        self._require_store()
        if upload.size > min(self._settings.artifact_bytes, MAX_ARTIFACT_BYTES):
            return "too_large"
        async with self._database.connect() as connection:
            if (namespace := await namespaces.find(connection, namespace_name)) is None:
                return "outdated"
            accepted = await acceptance.decide(connection, namespace, upload)
            if not isinstance(accepted, Accepted):
                return accepted
            variants = await artifacts.variants(connection, namespace, upload.key)
            blob = await artifacts.blob_with_content(connection, namespace, upload.sha256)
        if blob is not None and not await self._is_intact(namespace_name, blob):
            return await self._plan(namespace_name, upload)  # Its artifacts have just been retired.
        return "exists" if _is_taken(variants, upload) else _Plan(accepted, blob)

    async def _commit(
        self, namespace_name: str, upload: Upload, plan: _Plan, blob_name: str, writer: str
    ) -> UploadStatus:
        """Add the artifact under the namespace's lock, which orders it with invalidations and evictions."""
        async with self._database.transaction() as connection:
            namespace = await require_namespace(connection, namespace_name, lock=True)
            accepted: Accepted | UploadStatus = plan.accepted
            if namespace.epoch != plan.accepted.epoch:
                accepted = await acceptance.decide(connection, namespace, upload)
            if not isinstance(accepted, Accepted):
                return accepted
            variants = await artifacts.variants(connection, namespace, upload.key)
            if _is_taken(variants, upload):
                return "exists"
            if plan.stored_blob and not await artifacts.blobs_in_use(connection, [blob_name]):
                raise UnavailableError("the stored copy of this content was just removed. Send it again.")
            await self._recent_use.save_namespace(connection, namespace_name)
            if upload.variant in variants:
                await artifact_writes.retire_ids(connection, namespace, [variants[upload.variant]])
            elif len(variants) >= MAX_VARIANTS:
                least_used, *_ = (await artifacts.variants(connection, namespace, upload.key)).values()
                await artifact_writes.retire_ids(connection, namespace, [least_used])
            kept_bytes = self._settings.artifact_bytes - upload.size
            evicted = await artifact_writes.evict(connection, namespace, kept_bytes)
            await artifact_writes.insert(
                connection,
                namespace,
                upload,
                artifact_id=secrets.token_hex(12),
                blob_name=blob_name,
                winners=accepted.winners,
                writer=writer,
                now=datetime.now(UTC),
            )
        self._recorder.artifacts(
            namespace_name, artifact_bytes_received=upload.size, artifact_evictions=evicted
        )
        return "stored"

    @asynccontextmanager
    async def _memory_for(self, upload: Upload) -> AsyncIterator[None]:
        """A large upload waits for its turn, since a refusal would make its caller send it all again."""
        work = current_work.get()
        if upload.size <= _MAX_SMALL_UPLOAD_BYTES:
            work.hold(2 * upload.size)
            yield
            return
        await self._large_uploads.acquire(work.caller)
        try:
            yield
        finally:
            self._large_uploads.release(work.caller)

    async def _read(self, namespace_name: str, blob: Blob) -> AsyncIterator[bytes] | None:
        """Return a blob's chunks, or None if it is lost. A lost or altered blob's artifacts are retired.

        The server finds that out by itself, so it never has to believe a reader.
        """
        current_work.get().hold(2 * min(blob.size, blobs.CHUNK_BYTES))
        chunks = await self._require_store().read(blob.name, blob.size)
        if chunks is None:
            await self._retire_damaged(namespace_name, blob)
            return None

        async def checked() -> AsyncIterator[bytes]:
            content = _Content()
            async for chunk in chunks:
                await content.add(chunk)
                # This precedes the last chunk, so that the reader's replacement finds the place free.
                if content.size == blob.size and content.sha256 != blob.sha256:
                    await self._retire_damaged(namespace_name, blob)
                yield chunk
            if content.size != blob.size:
                raise BlobStoreError("the blob was cut off while it was being read.")

        return checked()

    async def _is_intact(self, namespace_name: str, blob: Blob) -> bool:
        try:
            if (chunks := await self._read(namespace_name, blob)) is not None:
                await _drain(chunks)
        except BlobStoreError:
            if await self._is_in_use(blob):  # Otherwise it was evicted and deleted while it was being read.
                raise
        return await self._is_in_use(blob)

    async def _is_in_use(self, blob: Blob) -> bool:
        async with self._database.connect() as connection:
            return bool(await artifacts.blobs_in_use(connection, [blob.name]))

    async def _retire_damaged(self, namespace_name: str, blob: Blob) -> None:
        log.warning("The blob %s is lost or altered, so its artifacts will be built again.", blob.name)
        async with self._database.transaction() as connection:
            namespace = await require_namespace(connection, namespace_name, lock=True)
            await artifact_writes.retire_with_blob(connection, namespace, blob.name)


class _Content:
    """The size and the SHA-256 of the chunks so far."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()
        self.size = 0

    @property
    def sha256(self) -> str:
        return self._hash.hexdigest()

    async def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if len(chunk) <= _MAX_INLINE_BYTES:
            self._hash.update(chunk)
        else:
            await asyncio.wrap_future(_HASHING.submit(self._hash.update, chunk))


def _is_taken(variants: dict[str, str], upload: Upload) -> bool:
    return variants.get(upload.variant) not in (None, upload.replaces)


async def _checked(upload: Upload, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yield the chunks, and raise an error instead of ending if they are not what the upload describes."""
    content = _Content()
    async for chunk in chunks:
        await content.add(chunk)
        if content.size > upload.size:
            break
        yield chunk
    if (content.size, content.sha256) != (upload.size, upload.sha256):
        raise InvalidInputError(
            "the blob does not have the size and the SHA-256 that were given. Nothing was stored."
        )


async def _drain(chunks: AsyncIterator[bytes]) -> None:
    async for _ in chunks:
        pass
