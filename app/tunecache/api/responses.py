"""Builds the JSON responses that hold one result for each key of a request."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import TypeVar

from fastapi.responses import Response, StreamingResponse
from pydantic_core import to_json

from tunecache.core import batching
from tunecache.core.work import current_work

_CHUNK_BYTES = 128 << 10
_MAX_UNSTREAMED_BYTES = 4 << 20

T = TypeVar("T")


def _prefix(fields: Mapping[str, object]) -> bytes:
    return to_json(fields)[:-1] + b',"results":['


def _unstreamed(fields: Mapping[str, object], items: Iterable[bytes]) -> Response:
    return Response(b"%b%b]}" % (_prefix(fields), b",".join(items)), media_type="application/json")


def with_rendered_results(fields: Mapping[str, object], items: Sequence[bytes]) -> Response:
    """Like `with_results`, for items that are already JSON, so that their total size is known."""
    size = sum(map(len, items))
    work = current_work.get()
    if size <= _MAX_UNSTREAMED_BYTES:
        work.hold(size)
        return _unstreamed(fields, items)
    # A repeated item is one object, and an item that was just read has been charged for already.
    work.hold(max(sum(map(len, set(items))) - work.held_bytes, 0))
    return with_results(fields, items, bytes)


def with_results(fields: Mapping[str, object], items: Sequence[T], render: Callable[[T], bytes]) -> Response:
    """Respond with `fields` and a `results` list.

    A long response is streamed, because it can be far larger than the request.
    """
    batches = batching.by_size(map(render, items), len, _CHUNK_BYTES)
    first = next(batches, [])
    current_work.get().hold(2 * sum(map(len, first)))
    if len(first) == len(items):
        return _unstreamed(fields, first)

    async def chunks() -> AsyncIterator[bytes]:
        separator = _prefix(fields)
        for batch in chain([first], batches):
            yield separator + b",".join(batch)
            separator = b","
            # Sending to a fast client never waits, so yield to other requests explicitly.
            await asyncio.sleep(0)
        yield b"]}"

    return StreamingResponse(chunks(), media_type="application/json")
