"""Serves the agent's calls on a Unix socket that only this user can use."""

import json
import secrets
import shutil
import socket
import sys
import tempfile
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
    """The socket, with a thread for each connected process."""

    def __init__(self, new_process: Callable[[], calls.Process], parts: Parts) -> None:
        self._new_process = new_process
        self._messages = parts.messages
        self._progress = parts.local.progress
        if sys.platform == "linux":
            # This needs no disk, leaves nothing behind after a kill, and cannot be removed by a cleaner.
            self.address = f"@tunecache-{secrets.token_hex(16)}"
        else:
            self.address = f"{tempfile.mkdtemp(prefix='tunecache-', dir='/tmp')}/agent"
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(transport.socket_address(self.address))
        self._socket.listen(socket.SOMAXCONN)
        self._connections: dict[socket.socket, threading.Thread] = {}
        self._busy_since: dict[socket.socket, float] = {}
        self._busy_lock = threading.Lock()
        self._is_closed = False
        self._acceptor = threads.start(self._accept)
        threads.start(self._send_heartbeats)

    def close(self) -> None:
        """Stop, once everything that the processes have already sent has been handled."""
        self._is_closed = True
        with suppress(OSError), socket.socket(socket.AF_UNIX) as wake_up:
            wake_up.connect(transport.socket_address(self.address))
            self._acceptor.join()
        self._socket.close()
        for connection, thread in list(self._connections.items()):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join()
        if not self.address.startswith("@"):
            shutil.rmtree(Path(self.address).parent, ignore_errors=True)

    def _accept(self) -> None:
        while True:
            self._socket.setblocking(not self._is_closed)
            try:
                connection, _ = self._socket.accept()
            except OSError:
                if self._is_closed:
                    return
                time.sleep(transport.HEARTBEAT_SECONDS)  # The process may have run out of descriptors.
                continue
            connection.setblocking(True)
            self._connections = {
                known: thread for known, thread in self._connections.items() if thread.is_alive()
            }
            try:
                if not transport.is_same_user(connection):
                    raise PermissionError
                self._connections[connection] = threads.start(partial(self._serve, connection))
            except (OSError, RuntimeError):
                connection.close()

    def _serve(self, connection: socket.socket) -> None:
        process = self._new_process()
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
