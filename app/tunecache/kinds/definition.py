"""Defines what the rest of tunecache needs to know about a kind of key."""

from collections.abc import Callable
from dataclasses import dataclass

from tunecache.core.entries import Result
from tunecache.core.keys import Key
from tunecache.core.limits import Limits
from tunecache.core.statistics import KeyDimensions, Reason


@dataclass(frozen=True, slots=True)
class Kind:
    """The rules for one compiler's keys and results. The defaults suit every compiler but XLA."""

    name: str
    # Raises InvalidInputError for a key that this compiler would never look up.
    check_key: Callable[[Key, Limits], None]
    # Validates a result, or raises InvalidInputError.
    read_result: Callable[[str | bytes, Limits], Result]
    # Returns the part of a result that holds the chosen config. Two results conflict if this differs.
    config: Callable[[Result], str | bytes]
    # Returns why the first key missed, given a stored key with the same hlo but another device or version.
    miss_reason: Callable[[KeyDimensions, KeyDimensions], Reason]

    # Returns a config as people should see it, or None if `config` or the result's text is good as it is.
    describe: Callable[[Result], str | None] = lambda result: None

    # Whether XLA's files can hold the entries. Such entries stand for HLO, so models can be linked to them.
    in_xla_files: bool = False
    # Whether a key's hlo is HLO text, which can be parsed and compared.
    hlo_is_text: bool = False
    # Whether the compiler looks up (device, hlo) alone, and may accept the entry of any version.
    has_variants: bool = False
    # Whether an entry may be written under its digest, without its key.
    digest_only: bool = False
