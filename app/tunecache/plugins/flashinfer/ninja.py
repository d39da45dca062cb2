"""Asks ninja about a module's build, and changes nothing."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

_TIMEOUT_SECONDS = 60
_STEP = "step: "


@dataclass(frozen=True, slots=True)
class Ninja:
    """A module's build file, and the folder in which ninja runs it and keeps its records."""

    file: Path
    folder: Path

    def commands(self) -> list[str]:
        """Return every command of a build from nothing, in order."""
        return self._ask("-t", "commands")

    def count_pending(self) -> int:
        """Return how many of the commands a build would run now."""
        return sum(line.startswith(_STEP) for line in self._ask())

    def files_read(self) -> set[str]:
        """Return the sources and headers that the compilers reported in the last build."""
        return {line.strip() for line in self._ask("-t", "deps") if line.startswith(" ")}

    def _ask(self, *arguments: str) -> list[str]:
        return subprocess.run(
            ["ninja", "-n", "-f", str(self.file.resolve()), *arguments],
            cwd=self.folder,
            env=os.environ | {"NINJA_STATUS": _STEP},
            capture_output=True,
            text=True,
            timeout=_TIMEOUT_SECONDS,
            check=True,
        ).stdout.splitlines()
