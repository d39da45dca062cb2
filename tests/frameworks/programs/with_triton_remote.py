"""Runs `with_triton.py`, and has a backend for TRITON_REMOTE_CACHE_BACKEND to name."""

import os
import runpy
from pathlib import Path

from triton.runtime.cache import RemoteCacheBackend


class Folder(RemoteCacheBackend):
    def __init__(self, key):
        self.folder = Path(os.environ["REMOTE_FOLDER"], key)

    def get(self, filenames):
        return {name: path.read_bytes() for name in filenames if (path := self.folder / name).exists()}

    def put(self, filename, data):
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / filename).write_bytes(data)


if __name__ == "__main__":
    runpy.run_path(str(Path(__file__).with_name("with_triton.py")))
