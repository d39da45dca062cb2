"""Calls the job's agent. If it cannot be reached, this starts one, or else does without."""

import logging
import os
import threading
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from ..protocol import job_config
from ..protocol.job_config import JobConfig
from ..protocol.transport import Channel, Message


class PluginError(Exception):
    """A problem whose message is meant for the user."""


class _Connection:
    """The one connection of this process, which its threads take turns to use."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.config: JobConfig | None = None
        self.channel: Channel | None = None
        self.has_tried_own_agent = False

    def reset_in_child(self) -> None:
        """Give a forked child a connection of its own, to the same agent."""
        self.lock = threading.RLock()
        self.close()
        # If the parent has failed to start an agent, the child would fail too.
        self.has_tried_own_agent &= not (self.config and self.config.address)

    def close(self) -> None:
        if self.channel:
            self.channel.close()
        self.channel = None


_connection = _Connection()
os.register_at_fork(after_in_child=_connection.reset_in_child)


def config() -> JobConfig:
    if _connection.config is None:
        _connection.config = job_config.from_variables(os.environ)
    return _connection.config


def call(method: str, **arguments: Any) -> Message | None:
    """Call a method of `agent/calls.py`, and return its reply. Return None if no agent answers."""
    with _connection.lock:
        reply = _exchange(method, arguments)
        if reply is None and _connection.channel is None and not _connection.has_tried_own_agent:
            _start_own_agent(config(), token=None)
            reply = _exchange(method, arguments)
    if reply and "error" in reply:
        raise PluginError(reply["error"])
    return reply


def notify(method: str, **arguments: Any) -> bool:
    """Tell the agent something that is not worth starting one for. Return whether it was received."""
    with _connection.lock:
        reply = _exchange(method, arguments)
    return reply is not None and "error" not in reply


def enable(settings: dict[str, Any], token: str | None) -> None:
    """Start an agent unless one answers, and tell the processes that this one starts where it is."""
    with _connection.lock:
        if _connection.channel is None:
            # A worker may have been given the variables after it started.
            _connection.config = job_config.from_variables(os.environ)
        if _exchange("status", {}) is None and _connection.channel is None:
            # An inherited epoch means nothing on another server or in another namespace.
            _start_own_agent(
                replace(config() if _is_same_cache(settings) else JobConfig(), **settings), token
            )
        elif not _switch_token(settings, token):
            log("this process already has an agent, so the arguments of tunecache.enable() are ignored.")
        os.environ.update(config().to_variables())


def _switch_token(settings: dict[str, Any], token: str | None) -> bool:
    """Apply the arguments to the agent that is running, and return whether that was possible."""
    labels = settings.get("labels", {}).items()
    if not (labels <= config().labels.items() and _is_same_cache(settings)):
        return False
    return token is None or bool((_exchange("switch_token", {"token": token}) or {}).get("switched"))


def _is_same_cache(settings: dict[str, Any]) -> bool:
    return all(getattr(config(), name) == settings[name] for name in settings.keys() - {"labels"})


@cache
def log(message: str) -> None:
    """Write a warning to Python's log, once for each distinct message."""
    logging.getLogger("tunecache").warning("tunecache: %s", message)


def _exchange(method: str, arguments: dict[str, Any]) -> Message | None:
    if (address := config().address) is None:
        return None
    with suppress(OSError):
        _connection.channel = _connection.channel or Channel(address)
        reply = _connection.channel.exchange({"method": method, "arguments": arguments})
        if reply is None:
            log("the agent does not answer. Until it does, kernels are tuned without the cache.")
        return reply
    _connection.close()
    return None


def _start_own_agent(settings: JobConfig, token: str | None) -> None:
    _connection.has_tried_own_agent = True
    try:
        from . import own_agent  # It loads subprocess and multiprocessing, which most processes do not need.

        _connection.config = own_agent.start(settings, token, log)
    except Exception as error:
        _connection.config = replace(settings, address=None)
        log(f"{error} Kernels are tuned without the cache.")
