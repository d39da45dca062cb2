"""Copies in this process's memory, least recently used out first."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping

_OVERHEAD_BYTES = 300  # of Python's objects, for each copy


class MemoryTier:
    def __init__(self, max_bytes: int) -> None:
        self._room = max_bytes
        self._copies: OrderedDict[str, bytes] = OrderedDict()

    def get(self, scope: str, digests: Iterable[str]) -> dict[str, bytes]:
        found = {}
        for digest in digests:
            name = scope + digest
            if (copy := self._copies.get(name)) is not None:
                self._copies.move_to_end(name)
                found[digest] = copy
        return found

    def put(self, scope: str, copies: Mapping[str, bytes]) -> None:
        for digest, copy in copies.items():
            name = scope + digest
            if name not in self._copies:
                self._copies[name] = copy
                self._room -= len(copy) + _OVERHEAD_BYTES
        while self._room < 0:
            self._room += len(self._copies.popitem(last=False)[1]) + _OVERHEAD_BYTES
