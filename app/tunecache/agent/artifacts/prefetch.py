"""Downloads what the last job of the same program used, while this one is still importing its framework.

The list of that job's keys is stored as an artifact, so only a token that may publish can write one.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from tunecache.agent import threads
from tunecache.agent.artifacts.downloads import Downloads
from tunecache.agent.artifacts.lookups import Lookups
from tunecache.core.artifacts import MAX_KEYS_PER_LOOKUP, PREFETCH_LIST, Artifact, ArtifactKey
from tunecache.core.limits import MIB
from tunecache.plugins.protocol import cpu_info

_FILE_NAME = "keys.json"
_THREADS = 4
_MAX_BYTES = 1024 * MIB  # The list is a guess, which may be wrong.


@dataclass(frozen=True, slots=True)
class Program:
    """A program on one model of machine. Each command line is a variant of its key."""

    name: str
    key: ArtifactKey
    variant: str

    @classmethod
    def of(cls, process_id: int | None, toolchain: str | None) -> "Program":
        arguments = os.fsdecode(Path(f"/proc/{process_id}/cmdline").read_bytes()).split("\0")
        # Folders differ between machines, and so may the name of Python itself.
        names = [argument.rpartition("/")[2] for argument in arguments[1:]]
        name = next((name for name in names if not name.startswith("-")), "")
        gpus = {
            path.read_text().partition("\n")[0]  # This line has the model.
            for path in Path("/proc/driver/nvidia/gpus").glob("*/information")
        }
        cpus = {processor.get("model name", "") for processor in cpu_info.processors()}
        key = ArtifactKey(PREFETCH_LIST, _hash([name, toolchain, sorted(gpus | cpus)]))
        # After -c, the argument is the program's text, which may hold a secret.
        return cls(name if name.endswith(".py") else "python", key, _hash(names)[:16])


class Prefetch:
    """One job's guess at the keys that it will need."""

    def __init__(self, program: Program, lookups: Lookups, downloads: Downloads) -> None:
        self.program = program
        self._lookups = lookups
        self._downloads = downloads
        self.own_list: Artifact | None = None  # This is the list of the same command line.
        self.expected: Sequence[ArtifactKey] = ()

    def run(self) -> None:
        with suppress(OSError, ValueError, TypeError):  # A list that cannot be read gets replaced.
            lists = self._lookups.look_ahead([self.program.key])
            self.own_list = next((found for found in lists if found.variant == self.program.variant), None)
            for folder in self._downloads.unpack([self.own_list] if self.own_list else lists[:1]).values():
                keys = json.loads((folder / _FILE_NAME).read_bytes())
                self.expected = [ArtifactKey(*key) for key in keys[:MAX_KEYS_PER_LOOKUP]]
                self._lookups.expect(self.expected)
                self._download(self._lookups.look_ahead(self.expected))

    def _download(self, found: Sequence[Artifact]) -> None:
        totals = accumulate(artifact.size for artifact in found)
        queue = iter([artifact for artifact, total in zip(found, totals, strict=True) if total <= _MAX_BYTES])

        def work() -> None:
            with suppress(OSError, ValueError):
                for artifact in queue:
                    self._downloads.prefetch(artifact)

        for _ in range(_THREADS):
            threads.start(work)


def write_list(keys: Iterable[ArtifactKey], folder: Path) -> None:
    (folder / _FILE_NAME).write_text(json.dumps(list(keys)[:MAX_KEYS_PER_LOOKUP]))


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
