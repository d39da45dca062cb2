"""Adds the limits on a connection that uvicorn lacks. They apply before any token has been seen."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_HEADER_SECONDS = 30
_MAX_HEADER_BYTES = 256 << 10
_STALLED_READER_SECONDS = 60


class LimitedProtocol(HttpToolsProtocol):
    """Closes a connection whose headers are endless or late, or whose response is not being read."""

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
        earlier_request = self.cycle
        self._header_bytes += len(data)
        super().data_received(data)
        if self.cycle is not earlier_request:  # Uvicorn starts a cycle when a request's headers are complete.
            self._header_bytes = 0
            if self._header_timer is not None:
                self._header_timer.cancel()
                self._header_timer = None
        elif self._header_bytes > _MAX_HEADER_BYTES:
            self.send_400_response(f"The request's headers are over {_MAX_HEADER_BYTES:,} bytes.")
        elif self._header_bytes and self._header_timer is None and self.cycle.response_complete:
            self._header_timer = self.loop.call_later(_HEADER_SECONDS, self.transport.abort)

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
