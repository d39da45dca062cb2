"""Serves the agent's calls on a Unix socket that only this user can use."""

import json
import os
import secrets
import selectors
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from tunecache.agent import calls, threads
from tunecache.agent.parts import Parts
from tunecache.plugins.protocol import transport


class Listener:
    """The sockets, with a thread for each connected process."""

    def __init__(self, new_process: Callable[[int | None], calls.Process], parts: Parts) -> None:
        """`new_process` takes the id of a process that has connected, where that is known."""
        self._new_process = new_process
        self._messages = parts.messages
        self._progress = parts.local.progress
        # In TUNECACHE_DIR, a killed job's socket would break copying. Sandboxes often replace /tmp.
        folder = "/var/tmp" if os.access("/var/tmp", os.W_OK) else "/tmp"
        self.address = f"{folder}/tunecache-{secrets.token_hex(16)}.sock"
        self._sockets = _listen(self.address)
        self._connections: dict[socket.socket, threading.Thread] = {}
        self._busy_since: dict[socket.socket, float] = {}
        self._busy_lock = threading.Lock()
        self._is_closed = False
        self._wake_up, self._woken = socket.socketpair()
        self._acceptor = threads.start(self._accept)
        threads.start(self._send_heartbeats)

    def close(self) -> None:
        """Stop, once everything that the processes have already sent has been handled."""
        self._is_closed = True
        with self._wake_up, self._woken:
            self._wake_up.send(b" ")
            self._acceptor.join()
        for listening in self._sockets:
            listening.close()
        for connection, thread in list(self._connections.items()):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join()
        with suppress(OSError):
            Path(self.address).unlink()

    def _accept(self) -> None:
        with selectors.PollSelector() as selector:
            for watched in (*self._sockets, self._woken):
                selector.register(watched, selectors.EVENT_READ)
            while ready := set(self._sockets) & {key.fileobj for key, _ in selector.select()}:
                try:
                    for listening in ready:
                        self._add(listening.accept()[0])
                except OSError:
                    if self._is_closed:
                        return
                    time.sleep(transport.HEARTBEAT_SECONDS)  # The process may have run out of descriptors.

    def _add(self, connection: socket.socket) -> None:
        connection.setblocking(True)
        self._connections = {
            known: thread for known, thread in self._connections.items() if thread.is_alive()
        }
        try:
            serve = partial(self._serve, connection, transport.peer(connection))
            self._connections[connection] = threads.start(serve)
        except (OSError, RuntimeError):
            connection.close()

    def _serve(self, connection: socket.socket, process_id: int | None) -> None:
        process = self._new_process(process_id)
        with suppress(OSError, ValueError), connection, connection.makefile("rb") as lines:
            for line in lines:
                if line == transport.GAVE_UP:
                    self._messages.fail("the agent was paused or stuck, so a process went on without it.")
                    continue
                request = json.loads(line)
                self._busy_since[connection] = time.monotonic()
                reply = calls.handle(process, request["method"], request["arguments"])
                with self._busy_lock:
                    del self._busy_since[connection]
                with suppress(OSError):  # The process has ended, but it may have sent more.
                    transport.send(connection, transport.encode(reply))
        if error := calls.handle(process, "end", {}).get("error"):
            self._messages.fail(error, "New results may not be shared.")

    def _send_heartbeats(self) -> None:
        while not self._is_closed:
            time.sleep(transport.HEARTBEAT_SECONDS)
            with self._busy_lock:
                for connection, since in list(self._busy_since.items()):
                    if self._progress.is_stuck(since):
                        continue  # The silence lets the process go on without the agent.
                    with suppress(OSError):
                        # A paused process reads nothing, and must not hold up the others.
                        connection.send(b" ", socket.MSG_DONTWAIT | transport.NO_SIGPIPE)


def _listen(path: str) -> list[socket.socket]:
    """Listen on a file, and on Linux also under an abstract name."""
    sockets = []
    if sys.platform == "linux":
        sockets.append(socket.socket(socket.AF_UNIX))
        sockets[0].bind(transport.abstract_address(path))
    on_disk = socket.socket(socket.AF_UNIX)
    try:
        on_disk.bind(path)
        Path(path).chmod(0o600)
        sockets.append(on_disk)
    except OSError:  # The disk may be full or read-only.
        on_disk.close()
        if not sockets:
            raise
    for listening in sockets:
        listening.setblocking(False)
        listening.listen(socket.SOMAXCONN)
    return sockets
