"""Extends uvicorn's handling of a connection, with the limits that it lacks and a fast path for GET."""

import asyncio
from typing import cast

from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

RESPONDER = "entry_responder"  # The application's state holds a `fast_path.EntryResponder` under this key.

_HEADER_SECONDS = 30
_MAX_HEADER_BYTES = 256 << 10
_STALLED_READER_SECONDS = 60
_HEADERS_FOR_UVICORN = frozenset((b"content-length", b"transfer-encoding", b"expect", b"upgrade"))


class _JoiningTransport:
    """Sends a response's headers together with its body, since a write to a socket is costly."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._headers: bytes | None = None  # This is empty after the first write.
        self.close = transport.close
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        # If the length is known, the body is ready, and uvicorn writes it next even if it is empty.
        if self._headers is None and data.startswith(b"HTTP/1.1 200") and b"\ncontent-length:" in data:
            self._headers = data
        else:
            self._transport.write((self._headers or b"") + data)
            self._headers = b""


class LimitedProtocol(HttpToolsProtocol):
    """Closes a connection whose headers are endless or late, or whose response is not being read.

    These limits apply before any token has been seen.
    """

    _header_timer: asyncio.TimerHandle | None = None
    _reader_timer: asyncio.TimerHandle | None = None
    _header_bytes = 0  # The parser keeps headers and trailers in memory, however long they are.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._header_timer = self.loop.call_later(_HEADER_SECONDS, transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in (self._header_timer, self._reader_timer):
            if timer is not None:
                timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > _MAX_HEADER_BYTES:
            self.send_400_response(f"The request's headers are over {_MAX_HEADER_BYTES:,} bytes.")
        elif self._header_bytes and self._header_timer is None and self._is_idle():
            self._header_timer = self.loop.call_later(_HEADER_SECONDS, self.transport.abort)

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        if self._header_timer is not None:
            self._header_timer.cancel()
            self._header_timer = None
        if not self._respond_from_memory():
            super().on_headers_complete()
            if self.scope["method"] == "POST" and self.cycle and self.cycle.scope is self.scope:
                self.cycle.transport = cast(asyncio.Transport, _JoiningTransport(self.transport))

    def on_message_complete(self) -> None:
        if not self._is_idle():
            super().on_message_complete()

    def _is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _respond_from_memory(self) -> bool:
        """Try the fast path, which needs no task and one write to the socket where ASGI needs two."""
        parser = self.parser
        if parser.get_method() != b"GET" or parser.get_http_version() != "1.1":
            return False
        if not (parser.should_keep_alive() and self._is_idle()) or self.flow.write_paused:
            return False
        headers = dict(reversed(self.headers))  # If a header is repeated, the first one counts.
        if self.transport.is_closing() or not _HEADERS_FOR_UVICORN.isdisjoint(headers):
            return False
        if (response := self.app_state[RESPONDER](self.url, headers, cast(Scope, self.scope))) is None:
            return False
        common_headers = b"".join([b"%b: %b\r\n" % header for header in self.server_state.default_headers])
        self.transport.write(b"HTTP/1.1 200 OK\r\n%b%b" % (common_headers, response))
        self.on_response_complete()
        return True

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._reader_timer = self.loop.call_later(_STALLED_READER_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._reader_timer is not None:
            self._reader_timer.cancel()
