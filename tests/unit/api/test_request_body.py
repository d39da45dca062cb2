import asyncio
import gzip
import json

import pytest
from fastapi import Request

from tunecache.api import request_body
from tunecache.api.schemas import Change
from tunecache.core.errors import InvalidInputError, TooLargeError
from tunecache.core.limits import Limits


def read(body, chunk_size):
    """Read `body` as a `Change`, from a request that delivers it in chunks."""
    starts = iter(range(0, len(body), chunk_size))

    async def receive():
        start = next(starts)
        end = start + chunk_size
        return {"type": "http.request", "body": body[start:end], "more_body": end < len(body)}

    request = Request({"type": "http", "headers": []}, receive)
    return asyncio.run(request_body.read_model(request, Limits(max_nesting=8), Change))


@pytest.mark.parametrize("chunk_size", [1, 1000])
@pytest.mark.parametrize("compress", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_text_and_limits_do_not_depend_on_how_the_body_arrives(encoding, compress, chunk_size):
    def encode(value):
        return compress(json.dumps(value, ensure_ascii=False).encode(encoding))

    reason = "\u2200" + "[" * 20
    assert read(encode({"reason": reason}), chunk_size).reason == reason
    with pytest.raises(TooLargeError):
        read(encode({"reason": "\u2200", "nested": json.loads("[" * 20 + "]" * 20)}), chunk_size)


@pytest.mark.parametrize("chunk_size", [1, 1000])
@pytest.mark.parametrize("compress", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_other_encodings_are_refused(encoding, compress, chunk_size):
    with pytest.raises(InvalidInputError, match=r"^body: this is not JSON in UTF-8"):
        read(compress('{"reason": "résumé"}'.encode(encoding)), chunk_size)


def test_body_that_trickles_in_times_out_although_it_never_pauses(monkeypatch):
    async def receive():
        await asyncio.sleep(0.001)
        return {"type": "http.request", "body": b" ", "more_body": True}

    monkeypatch.setattr(request_body, "_BODY_SECONDS", 0.1)
    request = Request({"type": "http", "headers": []}, receive)
    with pytest.raises(InvalidInputError, match="timed out"):
        asyncio.run(request_body.read_small(request, Limits()))
