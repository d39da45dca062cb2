"""Summarizes a key's hlo in a few words, for listings. It uses patterns, so the text need not parse."""

import re

_MAX_CHARACTERS_READ = 100_000
_MAX_OTHER_TEXT = 72  # The other compilers' keys start with the kernel's name and shapes.
_SHAPE = re.compile(r"\b[a-z]\w{0,12}\[[\d,<=?]{0,200}\]")
OPERATION = re.compile(r" ([a-z][\w-]{0,40})\(")
_TARGET = re.compile(r'custom_call_target="([^"]{1,60})"')
_MAIN_OPERATIONS = ("dot", "convolution", "custom-call", "reduce")


def summarize_hlo(hlo: str) -> str:
    """Return the main operation, with the shapes of its first two operands and of its result."""
    calls = [call for line in hlo[:_MAX_CHARACTERS_READ].splitlines() if (call := OPERATION.search(line))]
    main = next((call for call in calls if call[1] in _MAIN_OPERATIONS), calls[-1] if calls else None)
    if main is None or not (result := _SHAPE.search(main.string, 0, main.start())):
        return hlo if len(hlo) <= _MAX_OTHER_TEXT else hlo[:_MAX_OTHER_TEXT] + "..."
    operands = _SHAPE.findall(main.string[main.end() :].partition("), ")[0])[:2]
    target = _TARGET.search(main.string)
    operation = target[1] if target else main[1]
    if not operands:
        return f"{operation} {result[0]}"
    return f"{operation} {' '.join(operands)} -> {result[0]}"
