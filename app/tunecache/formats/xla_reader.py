"""Reads XLA's results files, classic or fingerprint, in text or binary. The content decides which."""

import re
from collections.abc import Callable, Iterator
from pathlib import PurePath

from tunecache.core import decoding
from tunecache.core.entries import Submission
from tunecache.core.errors import InvalidInputError, TooLargeError, excerpt
from tunecache.core.limits import Limits
from tunecache.core.lines import Lines
from tunecache.formats import pull_marks, xla_fast_reader
from tunecache.kinds.xla import classic, fingerprint, results
from tunecache.kinds.xla.paths import CLASSIC_FILE
from tunecache.kinds.xla.proto import messages, text, wire
from tunecache.kinds.xla.proto.schema import MESSAGES
from tunecache.kinds.xla.proto.text import Field, FieldError

FORMAT_VERSION = 3

_ReadEntry = Callable[[list[Field] | bytes, Limits], Submission]
_Items = Iterator[Submission | InvalidInputError]

_TEXT_ENTRIES: dict[str, _ReadEntry] = {"results": classic.read_entry, "entries": fingerprint.read_entry}
_BINARY_ENTRIES: dict[int, _ReadEntry] = {4: classic.read_entry, 3: fingerprint.read_entry}
_SCOPES = ("device_scope", "explicit_version_scope")  # XLA ignores both when it loads a file.
_FIRST_FORMAT_FIELDS = ("dots", "convs")

_FIRST_WORD = re.compile(text.BLANKS + rb"(?:([A-Za-z_]\w{3,})|\Z)")
_TEXT_START = re.compile(
    rb"~(?:version~:~\d\b(?!\.)|\w+_scope~:|(?:results|entries|dots|convs)~:?~\[?~[{<])".replace(
        b"~", text.BLANKS
    ),
    re.IGNORECASE,
)
# A binary file starts with the format's version, with an entry whose key starts with a device, or with a
# scope, which may be empty.
_BINARY_START = re.compile(
    rb"\x08[\x01-\x09](?:[\x0a\x12\x1a\x22]|\Z)|[\x12\x1a\x22][\x80-\xff]{0,3}[\0-\x7f]\x0a"
    rb"|\x0a[\x80-\xff]?[\0-\x7f]\x0a[\x80-\xff]?[\0-\x7f]\x0a\x10|\x0a\x10[0-9a-f]{16}"
    rb"|[\x0a\x12]\0[\x08\x12\x1a]"
)
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1f]")


def looks_like_results(head: bytes) -> bool:
    """Return whether a file that starts with `head` is meant as one of XLA's results files."""
    return is_known_binary(head) or bool(_TEXT_START.match(decoding.preview(head).encode()))


def read(data: bytes, name: str, limits: Limits) -> _Items:
    """Yield each entry of a file, or the error that says why that entry is invalid.

    An error that makes the whole file unreadable is raised, possibly after some entries have been yielded.
    """
    lines = None
    try:
        if _is_binary(data):
            yield from _read_binary(data, name, limits)
        else:
            data = decoding.to_utf8(data)
            lines = Lines(data)
            yield from _read_text(data, name, lines, limits)
    except FieldError as error:
        raise _with_location(error, name, lines, 0, []) from None
    except InvalidInputError as error:
        raise error.at(name) from None


def is_known_binary(data: bytes) -> bool:
    """Return whether `data` starts like one of XLA's binary results files."""
    return bool(_BINARY_START.match(data) and _CONTROL.search(data, 0, 2048))


def _is_binary(data: bytes) -> bool:
    # Protobuf is recognized first, because a zero among its first bytes would make it pass for UTF-16.
    if is_known_binary(data):
        return True
    start = decoding.preview(data).encode()
    return bool(_CONTROL.search(start, 0, 2048) and not _FIRST_WORD.match(start))


def _read_text(data: bytes, name: str, lines: Lines[bytes], limits: Limits) -> _Items:
    word = _FIRST_WORD.match(data)
    if word and not word[1]:
        raise InvalidInputError(
            "there is nothing but blanks and comments. If the file is not empty and was sent with curl, "
            "use --data-binary."
        )
    if word and word[1].decode().lower() in MESSAGES[classic.RESULT_TYPE]:
        yield _read_bare_result(data, name, lines, limits)
        return
    file = _FileState(limits)
    for field in text.parse_with(xla_fast_reader.read, data, limits):
        if isinstance(field, Submission):
            file.count_entry(is_classic=field.kind == classic.NAME)
            yield field
            continue
        field_name = field.name.lower()
        if read_entry := _TEXT_ENTRIES.get(field_name):
            number = file.count_entry(is_classic=read_entry is classic.read_entry)
            try:
                yield read_entry(messages.block(field), limits)
            except InvalidInputError as error:
                yield _with_location(error, name, lines, number, [field])
        elif field_name in _FIRST_FORMAT_FIELDS:
            raise _unsupported_format(file.version)
        elif field_name == "version":
            file.count_other(messages.scalar(field, "int32"))
        elif field_name in _SCOPES:
            file.count_other()
        else:
            raise FieldError(
                f"{excerpt(field.name)} is not a field of an XLA results file, which has `version: 3` "
                "and `results { ... }`, or `entries { ... }`.",
                offset=field.offset,
            )
    file.finish()


def _read_bare_result(
    data: bytes, name: str, lines: Lines[bytes], limits: Limits
) -> Submission | InvalidInputError:
    """Read a file of a classic cache directory, which holds a result and is named after the key's digest."""
    file_name = CLASSIC_FILE.fullmatch(PurePath(name).name.removesuffix(".gz"))
    if not file_name:
        raise InvalidInputError(
            "this is a result with no key. In a cache directory its file name, DIGEST.textproto, stands "
            "for the key: push it under that name."
        )
    limits.check_item("result", len(data) // 2)  # Indentation does not count against the limit.
    fields = list(text.parse(data, limits))
    try:
        return Submission(file_name[1], results.from_fields(classic.RESULT_TYPE, fields, limits))
    except InvalidInputError as error:
        return _with_location(error, name, lines, 0, fields)


def _read_binary(data: bytes, name: str, limits: Limits) -> _Items:
    if data[:1] not in b"\x08\x0a\x12\x1a\x22":
        raise InvalidInputError("this is not an XLA results file, in text or binary form.")
    if _is_bare_entry(data):
        yield fingerprint.read_entry(data, limits)
        return
    file = _FileState(limits)
    for field_number, value in wire.records(data):
        if isinstance(value, bytes) and field_number in (2, 3) and _is_first_format_entry(value):
            raise _unsupported_format(file.version)
        if isinstance(value, bytes) and (read_entry := _BINARY_ENTRIES.get(field_number)):
            number = file.count_entry(is_classic=read_entry is classic.read_entry)
            try:
                yield read_entry(value, limits)
            except InvalidInputError as error:
                yield _with_location(error, name, None, number, [])
        elif field_number in (1, 2):
            # A scope is a name. Other protobuf files have nested messages under these numbers.
            if isinstance(value, bytes) and _CONTROL.search(value):
                raise InvalidInputError("this is not an XLA results file, in text or binary form.")
            file.count_other(value if field_number == 1 and isinstance(value, int) else None)
        elif field_number == pull_marks.BINARY_FIELD:
            file.count_other(None)
        else:
            raise InvalidInputError(f"field {field_number} is not a field of an XLA results file.")
    file.finish()


def _is_bare_entry(data: bytes) -> bool:
    """Return whether this is a file of a fingerprint directory, which holds a single entry.

    Such a file starts with a key, in the field where a whole cache could only have a scope.
    """
    number, value = next(wire.records(data))
    return number == 1 and isinstance(value, bytes) and value.startswith(b"\x0a")


def _is_first_format_entry(value: bytes) -> bool:
    """Recognize an entry of format 1, which used the field numbers that the fingerprint format has now."""
    return re.match(rb"\x0a[\x80-\xff]?[\0-\x7f](?:sm_|gfx)", value) is not None


class _FileState:
    """Counts a file's top-level fields against the limits, and checks its format version."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._entries = self._other_fields = 0
        self._is_classic = False
        self.version: int | None = None

    def count_entry(self, *, is_classic: bool) -> int:
        """Count an entry, and return its number, starting from 1."""
        self._is_classic |= is_classic
        self._entries += 1
        self._limits.check_count(self._entries)
        return self._entries

    def count_other(self, version: int | None = None) -> None:
        # Concatenated files repeat their headers, so repeats are allowed up to a limit.
        self._other_fields += 1
        if self._other_fields > 2 * self._limits.max_keys + 2:
            raise TooLargeError("the file repeats its top-level fields too often.")
        if version is not None:
            self.version = version
            if version != FORMAT_VERSION:
                raise _unsupported_format(version)

    def finish(self) -> None:
        if self._is_classic and self.version is None:
            raise InvalidInputError(
                "the file does not say `version: 3`, so it may be from before format 3, and XLA refuses "
                "it too. If you wrote it by hand, add that line."
            )


def _unsupported_format(version: int | None) -> InvalidInputError:
    if version is not None and version > FORMAT_VERSION:
        return InvalidInputError(
            f"the file says format version {version}, but tunecache reads format 3. "
            "A key's own version belongs inside its entry."
        )
    return InvalidInputError(
        f"the file is of format version {version or 1}, from before format 3. Today's XLA cannot use its "
        "keys: tune again with a current release."
    )


def _with_location(
    error: InvalidInputError, name: str, lines: Lines[bytes] | None, entry: int, fields: list[Field]
) -> InvalidInputError:
    """Prefix `error` with its location, as in `name:line: entry n: ...`."""
    offset = fields[0].offset if fields else None
    if isinstance(error, FieldError):
        offsets_by_name = (field.offset for field in text.walk(fields) if field.name == error.name)
        offset = error.offset if error.offset is not None else next(offsets_by_name, offset)
    place = name if lines is None or offset is None else f"{name}:{lines.number_at(offset)}"
    return error.at(f"{place}: entry {entry}" if entry else place)
