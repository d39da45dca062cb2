"""Records what XLA was given in a workspace, so that a killed job's results can be told from that.

A record is a file beside XLA's directory, and is copied, restored and lost together with it. Each version has
a name of its own. If a backup is unpacked over a newer workspace, there are two, and neither counts.
"""

import json
import secrets
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tunecache.agent.local.outbox import Origin

OPEN_RECORDS = "record-*.open"

_PREFIX_LENGTH = 8  # A false match would only keep one result of a killed job from being uploaded.


class Record(NamedTuple):
    """What is known about a workspace whose job has not ended."""

    origin: Origin
    dump: str | None
    digest_prefixes: set[str]

    def was_given(self, _name: str, digest: str) -> bool:
        return digest[:_PREFIX_LENGTH] in self.digest_prefixes


def write(workspace: Path, origin: Origin, dump: Path | None, digests: Iterable[str]) -> None:
    earlier = list(workspace.glob("record-*"))
    prefixes = " ".join([digest[:_PREFIX_LENGTH] for digest in digests])
    content = json.dumps([origin.to_json(), dump and str(dump), prefixes]).encode()
    (workspace / f"record-{zlib.crc32(content):08x}-{secrets.token_hex(4)}.open").write_bytes(content)
    for path in earlier:
        path.unlink()


def close(workspace: Path) -> None:
    """Say that the workspace holds no result that is not saved elsewhere."""
    for path in list(workspace.glob(OPEN_RECORDS)):
        path.rename(path.with_suffix(".closed"))


def is_open(workspace: Path) -> bool:
    return any(workspace.glob(OPEN_RECORDS))


def read(workspace: Path) -> Record | None:
    """Return a workspace's open record, or None if it is damaged or not the only one."""
    with suppress(OSError, ValueError):
        (path,) = workspace.glob("record-*")
        content = path.read_bytes()
        if path.name.startswith(f"record-{zlib.crc32(content):08x}-"):
            origin, dump, prefixes = json.loads(content)
            return Record(Origin(**origin), dump, set(prefixes.split()))
    return None
