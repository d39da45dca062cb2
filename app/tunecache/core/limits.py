"""Defines the limits on the size of input."""

import sys
from dataclasses import dataclass

from tunecache.core.errors import TooLargeError

MIB = 1 << 20


@dataclass(frozen=True, slots=True)
class Limits:
    """The most that one request or file may contain. An item is one key or one result."""

    max_body_bytes: int = 128 * MIB
    max_keys: int = 50_000
    max_item_bytes: int = MIB
    max_nesting: int = 100

    def check_count(self, count: int) -> None:
        if count > self.max_keys:
            raise TooLargeError(f"more than {self.max_keys:,} keys in one call. Send them in several calls.")

    def check_item(self, what: str, size: int) -> None:
        if size > self.max_item_bytes:
            raise TooLargeError(f"the {what} is {size:,} bytes, over the limit of {self.max_item_bytes:,}.")

    def check_nesting(self, depth: int) -> None:
        if depth > self.max_nesting:
            raise TooLargeError(f"nested more than {self.max_nesting} levels deep.")


# A stored result was checked against the server's limits when it was written.
ALREADY_CHECKED = Limits(max_item_bytes=sys.maxsize, max_nesting=sys.maxsize)
