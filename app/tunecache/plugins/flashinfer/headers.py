"""Names the headers of a module in a way that holds on every machine, and hashes them.

Only a build shows which headers a module reads, so they cannot be in its key. The artifact lists their names
instead, and its variant is their hash, which a reader computes from its own files.
"""

import hashlib
import json
import os
import shlex
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

_TIMEOUT_SECONDS = 120


def read_by(command: Sequence[str]) -> list[str]:
    """Return every file that a C++ compiler's command reads.

    FlashInfer has it report only those outside the system's folders, among which it counts its own.
    """
    rule = subprocess.run(
        [*command, "-M"], capture_output=True, text=True, timeout=_TIMEOUT_SECONDS, check=True
    ).stdout
    return shlex.split(rule.replace("\\\n", " "))[1:]


def names_of(files: Iterable[str], folders: Sequence[str]) -> list[str] | None:
    """Return each name by which a folder leads to one of the files, or None if a file is in none of them."""
    # A compiler may resolve the links in a path.
    spellings = {spell(folder) for folder in folders for spell in (os.path.normpath, os.path.realpath)}
    prefixes = [f"{folder}/" for folder in spellings]
    names: set[str] = set()
    for file in map(os.path.normpath, files):
        if not (found := {file.removeprefix(prefix) for prefix in prefixes if file.startswith(prefix)}):
            return None
        names |= found
    return sorted(names)


def digest(names: Iterable[str], folders: Sequence[str]) -> str:
    """Hash what each name leads to in every folder, so that a new file that hides a header counts too."""
    folders_with: dict[str, list[str]] = defaultdict(list)
    for folder in dict.fromkeys(map(os.path.realpath, folders)):
        with suppress(FileNotFoundError, NotADirectoryError):
            for entry in Path(folder).iterdir():
                folders_with[entry.name].append(folder)
    contents = {}
    hash_once = cache(_hash_if_present)  # A file has several names if one folder is inside another.
    for name in names:
        hashes = (hash_once(f"{folder}/{name}") for folder in folders_with[name.partition("/")[0]])
        contents[name] = list(dict.fromkeys(filter(None, hashes)))
    return hashlib.sha256(json.dumps(contents).encode()).hexdigest()


def _hash_if_present(path: str) -> str | None:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - A `Path` for each header takes too long.
            return hashlib.sha256(file.read()).hexdigest()
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return None
