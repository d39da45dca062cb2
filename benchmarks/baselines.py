"""Starts the servers that tunecache is compared with."""

import os
import socket
import sys
from collections.abc import Mapping

from tests.support.nginx import Nginx
from tests.support.processes import ROOT, Process


class Uvicorn(Process):
    """A process that serves one of `baseline_apps` with the same uvicorn options as tunecache."""

    def __init__(self, factory: str, **variables: str) -> None:
        super().__init__()
        self.factory = factory
        self.variables = variables
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self) -> "Uvicorn":
        command = [sys.executable, "-m", "uvicorn", "--factory", f"benchmarks.baseline_apps:{self.factory}"]
        command += ["--app-dir", ROOT, "--port", self.port, "--loop", "uvloop", "--http", "httptools"]
        command += ["--no-access-log", "--no-server-header", "--no-proxy-headers"]
        self.spawn(command, os.environ | self.variables)
        return self.wait_ready(self._is_listening)

    def _is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def static_files(bodies: Mapping[str, bytes], *, sendfile: bool = False) -> Nginx:
    """Return an nginx that serves each body at its path."""
    nginx = Nginx(
        lambda port: (
            "open_file_cache max=2000; keepalive_requests 100000000; default_type application/json;\n"
            f"sendfile {'on' if sendfile else 'off'}; server {{ listen 127.0.0.1:{port}; root static; }}"
        )
    )
    for path, body in bodies.items():
        file = nginx.folder / "static" / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(body)
    return nginx
