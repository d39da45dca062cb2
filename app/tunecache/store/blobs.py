"""Keeps the blobs of artifacts in a folder or a bucket.

A blob's name is its namespace, its SHA-256 and a random part. Because of that part, a name is never written
twice, so deleting a blob cannot race with an upload of the same content.
"""

import asyncio
import logging
import re
import secrets
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

import obstore
from obstore import exceptions
from obstore.store import LocalStore, ObjectStore, from_url

from tunecache.core.errors import BlobStoreError
from tunecache.core.limits import MIB

CHUNK_BYTES = 256 << 10

_BUCKET_SCHEMES = ("s3", "gs", "az")
_NAME = re.compile(r"[^/]+/[0-9a-f]{2}/[0-9a-f]{64}\.[0-9a-f]{16}")
_PART_BYTES = 5 * MIB  # This is the smallest part that S3 accepts.
_ANSWER_SECONDS = 5
_LISTED_BLOBS = 1000
_CONCURRENT_DELETES = 32

log = logging.getLogger(__name__)


def locate(url: str) -> Path | str:
    """Return the folder or the URL of the bucket that a setting names, or raise ValueError."""
    if "://" not in url:
        return Path(url).expanduser().resolve()
    parts = urlsplit(url)
    if parts.scheme == "file" and not parts.netloc and parts.path:
        return Path(unquote(parts.path))
    if parts.scheme in _BUCKET_SCHEMES and re.fullmatch(r"[\w.-]+", parts.netloc) and not parts.query:
        return url
    raise ValueError("must be a folder, s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX")


def new_name(namespace_name: str, sha256: str) -> str:
    return f"{namespace_name}/{sha256[:2]}/{sha256}.{secrets.token_hex(8)}"


class BlobStore:
    """A folder or a bucket. Every failure to use it is raised as BlobStoreError."""

    def __init__(self, location: Path | str) -> None:
        self._location = location

    @cached_property
    def _store(self) -> ObjectStore:
        """This is opened on first use, so that the server starts and serves entries without it."""
        if isinstance(self._location, Path):
            return LocalStore(self._location, mkdir=True)
        return from_url(
            self._location,
            client_options={
                "allow_http": True,  # This matters only if the operator has named such an endpoint.
                "connect_timeout": timedelta(seconds=3),
                "read_timeout": timedelta(seconds=30),
                "timeout": timedelta(days=1),  # This covers a whole download, at the pace of its reader.
            },
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
        )

    async def write(self, name: str, size: int, chunks: AsyncIterator[bytes]) -> None:
        """Store a blob. If `chunks` raises an error, nothing is stored."""
        # One request is cheaper than the three of an upload in parts.
        content = b"".join([chunk async for chunk in chunks]) if size <= _PART_BYTES else chunks
        with self._errors():
            await obstore.put_async(self._store, name, content, chunk_size=_PART_BYTES, max_concurrency=2)

    async def read(self, name: str, size: int) -> AsyncIterator[bytes] | None:
        """Return a blob's chunks, or None if it is missing or has another size."""
        async with self._brief_call():
            store = self._store
            try:
                result = await obstore.get_async(store, name)
            except (FileNotFoundError, exceptions.NotFoundError):
                return None
        if result.meta["size"] != size:
            return None

        async def chunks() -> AsyncIterator[bytes]:
            with self._errors():
                if isinstance(self._location, Path) and size > CHUNK_BYTES:
                    # The library streams a file in tiny reads, which takes four times as much CPU.
                    for start in range(0, size, CHUNK_BYTES):
                        end = min(start + CHUNK_BYTES, size)
                        yield bytes(await obstore.get_range_async(store, name, start=start, end=end))
                else:
                    async for chunk in result.stream(CHUNK_BYTES):
                        yield bytes(chunk)

        return chunks()

    async def delete(self, names: Sequence[str]) -> None:
        """Delete those of the blobs that exist. The library's bulk call would stop at a missing one."""

        async def delete_one(name: str) -> None:
            with suppress(FileNotFoundError, exceptions.NotFoundError):
                await obstore.delete_async(self._store, name)

        for start in range(0, len(names), _CONCURRENT_DELETES):
            async with self._brief_call():
                await asyncio.gather(*map(delete_one, names[start : start + _CONCURRENT_DELETES]))

    async def written_before(self, time: datetime) -> AsyncIterator[Sequence[str]]:
        """Yield the names of the older blobs in batches. Files that are not blobs are left out."""
        with self._errors():
            listing = obstore.list(self._store, chunk_size=_LISTED_BLOBS)
        while True:
            async with self._brief_call():
                batch = await anext(listing, None)
            if batch is None:
                return
            older = (item["path"] for item in batch if item["last_modified"] < time)
            yield list(filter(_NAME.fullmatch, older))

    async def delete_unfinished(self, before: datetime) -> None:
        """Delete the files that a killed process was writing, which the library does not list.

        In a bucket, its own lifecycle rule does this.
        """

        def delete_files(folder: Path) -> None:
            for path in folder.glob("*/*/*#*"):
                name = path.relative_to(folder).as_posix().partition("#")[0]
                with suppress(FileNotFoundError):
                    if _NAME.fullmatch(name) and path.stat().st_mtime < before.timestamp():
                        path.unlink()

        if isinstance(self._location, Path):
            with self._errors():
                await asyncio.to_thread(delete_files, self._location)

    async def check(self) -> None:
        """Raise BlobStoreError unless the store can be listed."""
        async with self._brief_call():
            await anext(obstore.list(self._store, chunk_size=1), None)

    @asynccontextmanager
    async def _brief_call(self) -> AsyncIterator[None]:
        """Limit a call that moves no content, so that a silent bucket holds up no job and no shutdown."""
        with self._errors():
            async with asyncio.timeout(_ANSWER_SECONDS):
                yield

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.BaseError, OSError) as error:
            # The library's message may name hosts and accounts, so only the log has it.
            cause = str(error).partition("\n")[0] or "no response"
            log.warning("Cannot use the artifact storage at %s: %s", self._location, cause)
            raise BlobStoreError(
                "the server cannot use its storage for artifacts. Its log has the cause. "
                "Check TUNECACHE_ARTIFACT_URL and the bucket's credentials."
            ) from None
