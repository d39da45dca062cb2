"""Rewrites a text file in the ways that people and Windows save it."""

import re

_STRING_OR_OTHER = re.compile(r'("(?:[^"\\\n]|\\.)*"|#.*)|([^"#]+)')


def _outside_strings(change):
    return lambda text: _STRING_OR_OTHER.sub(lambda match: match[1] or change(match[2]), text).encode()


def _without_comments(text):
    return re.sub(r"(?m)^#.*", "", text)


VARIANTS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "utf-32 with no mark": lambda text: text.encode("utf-32-be"),
    "comment in a code page": lambda text: "# r\xe9sum\xe9\n".encode("cp1252") + text.encode(),
    "tabs": _outside_strings(lambda text: text.replace(" ", "\t")),
    "no-break spaces": _outside_strings(lambda text: text.replace(" ", "\xa0")),
    "wide": _outside_strings(lambda text: text.replace(":", " : ").replace("\n", " \n\n")),
    "upper case": _outside_strings(str.upper),
    "one line": lambda text: _outside_strings(lambda part: " ".join(part.split()))(_without_comments(text)),
}
