"""A relay in front of a local server, which adds TLS or distance."""

import asyncio
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def relay(target_port: int, *, tls: ssl.SSLContext | None = None, round_trip: float = 0) -> Iterator[int]:
    """Run the relay, and yield its port. The round trip is in seconds, and does not limit the bandwidth."""
    loop = asyncio.new_event_loop()

    async def forward(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        in_flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

        async def receive() -> None:
            with suppress(OSError):
                while data := await source.read(1 << 20):
                    in_flight.put_nowait((loop.time() + round_trip / 2, data))
            in_flight.put_nowait((0, b""))

        async def deliver() -> None:
            with suppress(OSError):
                while True:
                    due, data = await in_flight.get()
                    if not data:
                        break
                    await asyncio.sleep(due - loop.time())
                    sink.write(data)
                    await sink.drain()
            sink.close()

        await asyncio.gather(receive(), deliver())

    async def connect(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        await asyncio.sleep(round_trip)  # This stands for TCP's handshake.
        from_server, to_server = await asyncio.open_connection("127.0.0.1", target_port)
        await asyncio.gather(forward(from_client, to_server), forward(from_server, to_client))

    server = loop.run_until_complete(asyncio.start_server(connect, "127.0.0.1", 0, ssl=tls))
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
        # The clients have exited, so their connections end by themselves.
        if connections := asyncio.all_tasks(loop):
            loop.run_until_complete(asyncio.wait(connections, timeout=5))
        loop.close()
