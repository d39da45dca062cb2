"""The fast path for XLA's text files: it reads a whole entry with one regular expression.

It accepts only entries that are formatted as XLA or an export writes them. Anything unusual or invalid is
left to the full parser, which is the only one that reports errors.
"""

import codecs
import re

from tunecache.core.entries import Submission
from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import Key
from tunecache.core.limits import Limits
from tunecache.kinds.xla import classic, fingerprint, results
from tunecache.kinds.xla.proto import fast_text

_unescape = codecs.getdecoder("unicode_escape")

_PLACEHOLDERS = {
    b"~": rb"\r?\n",
    # A string must be ASCII, and may have only the escapes that Python and protobuf read in the same way.
    b"STRING": rb""""((?:[ !#-\[\]-~]++|\\[n"'\\])*+)\"""",
    # A block is on one line, or on lines that are indented further.
    b"BLOCK": rb"\{( [^\r\n]* |\r?\n(?:    .*+\n)*+  )\}",
}


def _compile(pattern: bytes) -> re.Pattern[bytes]:
    """Compile a pattern after replacing each placeholder in it."""
    return re.compile(re.sub(b"|".join(_PLACEHOLDERS), lambda name: _PLACEHOLDERS[name[0]], pattern))


_CLASSIC = _compile(
    rb"results \{~  device: STRING~  hlo: STRING~  result BLOCK~(?:  version: ([1-9][0-9]{0,8})~)?\}"
)
_FINGERPRINT = _compile(rb"entries \{~  key BLOCK~  value BLOCK~\}")


def read(data: bytes, start: int, limits: Limits) -> tuple[Submission, int] | None:
    """Return the entry at offset `start` and its end offset, or None to leave it to the full parser."""
    # An entry that ends before `stop` cannot exceed the full parser's limits.
    stop = start + limits.max_item_bytes
    try:
        if match := _CLASSIC.match(data, start, stop):
            entry = _classic_entry(match, limits)
        elif match := _FINGERPRINT.match(data, start, stop):
            entry = _fingerprint_entry(match, limits)
        else:
            return None
    except InvalidInputError:
        return None
    return (entry, match.end()) if entry else None


def _classic_entry(match: re.Match[bytes], limits: Limits) -> Submission | None:
    device, hlo, result_text, version = match.groups()
    key = Key(_unescape(device)[0], _unescape(hlo)[0], int(version) if version else None)
    classic.check_key(key, limits)
    result = results.from_printed(classic.RESULT_TYPE, result_text, limits)
    return Submission(key, result) if result else None


def _fingerprint_entry(match: re.Match[bytes], limits: Limits) -> Submission | None:
    key = fast_text.read("AutotuneKey", match[1])
    result = results.from_printed(fingerprint.RESULT_TYPE, match[2], limits)
    return Submission(fingerprint.read_key(key[0], limits), result) if key and result else None
