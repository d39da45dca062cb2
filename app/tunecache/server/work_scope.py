"""Keeps a request's share of the server until its caller has read the response, and then gives it back."""

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tunecache.core.work import Work, current_work

_SLICE_BYTES = 128 << 10


def with_work_scope(inner: ASGIApp) -> ASGIApp:
    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await inner(scope, receive, send)

        async def send_in_slices(message: Message) -> None:
            """Wait for the caller to read, since one large write would stay in memory after the request."""
            body = message.get("body", b"")
            if len(body) <= _SLICE_BYTES:
                return await send(message)
            for start in range(0, len(body), _SLICE_BYTES):
                has_more = message.get("more_body", False) or start + _SLICE_BYTES < len(body)
                await send({**message, "body": body[start : start + _SLICE_BYTES], "more_body": has_more})
                await asyncio.sleep(0)  # Sending to a fast reader never waits, and others need a turn.
            return None

        work = Work("unauthenticated")
        current_work.set(work)
        try:
            return await inner(scope, receive, send_in_slices)
        finally:
            work.finish()

    return handle
