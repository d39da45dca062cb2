"""Starts an agent for a process that has none, as a process of its own that ends with this one."""

import _socket
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import asdict
from importlib.util import find_spec
from multiprocessing.util import Finalize
from pathlib import Path

from ..protocol import transport
from ..protocol.job_config import JobConfig
from ..protocol.own_socket import OwnSocket
from ..protocol.transport import Message

# The fork makes the agent no child of this process, which may wait for all its children. This process's
# import path comes last, so that none of its files can take the place of a standard module.
_PROGRAM = (
    "import os, sys; os.fork() and os._exit(0); sys.path += sys.argv[1:]; import tunecache.agent.__main__"
)
_START_SECONDS = 60.0  # Python's imports may be slow on a network disk.


class NoAgentError(Exception):
    """The agent could not be started. The message says why."""


def start(config: JobConfig, token: str | None, log: Callable[[str], None]) -> JobConfig:
    """Return the config that leads to the new agent."""
    connection = _spawn()
    os.register_at_fork(after_in_child=connection.close)  # A child's copy would keep the agent alive.
    # The first argument is the script's name, or else an option such as -c.
    script = next(iter(sys.argv), "")
    program = sys.executable if script[:1] in ("", "-") else script
    messages = _messages(connection)
    with suppress(OSError):
        connection.settimeout(_START_SECONDS)
        transport.send(
            connection, transport.encode({"config": asdict(config), "token": token, "program": program})
        )
    for message in messages:
        if "log" in message:
            log(message["log"])
        elif "error" in message:
            raise NoAgentError(message["error"])
        else:
            connection.settimeout(None)
            _keep_until_exit(connection, messages, log)
            return JobConfig(**json.loads(message["config"]))
    connection.close()
    raise NoAgentError(f"{sys.executable} did not start tunecache's agent.")


def _spawn() -> OwnSocket:
    spec = find_spec("tunecache")
    # A bundled application's executable would start the application again.
    if spec is None or spec.origin is None or getattr(sys, "frozen", False):
        raise NoAgentError(
            "the agent of `tunecache run` has ended or is on another machine, "
            "and this Python cannot start its own, since it has no tunecache."
        )
    # The installed packages come before the program's own folders, which may hold other releases of them.
    folders = [os.path.abspath(folder) for folder in sys.path]  # noqa: PTH100
    folders.sort(key=lambda folder: not folder.startswith(os.path.join(sys.prefix, "lib")))  # noqa: PTH118
    path = [str(Path(spec.origin).parents[1]), *folders]
    ours, theirs = map(OwnSocket, _socket.socketpair())
    with closing(theirs):
        subprocess.run(
            [sys.executable, "-S", "-P", "-c", _PROGRAM, *path],
            env={name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            timeout=_START_SECONDS,
            check=False,
        )
    return ours


def _messages(connection: OwnSocket) -> Iterator[Message]:
    """Yield the agent's messages until it ends, the timeout passes, or the program closes the socket."""
    unread = b""
    with suppress(OSError, ValueError):
        # The socket is read only once there is something to read, since its number may be reused meanwhile.
        waiter = select.poll()
        waiter.register(connection, select.POLLIN)
        while waiter.poll(None if (seconds := connection.gettimeout()) is None else 1000 * seconds):
            if not (connection.is_open() and (received := connection.recv(1 << 16))):
                return
            *lines, unread = (unread + received).split(b"\n")
            yield from map(json.loads, lines)


def _keep_until_exit(connection: OwnSocket, messages: Iterator[Message], log: Callable[[str], None]) -> None:
    """Log the agent's messages as they come. At exit, wait for it while it shows signs of life."""
    heard_at = 0.0

    def listen() -> None:
        nonlocal heard_at
        for message in messages:
            heard_at = time.monotonic()
            if "log" in message:
                log(message["log"])

    def finish() -> None:
        nonlocal heard_at
        heard_at = time.monotonic()
        if not connection.is_open():
            return
        with suppress(OSError):
            connection.shutdown(_socket.SHUT_WR)
        while listener.is_alive() and time.monotonic() < heard_at + transport.SILENCE_SECONDS:
            listener.join(transport.HEARTBEAT_SECONDS)

    listener = threading.Thread(target=listen, name="tunecache", daemon=True)
    # The thread inherits this mask. It would otherwise take the signals that the program blocks to wait for.
    programs_mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        listener.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, programs_mask)
    # Unlike `atexit`, this also runs in the children of `multiprocessing`, and never in a forked child.
    Finalize(None, finish, exitpriority=0)
