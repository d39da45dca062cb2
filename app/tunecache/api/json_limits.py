"""Checks JSON against the limits without parsing it, because a few bytes can parse into a lot of memory."""

import re
from itertools import accumulate

from tunecache.core.errors import TooLargeError
from tunecache.core.limits import Limits

_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b"[]{},")
_NOT_SYNTAX = bytes(byte for byte in range(256) if byte not in b'[]{},:"')
_DEPTH_CHANGE = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_FLAT_OBJECTS = re.compile(rb"(?:\{\})++")  # A run of empty objects is no deeper than one.
_SLICE_BYTES = 1 << 16
_FIELDS_PER_OBJECT = 40
_SPARE_FIELDS = 5000


class JsonLimitChecker:
    """Tracks the nesting depth and item count of UTF-8 JSON that arrives in chunks."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._depth = 0
        self._containers = 0
        self._punctuation = 0
        self._fields = 0
        self._in_string = False
        self._open_escape = b""

    def feed(self, data: bytes) -> None:
        """Check the next chunk, and raise TooLargeError as soon as a limit is exceeded."""
        for start in range(0, len(data), _SLICE_BYTES):
            self._check(data[start : start + _SLICE_BYTES])

    def _check(self, data: bytes) -> None:
        data = self._open_escape + data
        if b"\\" in data:
            data = data.replace(b"\\\\", b"..").replace(b'\\"', b"..")
        self._open_escape = b"\\" if data.endswith(b"\\") else b""
        # Most strings are empty once only these bytes are left, and dropping two quotes changes no state.
        pieces = data.translate(None, _NOT_SYNTAX).replace(b'""', b"").split(b'"')
        outside_strings = pieces[1::2] if self._in_string else pieces[::2]
        structure = b"".join(outside_strings)
        punctuation = structure.translate(None, _NOT_STRUCTURE)
        if len(pieces) % 2 == 0:  # The slice has an odd number of quotes.
            self._in_string = not self._in_string
        brackets = _FLAT_OBJECTS.sub(b"{}", punctuation.replace(b",", b""))
        depths = list(accumulate(map(_DEPTH_CHANGE.__getitem__, brackets), initial=self._depth))
        self._depth = depths[-1]
        self._limits.check_nesting(max(depths))
        # Estimate the number of keys. Each is one object with a few fields, and the subtractions allow for
        # the fields around the list.
        self._containers += punctuation.count(b"{") + punctuation.count(b"[")
        self._punctuation += len(punctuation)
        self._limits.check_count(max(self._containers - 3, self._punctuation // 10 - 10))
        # Every unknown field becomes an error of its own, while no other thread can run.
        self._fields += structure.count(b":")
        if self._fields > _FIELDS_PER_OBJECT * self._containers + _SPARE_FIELDS:
            raise TooLargeError(f"an object has over {_SPARE_FIELDS:,} fields, which no request needs.")
