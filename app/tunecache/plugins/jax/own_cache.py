"""Marks the executables in JAX's own cache directory with what they were built from.

The mark follows the compressed executable, as a frame that zstd skips and that zlib never reaches. So the
file keeps its name, and a Python without tunecache loads it as usual.
"""

import json
import struct
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from jax._src import lru_cache

from ..common import artifacts, compat

NEEDS: compat.Needs = {lru_cache: ["_CACHE_SUFFIX"], lru_cache.LRUCache: ["self._path"]}

_FRAME_START = struct.Struct("<II")
_SKIPPABLE_FRAME = 0x184D2A50
_END = struct.Struct("<I12s")  # These are the length of the mark, and a signature.
_SIGNATURE = b"tunecache v1"

Mark = dict[str, Any]


@dataclass(frozen=True, slots=True)
class MarkedCache:
    """One compile's view of JAX's cache, which hides the executables whose marks are not accepted."""

    cache: Any
    accepts: Callable[[Mark], bool]
    new_mark: Callable[[], Mark]
    found_keys: set[str]

    def get(self, key: str) -> bytes | None:
        if (content := self.cache.get(key)) is None:
            return None
        self.found_keys.add(key)
        with artifacts.catch_errors():
            if (mark := _read_mark(content)) and self.accepts(mark):
                return bytes(content)
        return None

    def put(self, key: str, content: bytes) -> None:
        with artifacts.catch_errors():
            content += _frame(self.new_mark())
        if key in self.found_keys:  # It was of no use, and JAX never overwrites a file.
            with suppress(OSError):
                (self.cache._path / f"{key}{lru_cache._CACHE_SUFFIX}").unlink()
        self.cache.put(key, content)


def _frame(mark: Mark) -> bytes:
    packed = zlib.compress(json.dumps(mark).encode())
    payload = packed + _END.pack(len(packed), _SIGNATURE)
    return _FRAME_START.pack(_SKIPPABLE_FRAME, len(payload)) + payload


def _read_mark(content: bytes) -> Mark | None:
    if content.endswith(_SIGNATURE):
        with suppress(struct.error, zlib.error):
            length, _ = _END.unpack(content[-_END.size :])
            return dict(json.loads(zlib.decompress(content[-_END.size - length : -_END.size])))
    return None
