"""The calls that a process's plugins can make to the agent. Each public method is one call."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tunecache.agent.artifacts.service import Artifacts
from tunecache.agent.local.feeds import JobEndedError
from tunecache.agent.messages import describe
from tunecache.agent.parts import Parts
from tunecache.agent.remote import token_id
from tunecache.agent.results import PluginResults, parse_key, to_submission
from tunecache.agent.xla.compiles import Compiles
from tunecache.core.artifacts import ArtifactKey
from tunecache.core.entries import Result
from tunecache.plugins.protocol.transport import Message


class Process:
    """One connected process."""

    def __init__(
        self,
        parts: Parts,
        results: PluginResults,
        compiles: Compiles,
        artifacts: Artifacts,
        wake: threading.Event,
        process_id: int | None,
    ) -> None:
        """Setting `wake` makes the agent look for new results now."""
        self._parts = parts
        self._results = results
        self._compiles = compiles
        self._artifacts = artifacts
        self._wake = wake
        self._id = process_id

    def status(self) -> Message:
        return {"available": self._results.is_available, "epoch": self._parts.remote.epoch}

    def importing(self) -> None:
        """The import hook calls this before it loads a framework."""
        self._parts.descendants.record_hook(self._id)
        self._artifacts.start_prefetch(self._id)

    def installed(self, plugin: str) -> None:
        self._parts.usage.plugins.add(plugin)

    def failed_to_install(self, plugin: str) -> None:
        self._parts.usage.failed_plugins.add(plugin)

    def turned_off(self, plugin: str) -> None:
        self._parts.usage.turned_off_plugins.add(plugin)

    def warn(self, message: str) -> None:
        self._parts.messages.warn(message)

    def fail(self, message: str) -> None:
        self._parts.messages.fail(message)

    def unshared(self, kernel: str, seconds: float) -> None:
        self._parts.usage.unshared_seconds[kernel] += seconds

    def switch_token(self, token: str) -> Message:
        """Use another token from now on. The token of `run` is not the command's to change."""
        remote = self._parts.remote
        if self._parts.job.command.is_running and token_id(token) != remote.token:
            remote.switch_token(token)
            self._parts.uploader.switch_token()
            self._wake.set()
        return {"switched": token_id(token) == remote.token}

    def end(self) -> None:
        """The listener calls this once the process has closed its connection."""
        self._results.claims.release(self, None)
        self._compiles.end_process(self)
        self._wake.set()

    # Triton, Inductor, Helion and FlashInfer

    def look_up(self, key: Sequence[str]) -> Message | None:
        parsed = parse_key(key)
        if (text := self._results.look_up(parsed)) is None:
            return None
        return {"text": text, "digest": parsed.digest, "id": Result(text, None).id}

    def count_hit(self, key: Sequence[str]) -> None:
        self._results.count_hit(parse_key(key))

    def put(self, key: Sequence[str], result: str, seconds: float | None = None) -> Message:
        return {"winner": self._results.put(parse_key(key), result, seconds)}

    def put_pending(self, key: Sequence[str], result: str, seconds: float | None = None) -> None:
        self._results.put_pending(self, parse_key(key), result, seconds)

    def withdraw_pending(self, key: Sequence[str]) -> None:
        self._results.withdraw_pending(self, parse_key(key))

    def discard(self, key: Sequence[str]) -> None:
        self._parts.usage.add_discarded(parse_key(key))

    def frozen_miss(self, key: Sequence[str]) -> None:
        self._parts.usage.refused_kernels += 1
        self._parts.usage.add_refused_miss(parse_key(key))

    def claim(self, key: Sequence[str], is_rank: bool) -> Message:
        return {"state": self._results.claim(self, parse_key(key), is_rank=is_rank)}

    def progress(self) -> None:
        self._results.claims.record_progress(self)

    def release(self, key: Sequence[str]) -> None:
        self._results.claims.release(self, parse_key(key))

    # Compiled code

    def artifact_status(self) -> Message:
        return self._artifacts.status()

    def find_artifacts(self, kind: str, key: str) -> Message:
        return {"artifacts": self._artifacts.find(ArtifactKey(kind, key))}

    def count_reuse(self, artifact_id: str, load_seconds: float) -> None:
        self._artifacts.count_reuse(artifact_id, load_seconds)

    def offer_artifact(self, seconds: float) -> Message:
        folder = self._artifacts.offer(seconds)
        return {"folder": folder and str(folder)}

    def share_artifact(
        self,
        key: Sequence[str],
        variant: str,
        folder: str,
        seconds: float,
        choices: Sequence[tuple[Sequence[str], str]],
        xla_choices: Sequence[Message] = (),
    ) -> None:
        built_in = [to_submission(parse_key(fields), result) for fields, result in choices]
        if xla_choices:
            from tunecache.agent.xla.choices import from_fields  # It loads protobuf.

            built_in += from_fields(xla_choices)
        self._artifacts.share(key, variant, Path(folder), seconds, built_in)

    # JAX

    def begin_compile(self, request: Message, has_own_directory: bool) -> Message:
        return self._compiles.begin_compile(self, request, has_own_directory=has_own_directory)

    def export_entries(self, request: Message) -> Message:
        return self._compiles.export_entries(request)

    def adopt_entries(self, request: Message, packed: str) -> None:
        self._compiles.adopt_entries(self, request, packed)

    def begin_agreed_compile(self, request: Message) -> Message:
        return self._compiles.begin_agreed_compile(self, request)

    def end_compile(
        self, directory: str | None, missed: bool, seconds: float | None, module_dump: str | None
    ) -> None:
        self._compiles.end_compile(directory, missed=missed, seconds=seconds, module_dump=module_dump)
        self._wake.set()

    def find_choices(self, directory: str | None, has_dump: bool, module_dump: str | None) -> Message:
        return self._compiles.find_choices(directory, has_dump=has_dump, module_dump=module_dump)

    def check_choices(self, request: Message, is_rank: bool, built_from: Message) -> Message:
        return {"hold": self._compiles.check_choices(self, request, built_from, is_rank=is_rank)}

    def count_choices(self, request: Message, choices: list[Message]) -> None:
        self._compiles.count_choices(request, choices)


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
