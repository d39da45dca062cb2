"""Loads and shares compiled code, through the agent.

No function here raises an error or warns that a kernel is tuned: a failure only costs a compile.
"""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ..protocol.interruptions import reraise_if_from_signal_handler
from . import connection, host, keys, reports
from .connection import PluginError


class Key(NamedTuple):
    """What an artifact is stored under. Its name and device are for listings and for `invalidate`."""

    kind: str
    key: str
    name: str
    device: str


class Artifact(NamedTuple):
    """An artifact that has passed its checksum. Its files stay in `folder` until the job ends."""

    id: str
    variant: str
    folder: Path


class Status(NamedTuple):
    """What this job may do with compiled code."""

    loads: bool = False
    publishes: bool = False
    # A --warm job that publishes must build what the server lacks, so it skips the framework's own cache.
    skips_own_cache: bool = False
    code_epoch: str | None = None  # This is the last one that the machine has seen, if any.
    stamp: str = ""  # Code that this job saves in a framework's own cache is marked with this.

    def is_current(self, stamp: str) -> bool:
        """Return whether code with this mark was built since all artifacts were last retired."""
        return self.code_epoch in (None, stamp)


@contextmanager
def catch_errors() -> Iterator[None]:
    """Turn any error in the block into a warning, which fails no run."""
    try:
        yield
    except Exception as error:
        reraise_if_from_signal_handler(error)
        cause = str(error) if isinstance(error, PluginError) else f"{error!r}."
        reports.warn(f"some compiled code is not shared: {cause}")


def status() -> Status:
    with catch_errors():
        return Status(**(connection.call("artifact_status") or {}))
    return Status()


def key(kind: str, *, name: str, device: str, parts: Mapping[str, object]) -> Key:
    """Return the key of code whose bytes depend on this machine's description, `device` and `parts`.

    This may raise an error, so call it under `catch_errors`.
    """
    text = json.dumps([kind, device, host.describe(), parts], sort_keys=True)
    return Key(kind, hashlib.sha256(text.encode()).hexdigest(), name, device)


def find(key: Key) -> list[Artifact]:
    """Return the key's artifacts, the newest first.

    If one of them cannot be used, build the code and call `share`, which then replaces it.
    """
    with catch_errors():
        reply = connection.call("find_artifacts", kind=key.kind, key=key.key) or {}
        return [
            Artifact(**{**fields, "folder": Path(fields["folder"])}) for fields in reply.get("artifacts", ())
        ]
    return []


def count_reuse(artifact: Artifact, load_seconds: float) -> None:
    """Report that an artifact has replaced a compile. `load_seconds` includes the call to `find`."""
    connection.notify("count_reuse", artifact_id=artifact.id, load_seconds=load_seconds)


def share(
    key: Key,
    files: Mapping[str, bytes | Path],
    *,
    seconds: float,
    variant: str = "",
    choices: Iterable[tuple[keys.Key, str]] = (),
    **options: Any,
) -> None:
    """Hand code that this process has built to the agent, which uploads it in the background.

    `seconds` leaves out tuning, and the building of other artifacts. `choices` has the key and the result of
    each tuning result that is built in. Call this whatever the status is, since the job's summary counts it.
    """
    if reports.is_tuning():  # A search's time already includes the compiles of its candidates.
        seconds = 0.0
    with catch_errors():
        outgoing = (connection.call("offer_artifact", seconds=seconds) or {}).get("folder")
        if outgoing is None:
            return
        folder = Path(tempfile.mkdtemp(dir=outgoing))
        for name, content in files.items():
            if isinstance(content, Path):
                shutil.copyfile(content, folder / name)
            else:
                (folder / name).write_bytes(content)
        connection.call(
            "share_artifact",
            key=key,
            variant=variant,
            folder=str(folder),
            seconds=seconds,
            choices=list(choices),
            **options,
        )
