"""Reads a results file of any layout. The content decides which, never the extension."""

from collections.abc import Callable

from tunecache.core.entries import Submission
from tunecache.core.errors import InvalidInputError
from tunecache.core.limits import Limits
from tunecache.formats import encodings, jsonl, xla_fingerprint, xla_reader

Item = Submission | InvalidInputError


def looks_like_results(head: bytes) -> bool:
    """Whether a file that starts with `head` is meant as a results file, valid or not."""
    if encoding := encodings.wide_encoding(head):
        head = head.decode(encoding, errors="replace").encode()  # It may end in half a character.
    head = encodings.to_utf8(head)
    return xla_reader.looks_like_results(head) or jsonl.starts_with_entry(head)


def read(data: bytes, name: str, limits: Limits, on_item: Callable[[Item], None]) -> list[Submission]:
    """The valid entries, in the order to store them in. `on_item` gets each entry, or why it is invalid.

    An error that spoils the whole file is raised.
    """
    try:
        data = encodings.to_utf8(data)
    except InvalidInputError as error:
        raise error.at(name) from None
    is_json, submissions = jsonl.is_json(data), []
    for item in (jsonl.read if is_json else xla_reader.read)(data, name, limits):
        on_item(item)
        if isinstance(item, Submission):
            submissions.append(item)
    return submissions if is_json else xla_fingerprint.oldest_first(submissions)
