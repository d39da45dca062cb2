"""Answers that hold one item for each key of a request."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import TypeVar

from fastapi.responses import Response, StreamingResponse
from pydantic_core import to_json

_ITEMS_AT_ONCE = 256

T = TypeVar("T")


def respond(head: Mapping[str, object], items: Sequence[T], render: Callable[[T], object]) -> Response:
    """`head`, with `results`. A long answer streams: it can be far larger than the request was."""
    if len(items) <= _ITEMS_AT_ONCE:
        return Response(to_json({**head, "results": list(map(render, items))}), media_type="application/json")

    async def chunks() -> AsyncIterator[bytes]:
        before = to_json(head)[:-1] + b',"results":['
        for start in range(0, len(items), _ITEMS_AT_ONCE):
            yield before + to_json(list(map(render, items[start : start + _ITEMS_AT_ONCE])))[1:-1]
            before = b","
        yield b"]}"

    return StreamingResponse(chunks(), media_type="application/json")
