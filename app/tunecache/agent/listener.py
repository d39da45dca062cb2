"""Serves the agent's calls on a Unix socket that only this user can use."""

import json
import os
import secrets
import shutil
import socket
import sys
import tempfile
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from tunecache.agent import calls, threads
from tunecache.agent.agent import Agent
from tunecache.plugins import transport


class Listener:
    """The socket, with a thread for each connected process."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        if sys.platform == "linux":
            # This needs no disk, leaves nothing behind after a kill, and cannot be removed by a cleaner.
            self.address = f"@tunecache-{secrets.token_hex(16)}"
        else:
            self.address = f"{tempfile.mkdtemp(prefix='tunecache-', dir='/tmp')}/agent"
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(transport.socket_address(self.address))
        self._socket.listen(socket.SOMAXCONN)
        self._connections: dict[socket.socket, threading.Thread] = {}
        self._busy: set[socket.socket] = set()
        self._busy_lock = threading.Lock()
        self._is_closed = False
        os.register_at_fork(after_in_child=self._close_in_child)
        self._acceptor = threads.start(self._accept)
        threads.start(self._send_heartbeats)

    def close(self) -> None:
        """Stop, once everything that the processes have already sent has been handled."""
        self._is_closed = True
        self._agent.stores.interrupted.set()
        with suppress(OSError), socket.socket(socket.AF_UNIX) as wake_up:
            wake_up.settimeout(None)
            wake_up.connect(transport.socket_address(self.address))
            self._acceptor.join()
        self._socket.close()
        for connection, thread in list(self._connections.items()):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join()
        if not self.address.startswith("@"):
            shutil.rmtree(Path(self.address).parent, ignore_errors=True)

    def _close_in_child(self) -> None:
        """Close a forked child's copies, which would hide the agent's end from the other processes."""
        for open_socket in (self._socket, *self._connections):
            with suppress(OSError):
                os.close(open_socket.detach())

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
            connection.settimeout(None)  # The script may have set a default timeout.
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
        process = calls.Process(self._agent)
        with suppress(OSError, ValueError), connection, connection.makefile("rb") as lines:
            for line in lines:
                if line == transport.GAVE_UP:
                    self._agent.messages.fail(
                        "the agent was paused or stuck, so a process went on without it."
                    )
                    continue
                request = json.loads(line)
                self._busy.add(connection)
                reply = calls.handle(process, request["method"], request["arguments"])
                with self._busy_lock:
                    self._busy.discard(connection)
                with suppress(OSError):  # The process has ended, but it may have sent more.
                    transport.send(connection, transport.encode(reply))
        self._agent.end_process(process)

    def _send_heartbeats(self) -> None:
        while not self._is_closed:
            time.sleep(transport.HEARTBEAT_SECONDS)
            with self._busy_lock:
                for connection in tuple(self._busy):
                    with suppress(OSError):
                        # A paused process reads nothing, and must not hold up the others.
                        connection.send(b" ", socket.MSG_DONTWAIT | transport.NO_SIGPIPE)
