"""The deadlines of a connection, shortened, on a real socket."""

import asyncio
import socket

import pytest
import uvicorn

from tunecache.server import protocol


async def large_response(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": bytes(32 << 20), "more_body": True})
    await send({"type": "http.response.body"})


@pytest.mark.parametrize(
    "sent",
    [b"", b"GET / HTTP/1.1\r\nHo", b"GET / HTTP/1.1\r\n\r\n"],
    ids=["silent", "late headers", "unread"],
)
def test_stalled_connection_is_closed(monkeypatch, sent):
    monkeypatch.setattr(protocol, "_HEADER_SECONDS", 0.05)
    monkeypatch.setattr(protocol, "_STALLED_READER_SECONDS", 0.05)

    async def stall():
        closed = asyncio.Event()

        class Observed(protocol.LimitedProtocol):
            def connection_lost(self, exc):
                super().connection_lost(exc)
                closed.set()

        server = uvicorn.Server(
            uvicorn.Config(large_response, http=Observed, lifespan="off", log_config=None)
        )
        with (
            socket.create_server(("127.0.0.1", 0)) as listener,
            socket.create_connection(listener.getsockname()) as client,
        ):
            client.sendall(sent)
            serving = asyncio.create_task(server.serve([listener]))
            await asyncio.wait([asyncio.create_task(closed.wait())], timeout=30)
            was_closed = closed.is_set()
            client.close()
            server.should_exit = True
            await serving
        return was_closed

    assert asyncio.run(stall())
