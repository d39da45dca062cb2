"""Calls the job's agent. If it cannot be reached, this starts one, or else does without."""

import logging
import os
import threading
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from ..protocol import job_config, transport, variables
from ..protocol.interruptions import reraise_if_from_signal_handler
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
        self.is_busy = False
        self.has_tried_own_agent = False
        self.has_failed_to_start_agent = False

    def reset_in_child(self) -> None:
        """Give a forked child a connection of its own, to the same agent."""
        self.lock = threading.RLock()
        self.is_busy = False
        self.start_over()

    def start_over(self) -> None:
        """Drop a connection that has ended through no fault of the agent, which may then end too."""
        self.close()
        self.has_tried_own_agent = self.has_failed_to_start_agent

    def close(self) -> None:
        if self.channel:
            self.channel.close()
        self.channel = None


_connection = _Connection()
os.register_at_fork(after_in_child=_connection.reset_in_child)


def config() -> JobConfig:
    """Return the job's config. Until it names an agent, a worker may still be given the job's variable."""
    if _connection.config:
        return _connection.config
    given = job_config.from_variables(variables.current())
    # Without the lock, a slow thread could replace the config of an agent that another has just started.
    with _connection.lock:
        if _connection.config is None and given.address:
            _connection.config = given
        return _connection.config or given


def call(method: str, **arguments: Any) -> Message | None:
    """Call a method of `agent/calls.py`, and return its reply. Return None if no agent answers."""
    with _connection.lock:
        reply = _exchange(method, arguments)
        if reply is None and not (_has_agent() or _connection.has_tried_own_agent):
            _start_own_agent(config(), token=None)
            reply = _exchange(method, arguments)
    if reply and "error" in reply:
        raise PluginError(reply["error"])
    return reply


def notify(method: str, **arguments: Any) -> bool:
    """Tell the agent something that is not worth starting one for. Return whether it was received."""
    try:
        with _connection.lock:
            reply = _exchange(method, arguments)
    except Exception as error:  # The plugins report from places where nothing else would catch this.
        reraise_if_from_signal_handler(error)
        return False
    return reply is not None and "error" not in reply


def enable(settings: dict[str, Any], token: str | None) -> None:
    """Start an agent unless one answers, and tell the processes that this one starts where it is."""
    with _connection.lock:
        if _connection.channel is None:
            # A worker may have been given the variables after it started.
            _connection.config = job_config.from_variables(variables.current())
        if _exchange("status", {}) is None and not _has_agent():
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
    with suppress(Exception):  # A test suite may have a handler that raises an error for every warning.
        logging.getLogger("tunecache").warning("tunecache: %s", message)


def _has_agent() -> bool:
    """Return whether the last call has found an agent, even one that did not answer."""
    return _connection.channel is not None or _connection.is_busy


def _exchange(method: str, arguments: dict[str, Any]) -> Message | None:
    # A signal handler or a finalizer may call in the middle of a call, and would take that one's reply.
    if (address := config().address) is None or _connection.is_busy:
        return None
    request = transport.encode({"method": method, "arguments": arguments})
    try:
        _connection.is_busy = True
        if _connection.channel and not _connection.channel.is_usable():
            _connection.start_over()
        _connection.channel = _connection.channel or Channel(address)
        reply = _connection.channel.exchange(request)
    except Exception as error:  # An audit hook that bans sockets may raise any error.
        reraise_if_from_signal_handler(error)
        _connection.close()
        return None
    finally:
        _connection.is_busy = False
    if reply is None:
        log("the agent does not answer. Until it does, kernels are tuned without the cache.")
    return reply


def _start_own_agent(settings: JobConfig, token: str | None) -> None:
    _connection.has_tried_own_agent = True
    try:
        from . import own_agent  # It loads subprocess and multiprocessing, which most processes do not need.

        _connection.config = own_agent.start(settings, token, log)
    except Exception as error:
        reraise_if_from_signal_handler(error)
        _connection.has_failed_to_start_agent = True
        # The address is kept, since this process may only have run out of descriptors for a moment.
        _connection.config = settings
        log(f"{error} Kernels are tuned without the cache.")
