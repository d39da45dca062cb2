"""The socket between a process and its agent. Each request and each reply is one line of JSON.

While the agent works on a request, it sends blanks. Silence therefore means that it is paused or stuck.
"""

import _socket
import json
import os
import struct
import sys
from contextlib import suppress
from typing import Any

from .interruptions import reraise_if_from_signal_handler
from .own_socket import OwnSocket

Message = dict[str, Any]

HEARTBEAT_SECONDS = 0.5
# A process sends this line when it stops waiting, so that the agent learns later what it has missed.
GAVE_UP = b"gave up\n"
# A script may have restored the default action of SIGPIPE, which would end its process.
NO_SIGPIPE = getattr(_socket, "MSG_NOSIGNAL", 0)
SILENCE_SECONDS = 5.0
_CREDENTIALS = struct.Struct("iII")  # These are the process, user and group ids of Linux's `struct ucred`.


def abstract_address(path: str) -> str:
    """Return the name in Linux's abstract namespace on which the agent at `path` listens too.

    That name needs no disk, and no cleaner can remove it. The file is for a process in a network namespace
    of its own, which cannot see the name.
    """
    return f"\0{path}"


def peer(connection: _socket.socket) -> int | None:
    """Return the id of the process at the other end. Raise PermissionError if it is another user's.

    Outside Linux, the id is not known, and the mode of the socket's file keeps other users out.
    """
    if sys.platform != "linux":
        return None
    credentials = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, _CREDENTIALS.size)
    process, user, _ = _CREDENTIALS.unpack(credentials)
    if user != os.geteuid():
        raise PermissionError("the other end of the socket belongs to another user")
    return int(process)


def send(connection: _socket.socket, data: bytes) -> None:
    connection.sendall(data, NO_SIGPIPE)


def encode(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"


class Channel:
    """A process's connection to an agent. Its methods raise OSError if the agent is gone."""

    def __init__(self, address: str) -> None:
        self._socket = OwnSocket(_socket.socket(_socket.AF_UNIX))
        self._owner = os.getpid()
        self._owes_reply = False
        self._is_silent = False
        try:
            self._socket.settimeout(SILENCE_SECONDS)
            if sys.platform != "linux" or self._socket.connect_ex(abstract_address(address)) != 0:
                self._socket.connect(address)
            peer(self._socket)
        except BaseException:
            self.close()
            raise

    def is_usable(self) -> bool:
        """Return false if the descriptor has been closed, or if this is a copy in a forked child."""
        return self._owner == os.getpid() and self._socket.is_open()

    def close(self) -> None:
        self._socket.close()

    def exchange(self, request: bytes) -> Message | None:
        """Return the agent's reply, or None if it is silent. Only the first silence is waited for."""
        try:
            if self._owes_reply:  # The last call timed out, or was interrupted by a signal.
                self._socket.settimeout(0 if self._is_silent else SILENCE_SECONDS)
                self._receive_line()
            self._is_silent = False
            self._socket.settimeout(SILENCE_SECONDS)
            self._send_whole(request)
            return dict(json.loads(self._receive_line()))
        except (TimeoutError, BlockingIOError) as error:
            reraise_if_from_signal_handler(error)
            if not self._is_silent and self._socket.is_open():
                with suppress(OSError):
                    self._socket.send(GAVE_UP, _socket.MSG_DONTWAIT | NO_SIGPIPE)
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
            chunks.append(self._socket.recv(1 << 16) if self._socket.is_open() else b"")
            if not chunks[-1]:
                raise ConnectionResetError("the connection to the agent is closed")
        self._owes_reply = False
        return b"".join(chunks)
