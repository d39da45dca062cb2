"""Hosts the agent of a process that has no `tunecache run`. `plugins/common/own_agent.py` starts this.

Standard input is a socket to that process, which sends the job's settings. The job ends when the socket does.
"""

import json
import os
import signal
import socket
import threading
from contextlib import suppress
from dataclasses import replace

from tunecache.agent import threads
from tunecache.agent.agent import Agent
from tunecache.agent.command import Command
from tunecache.agent.messages import describe
from tunecache.plugins.protocol import transport
from tunecache.plugins.protocol.job_config import JobConfig
from tunecache.plugins.protocol.variables import AGENT_VARIABLE


def main() -> None:
    # A scheduler sends these to every process of a job, which may still tune as it shuts down.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    owner = socket.socket(fileno=0)
    owner.setblocking(True)
    lock = threading.Lock()

    def tell(**message: object) -> None:
        with lock, suppress(OSError):
            transport.send(owner, transport.encode(message))

    try:
        request = json.loads(owner.makefile("rb").readline())
        # Only `run` can act on these options.
        config = replace(JobConfig(**request["config"]), strict=False, write_lock=None)
        command = Command(request["program"], is_running=True)
        agent = Agent(
            config, command, request["token"], lambda line: tell(log=line.removeprefix("warning: "))
        )
        tell(config=agent.prepare()[AGENT_VARIABLE])
    except Exception as error:
        tell(error=describe(error))
        return
    with suppress(OSError):
        owner.recv(1)
    finishing = threads.start(lambda: agent.finish(None))
    while finishing.is_alive():
        tell()
        finishing.join(transport.HEARTBEAT_SECONDS)


main()
os._exit(0)  # The process that waits for this one need not wait for Python's slow shutdown.
