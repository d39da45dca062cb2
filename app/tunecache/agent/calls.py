"""The calls that a process's plugins can make to the agent. Each public method is one call."""

from collections.abc import Sequence
from typing import Any

from tunecache.agent import plugin_results
from tunecache.agent.agent import Agent
from tunecache.agent.messages import describe
from tunecache.agent.plugin_results import parse_key
from tunecache.agent.stores import JobEndedError
from tunecache.core.entries import Result
from tunecache.plugins.transport import Message


class Process:
    """One connected process."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    def status(self, kind: str | None = None) -> Message:
        return {"available": self._agent.results.is_available(kind), "epoch": self._agent.remote.epoch}

    def installed(self, plugin: str) -> None:
        self._agent.installed_plugins.add(plugin)

    def warn(self, message: str) -> None:
        self._agent.messages.warn(message)

    def fail(self, message: str) -> None:
        self._agent.messages.fail(message)

    def unshared(self, kernel: str, seconds: float) -> None:
        self._agent.unshared_seconds[kernel] += seconds

    # Triton, Inductor, Helion and FlashInfer

    def look_up(self, key: Sequence[str]) -> Message | None:
        parsed = parse_key(key)
        if (text := self._agent.results.look_up(parsed)) is None:
            return None
        is_valid = plugin_results.is_valid(parsed, text)
        return {"text": text, "digest": parsed.digest, "id": Result(text, None).id, "is_valid": is_valid}

    def count_hit(self, key: Sequence[str]) -> None:
        self._agent.results.count_hit(parse_key(key))

    def put(self, key: Sequence[str], result: str, seconds: float | None = None) -> Message:
        parsed = parse_key(key)
        winner = self._agent.results.put(parsed, result, seconds)
        return {"winner": winner if winner and plugin_results.is_valid(parsed, winner) else None}

    def put_pending(self, key: Sequence[str], result: str, seconds: float | None = None) -> None:
        self._agent.results.put_pending(self, parse_key(key), result, seconds)

    def withdraw_pending(self, key: Sequence[str]) -> None:
        self._agent.results.withdraw_pending(self, parse_key(key))

    def discard(self, key: Sequence[str]) -> None:
        self._agent.results.usage.add_discarded(parse_key(key))

    def frozen_miss(self, key: Sequence[str]) -> None:
        self._agent.refused_kernels += 1
        self._agent.results.usage.add_refused_miss(parse_key(key))

    def claim(self, key: Sequence[str], is_rank: bool) -> Message:
        return {"state": self._agent.results.claim(self, parse_key(key), is_rank=is_rank)}

    def progress(self) -> None:
        self._agent.results.claims.record_progress(self)

    def release(self, key: Sequence[str]) -> None:
        self._agent.results.claims.release(self, parse_key(key))

    # JAX

    def begin_compile(self, request: Message, has_own_directory: bool) -> Message:
        return self._agent.xla().begin_compile(self, request, has_own_directory=has_own_directory)

    def export_entries(self, request: Message) -> Message:
        return self._agent.xla().export_entries(request)

    def adopt_entries(self, request: Message, packed: str) -> None:
        self._agent.xla().adopt_entries(self, request, packed)

    def begin_agreed_compile(self, request: Message) -> Message:
        return self._agent.xla().begin_agreed_compile(self, request)

    def end_compile(
        self,
        directory: str | None,
        missed: bool,
        seconds: float | None = None,
        module_dump: str | None = None,
    ) -> None:
        self._agent.xla().end_compile(directory, missed=missed, seconds=seconds, module_dump=module_dump)
        self._agent.wake()


def handle(process: Process, method: str, arguments: dict[str, Any]) -> Message:
    """Make a call, and return its reply. No error may end the agent."""
    if method.startswith("_") or not hasattr(Process, method):
        return {"error": "the job's tunecache is of another release than `tunecache run`."}
    try:
        return getattr(process, method)(**arguments) or {}
    except JobEndedError:
        return {}
    except Exception as error:
        return {"error": describe(error)}
