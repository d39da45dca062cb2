"""The socket between a process and its agent. Each request and each reply is one line of JSON.

While the agent works on a request, it sends blanks. Silence therefore means that it is paused or stuck.
"""

import json
import os
import socket
import struct
import sys
from contextlib import suppress
from typing import Any

Message = dict[str, Any]

HEARTBEAT_SECONDS = 0.5
# A process sends this line when it stops waiting, so that the agent learns later what it has missed.
GAVE_UP = b"gave up\n"
# A script may have restored the default action of SIGPIPE, which would end its process.
NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)
SILENCE_SECONDS = 5.0
_CREDENTIALS = struct.Struct("iII")  # These are the process, user and group ids of Linux's `struct ucred`.


def socket_address(address: str) -> str:
    """Translate the `@` that stands for Linux's abstract namespace, since a variable cannot hold a NUL."""
    return "\0" + address[1:] if address.startswith("@") else address


def is_same_user(connection: socket.socket) -> bool:
    """Return whether the other end runs as this user. Outside Linux, a private folder ensures that."""
    if sys.platform != "linux":
        return True
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(credentials)[1] == os.geteuid())


def send(connection: socket.socket, data: bytes) -> None:
    connection.sendall(data, NO_SIGPIPE)


def encode(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"


class Channel:
    """A process's connection to an agent. Its methods raise OSError if the agent is gone."""

    def __init__(self, address: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._owes_reply = False
        self._is_silent = False
        try:
            self._socket.settimeout(SILENCE_SECONDS)
            self._socket.connect(socket_address(address))
            if not is_same_user(self._socket):
                raise PermissionError("the agent belongs to another user")
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        self._socket.close()

    def exchange(self, request: Message) -> Message | None:
        """Return the agent's reply, or None if it is silent. Only the first silence is waited for."""
        try:
            if self._owes_reply:  # The last call timed out, or was interrupted by a signal.
                self._socket.settimeout(0 if self._is_silent else SILENCE_SECONDS)
                self._receive_line()
            self._is_silent = False
            self._socket.settimeout(SILENCE_SECONDS)
            self._send_whole(encode(request))
            return dict(json.loads(self._receive_line()))
        except (TimeoutError, BlockingIOError):
            if not self._is_silent:
                with suppress(OSError):
                    self._socket.send(GAVE_UP, socket.MSG_DONTWAIT | NO_SIGPIPE)
            self._is_silent = True
            return None

    def _send_whole(self, data: bytes) -> None:
        self._owes_reply = True
        try:
            send(self._socket, data)
        except BaseException:
            self.close()  # Half of a request would garble the next one.
            raise

    def _receive_line(self) -> bytes:
        chunks = [b""]
        while not chunks[-1].endswith(b"\n"):
            chunks.append(self._socket.recv(1 << 16))
            if not chunks[-1]:
                raise ConnectionResetError("the agent has closed the connection")
        self._owes_reply = False
        return b"".join(chunks)
