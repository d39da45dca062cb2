"""Reads a message that is formatted as protobuf prints it, several times faster than the full parser.

In such text the fields are in the order of their numbers, so the stored text and binary forms can be built by
concatenating those of the fields. Parsed fields are cached, because most results share most fields.
"""

import functools
import re
from typing import NamedTuple

from tunecache.core.errors import InvalidInputError
from tunecache.core.limits import Limits
from tunecache.kinds.xla.proto import messages, wire
from tunecache.kinds.xla.proto import text as textproto
from tunecache.kinds.xla.proto.schema import MAP_ENTRY, MESSAGES, FieldSpec, Message

# This is far more than a real result needs, and it bounds the memory that cached pieces take.
MAX_BYTES = 2048
_LIMITS = Limits()

_PIECE = re.compile(
    rb"""(
        (?:tuning_knobs\ \{[\w\s:-]*+\}\s*+)++  # A map's pairs form one piece, because they get sorted.
        | \w++:\ (?:[\w-]++|"(?:[^"\\\r\n]++|\\.)*+")
        | \w++\ \{
        | \}
    ) | \S[\s\S]*+  # Anything else gives an empty piece.
    """,
    re.VERBOSE,
)
# Such a number fits every integer type, and is already in normal form.
_SMALL_NUMBER = re.compile(rb"(\w+): ([1-9][0-9]{0,8})")


class _Piece(NamedTuple):
    """A scalar field, a whole map, or the start of a block, in both stored forms."""

    spec: FieldSpec
    text: str  # This is empty for a field that has its default value.
    binary: bytes | None  # This is None for the start of a block.


def read(message_type: str, data: bytes) -> tuple[Message, str] | None:
    """Return the message and its stored text, or None to leave `data` to the full parser.

    Nesting need not be checked. Only known fields are accepted, and they nest less deeply than the lowest
    limit that can be set.
    """
    if len(data) > MAX_BYTES:
        return None
    texts: list[str] = []
    binary = b""
    last_number = 0
    has_choice = False
    # For each open block, this holds the type and those three variables of the enclosing message.
    outer: list[tuple[str, bytes, int, bool]] = []
    for source in _PIECE.findall(data):
        if source == b"}" and outer:
            inner = binary
            message_type, binary, last_number, has_choice = outer.pop()
            binary += wire.record(last_number, inner)
            texts.append("}")
            continue
        if (piece := _read_piece(message_type, source)) is None:
            return None
        spec, text, encoded = piece
        repeats = spec.number == last_number and spec.repeated
        if not (spec.number > last_number or repeats) or (spec.oneof and has_choice):
            return None
        last_number = spec.number
        has_choice = has_choice or spec.oneof
        if text:
            texts.append(text)
        if encoded is None:
            outer.append((message_type, binary, last_number, has_choice))
            message_type, binary, last_number, has_choice = spec.type, b"", 0, False
        else:
            binary += encoded
    return None if outer else (messages.from_binary(message_type, binary), " ".join(texts))


@functools.lru_cache(maxsize=4096)
def _read_piece(message_type: str, source: bytes) -> _Piece | None:
    if source.endswith(b" {"):
        spec = MESSAGES[message_type].get(source[:-2].decode())
        if spec and spec.type in MESSAGES and spec.type != MAP_ENTRY:
            return _Piece(spec, source.decode(), None)
        return None
    # Times and sizes differ from result to result, so they miss the cache and need a fast path.
    if number := _SMALL_NUMBER.fullmatch(source):
        spec = MESSAGES[message_type].get(number[1].decode())
        if spec and spec.type in ("int32", "int64", "uint64"):
            return _Piece(spec, source.decode(), wire.integer(spec.number, int(number[2])))
    try:
        fields = list(textproto.parse(source, _LIMITS))
        message, unknown = messages.from_fields(message_type, fields)
    except InvalidInputError:
        return None
    if unknown or not fields:
        return None
    text = textproto.render(messages.to_fields(message_type, message))
    return _Piece(MESSAGES[message_type][fields[0].name.lower()], text, messages.to_binary(message))
