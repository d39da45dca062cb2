"""Works out what a command reused and tuned, from XLA's directory and its dump.

The dump holds all that XLA used: hits, new results, and in a multi-process job those of the other ranks.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tunecache.client.mirror import PulledFile
from tunecache.core.entries import Submission
from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import Key, digest_of, lacks_version
from tunecache.core.limits import Limits
from tunecache.formats.xla_paths import DIRECTORY_FILE, directory_path


@dataclass(slots=True)
class Harvest:
    reused: list[Key | str] | None = None  # None where there is no dump to tell
    tuned: list[Key | str] = field(default_factory=list)
    to_share: list[Submission] = field(default_factory=list)


def gather(
    directory: Path,
    written: Sequence[str],
    pulled: Mapping[str, PulledFile],
    dump: Path | None,
    *,
    multi_process: bool,
) -> Harvest:
    """`written` names the files in `directory` that are new, and `pulled` those that are unchanged."""
    new = {
        digest_of(each.key): each
        for name in written
        if DIRECTORY_FILE.fullmatch(name)
        for each in _read(directory / name)[0]
    }
    dumped, whole = _read(dump) if dump else ([], False)
    reused, only_dumped = {}, {}
    for each in dumped:
        digest = digest_of(each.key)
        file = pulled.get(directory_path(digest, each.key))
        if digest in new:
            new[digest] = Submission(each.key, new[digest].result)
        elif file and file.digest == digest:
            reused[digest] = each.key
        else:
            only_dumped[digest] = each
    to_share = [*new.values(), *only_dumped.values()]
    tuned = [each.key for each in (new.values() if multi_process else to_share)]
    return Harvest(list(reused.values()) if whole else None, tuned, to_share)


def _read(path: Path) -> tuple[list[Submission], bool]:
    """The valid entries of a file, and whether that is all of it. XLA may have died while writing it."""
    try:
        data = path.read_bytes() if path.is_file() else None
    except OSError:
        data = None
    if not data:
        return [], data is not None
    from tunecache.formats import xla_reader  # Most runs tune nothing, and need not load protobuf.

    found, whole = [], True
    try:
        for item in xla_reader.read(data, str(path), Limits(max_keys=sys.maxsize)):
            # A key with no version, from JAX before 0.6, cannot be matched with its file.
            if isinstance(item, Submission) and not lacks_version(item.key):
                found.append(item)
            else:
                whole = False
    except InvalidInputError:
        whole = False
    return found, whole
