"""A simulated machine that starts with nothing, and runs one of the programs."""

import json
import os
import secrets
import shutil
import site
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tests.support.server import COMMAND, environment


@dataclass(frozen=True, slots=True)
class Run:
    """What a program reported, how long its process took, and what `tunecache run --json` counted."""

    release: str
    compile_seconds: float
    misses: int
    outputs: Sequence[Sequence[float]]
    process_seconds: float
    summary: Mapping[str, object]
    warnings: Sequence[str]

    def count(self, name: str) -> int:
        return self.summary.get(name, 0)


class Machine:
    """A home, a temporary folder and caches, which are at `path` only while the machine runs a program.

    In between they are in `disk`, which no program is told of. So no path that one machine has saved in a
    cache leads anywhere on another.
    """

    def __init__(self, parent: Path, *, path: Path | None = None) -> None:
        self.path = path or parent / secrets.token_hex(4)
        self.disk = parent / secrets.token_hex(4)
        for name in ("home", "tmp"):
            (self.disk / name).mkdir(parents=True)

    def __enter__(self) -> "Machine":
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.disk)

    def run(self, command: Sequence[object], variables: Mapping[str, str]) -> Run:
        """Run the command, under `tunecache run` if the variables name a server."""
        has_server = "TUNECACHE_URL" in variables
        if has_server:
            command = [*COMMAND, "run", "--json", "--", *command]
        own = {
            "HOME": str(self.path / "home"),
            "TMPDIR": str(self.path / "tmp"),
            "TUNECACHE_DIR": str(self.path / "tunecache"),
            "TORCHINDUCTOR_CACHE_DIR": str(self.path / "inductor"),
        }
        # Files take the output, since a compile worker could hold a pipe open after the process has ended.
        self.disk.rename(self.path)
        try:
            with (self.path / "stdout").open("w") as stdout, (self.path / "stderr").open("w") as stderr:
                started = time.perf_counter()
                status = subprocess.call(
                    command,
                    cwd=self.path,
                    env=common_environment() | own | dict(variables),
                    stdout=stdout,
                    stderr=stderr,
                )
                seconds = time.perf_counter() - started
        finally:
            self.path.rename(self.disk)
        errors = (self.disk / "stderr").read_text()
        assert status == 0, errors[-10_000:]
        return Run(
            **_last_json((self.disk / "stdout").read_text()),
            process_seconds=seconds,
            summary=_last_json(errors) if has_server else {},
            warnings=[line for line in errors.splitlines() if line.startswith("tunecache: warning")],
        )


def common_environment() -> dict[str, str]:
    """Return this process's environment without its caches, but with its packages and downloaded models."""
    inherited = {name: value for name, value in environment().items() if "CACHE" not in name}
    return inherited | {
        "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONDONTWRITEBYTECODE": "",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # Several workloads may share a GPU.
    }


def _last_json(output: str) -> dict[str, object]:
    return json.loads([line for line in output.splitlines() if line.startswith('{"')][-1])
