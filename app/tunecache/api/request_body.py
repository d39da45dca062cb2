"""Reads request bodies, and enforces the limits as the bytes arrive.

FastAPI's own reader has no limits, depends on the Content-Type, and runs before the token is checked.
"""

import asyncio
import codecs
import sys
import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any, TypeVar

from fastapi import Request
from pydantic import BaseModel, ValidationError

from tunecache.api import admission, problems
from tunecache.api.json_limits import JsonLimitChecker
from tunecache.core import decoding
from tunecache.core.errors import InvalidInputError, TooLargeError
from tunecache.core.limits import Limits
from tunecache.core.work import current_work
from tunecache.service import threads

_MAX_INLINE_BYTES = 16 << 10
_MIN_FIRST_CHUNK_BYTES = 8
_GZIP_SLICE_BYTES = 8 << 10  # A slice can expand a thousandfold before its size is counted.
_PIECE_BYTES = 128 << 10  # Other requests get a turn after each piece of this size.
_MAX_DESCRIBED_ERRORS = 2000  # Describing an error takes about a kilobyte.
# A body must arrive within these seconds, plus the time that its bytes take at the lowest rate.
_BODY_SECONDS = 60
_LOWEST_BYTES_PER_SECOND = 32 << 10
_ANY_SIZE = Limits(max_body_bytes=sys.maxsize)

_NOT_UTF8 = "body: this is not JSON in UTF-8. If it is in another encoding, such as UTF-16, convert it."

Model = TypeVar("Model", bound=BaseModel)
T = TypeVar("T")
# FastAPI does not know about the bodies that routes read themselves, so `documented` lists them here.
BODY_MODELS: list[type[BaseModel]] = []


def documented(model: type[BaseModel], *, required: bool = True) -> dict[str, Any]:
    """Return the `openapi_extra` for a route that reads a `model`."""
    BODY_MODELS.append(model)
    schema = {"$ref": f"#/components/schemas/{model.__name__}"}
    return {"requestBody": {"required": required, "content": {"application/json": {"schema": schema}}}}


async def read_file(request: Request, limits: Limits, parse: Callable[[bytes], T]) -> T:
    """Read the body, decompress it if it is gzip, and return `parse(body)`."""
    chunks = _decompressed(limits, _chunks(request, limits, *await _first_chunk(request, limits)))
    return await _parse_off_loop_if_large(b"".join([chunk async for chunk in chunks]), parse)


async def read_small(request: Request, limits: Limits) -> bytes:
    """Read a body from a caller that may have no token. It is never decompressed."""
    return b"".join([chunk async for chunk in _chunks(request, limits, *await _first_chunk(request, limits))])


async def read_json(
    request: Request,
    limits: Limits,
    model: type[Model],
    convert: Callable[[Model], T],
    fast_parse: Callable[[bytes], T | None] = lambda body: None,
) -> T:
    """Validate the body as a `model`, and return `convert` of it. An empty body counts as `{}`.

    `fast_parse` is tried first, and returns None for a body that it does not handle.
    """
    body = await _read_checked_json(request, limits)
    return fast_parse(body) or await _parse_off_loop_if_large(
        body, lambda body: convert(_validate(model, body))
    )


async def read_model(request: Request, limits: Limits, model: type[Model]) -> Model:
    return await read_json(request, limits, model, lambda body: body)


async def read_line_and_stream(
    request: Request, model: type[Model], max_line_bytes: int
) -> tuple[Model, AsyncIterator[bytes]]:
    """Validate the body's first line as a `model`. Return it with the rest, which the caller must limit."""
    chunks = _chunks(request, _ANY_SIZE, *await _first_chunk(request, _ANY_SIZE))
    line = bytearray()
    rest = b""
    async for chunk in chunks:
        part, newline, rest = chunk.partition(b"\n")
        current_work.get().hold(len(part))
        line += part
        if len(line) > max_line_bytes:
            raise TooLargeError(f"the body's first line is over the limit of {max_line_bytes:,} bytes.")
        if newline:
            break

    async def stream() -> AsyncIterator[bytes]:
        yield rest
        async for chunk in chunks:
            yield chunk

    return await _parse_off_loop_if_large(bytes(line), partial(_validate, model)), stream()


def _validate(model: type[Model], body: bytes) -> Model:
    try:
        return model.model_validate_json(body.strip() or b"{}")
    except ValidationError as error:
        _require_utf8(body)
        if error.error_count() > _MAX_DESCRIBED_ERRORS:
            raise InvalidInputError(
                f"body: {error.error_count():,} fields are unknown or invalid. Send one item to see why."
            ) from None
        raise InvalidInputError(
            problems.describe_validation_errors(error.errors(include_input=False))
        ) from None


async def _read_checked_json(request: Request, limits: Limits) -> bytes:
    """Return the body without a byte-order mark, after checking its nesting depth and item count."""
    first, has_more = await _first_chunk(request, limits)
    # Most bodies arrive in one small chunk, and are not gzip.
    if not has_more and first.startswith(b'{"') and len(first) <= _MAX_INLINE_BYTES:
        if first.count(b"{") + first.count(b"[") > limits.max_nesting:
            JsonLimitChecker(limits).feed(first)
        return first
    checker = JsonLimitChecker(limits)
    chunks = []
    async for chunk in _decompressed(limits, _chunks(request, limits, first, has_more)):
        if b"\0" in chunk:  # JSON has this byte only in UTF-16 and UTF-32, which the checker would misread.
            raise InvalidInputError(_NOT_UTF8)
        checker.feed(chunk)
        chunks.append(chunk)
    return b"".join(chunks).removeprefix(codecs.BOM_UTF8)


def _require_utf8(body: bytes) -> None:
    try:
        body.decode()
    except UnicodeDecodeError:
        raise InvalidInputError(_NOT_UTF8) from None


async def _parse_off_loop_if_large(body: bytes, parse: Callable[[bytes], T]) -> T:
    """Parse a large body in a thread, because it would otherwise block lookups and lease renewal."""
    return parse(body) if len(body) <= _MAX_INLINE_BYTES else await threads.run(parse, body)


async def _decompressed(limits: Limits, received: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yield the body's chunks, decompressed if the body is gzip, and charge them to the caller's memory."""
    work = current_work.get()
    gunzip = None
    is_first = True
    async for chunk in _with_long_first_chunk(received):
        if is_first and chunk.startswith(decoding.GZIP_MAGIC):
            gunzip = decoding.Gunzip(limits.max_body_bytes)
        is_first = False
        if gunzip is None:
            work.hold(len(chunk))
            yield chunk
            continue
        for start in range(0, len(chunk), _GZIP_SLICE_BYTES):
            plain = await threads.run(b"".join, gunzip.feed(chunk[start : start + _GZIP_SLICE_BYTES]))
            work.hold(len(plain))
            for offset in range(0, len(plain), _PIECE_BYTES):
                yield plain[offset : offset + _PIECE_BYTES]
                await asyncio.sleep(0)
    if gunzip:
        gunzip.finish()


def _check_size(size: int, limits: Limits) -> None:
    if size > limits.max_body_bytes:
        raise TooLargeError(
            f"the body is over the limit of {limits.max_body_bytes:,} bytes. Use `tunecache "
            "push`, which splits large uploads."
        )


async def _first_chunk(request: Request, limits: Limits) -> tuple[bytes, bool]:
    for name, value in request.scope["headers"]:
        if name == b"content-length":
            _check_size(int(value), limits)
        elif name == b"content-encoding" and value.lower() not in (b"gzip", b"x-gzip", b"identity"):
            raise InvalidInputError(
                "the Content-Encoding is not supported. Send the body uncompressed, or as gzip."
            )
    chunk, has_more = await _next_chunk(request, _BODY_SECONDS)
    _check_size(len(chunk), limits)
    return chunk, has_more


async def _next_chunk(request: Request, seconds: float) -> tuple[bytes, bool]:
    """Return the next chunk of the body, and whether more will follow."""
    try:
        async with asyncio.timeout(seconds):
            message = await request.receive()
    except TimeoutError:
        raise InvalidInputError(
            f"the upload timed out. It has {_BODY_SECONDS} s, and a second for every "
            f"{_LOWEST_BYTES_PER_SECOND >> 10} KiB, and may not pause for {_BODY_SECONDS} s. Send it again."
        ) from None
    if message["type"] != "http.request":
        raise InvalidInputError("the upload was interrupted. Send it again.")
    if not (has_more := message.get("more_body", False)):
        admission.watch_for_disconnect(request)
    return message.get("body", b""), has_more


async def _chunks(request: Request, limits: Limits, chunk: bytes, has_more: bool) -> AsyncIterator[bytes]:
    size = len(chunk)
    started = time.monotonic()
    yield chunk
    while has_more:
        time_left = started + _BODY_SECONDS + size / _LOWEST_BYTES_PER_SECOND - time.monotonic()
        chunk, has_more = await _next_chunk(request, min(time_left, _BODY_SECONDS))
        size += len(chunk)
        _check_size(size, limits)
        yield chunk


async def _with_long_first_chunk(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Join the leading chunks, so that the first is long enough to hold gzip's magic number."""
    head = b""
    async for chunk in chunks:
        head += chunk
        if len(head) >= _MIN_FIRST_CHUNK_BYTES:
            break
    yield head
    async for chunk in chunks:
        yield chunk
