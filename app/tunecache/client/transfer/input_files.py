"""Finds and reads the results files under the paths that a user names."""

import logging
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from tunecache.client.path_arguments import STDIN, display_name, open_path
from tunecache.client.transfer import pull_directory
from tunecache.client.transfer.pull_directory import Manifest
from tunecache.core import decoding
from tunecache.core.entries import Metadata, Submission
from tunecache.core.errors import InvalidInputError, TooLargeError, errors_at
from tunecache.core.keys import digest_of, lacks_version
from tunecache.core.limits import MIB, Limits
from tunecache.formats import other_files, reader
from tunecache.formats.reader import looks_like_results
from tunecache.kinds.xla.paths import BINARY_SUFFIXES, TEXT_SUFFIXES

_MAX_GUNZIPPED_BYTES = 2048 * MIB
_HEAD_BYTES = 16 << 10
# A file with one of these suffixes is meant as results, whatever it holds. A .txt, .bin or .jsonl file may be
# anything.
_RESULTS_SUFFIXES = tuple({*TEXT_SUFFIXES, *BINARY_SUFFIXES} - {".txt", ".bin"})
# An --xla_dump_to directory uses those suffixes for configs, device specs and modules too.
_DUMP_FILE = re.compile(r"(?:^|\.)module_[0-9]+\.")
_DUMPED_RESULTS = re.compile(r"autotune_(?:results|cache)\.\w+\Z")

log = logging.getLogger("tunecache")


@dataclass(slots=True)
class InputFiles:
    """The entries and the errors in the files that were read."""

    submissions: list[Submission] = field(default_factory=list)
    invalid: list[InvalidInputError] = field(default_factory=list)
    ignored: list[Path] = field(default_factory=list)  # The files in a directory that are not results.
    files: int = 0


def read(paths: Sequence[Path], limits: Limits, on_progress: Callable[[int], object]) -> InputFiles:
    inputs = InputFiles()
    limits = replace(limits, max_keys=sys.maxsize)  # The caller splits the work.
    manifest_above = cache(_manifest_above)
    for path in paths:
        if path != STDIN and not os.path.lexists(path):
            raise InvalidInputError(f"{path}: there is no such file or directory. Nothing was stored.")
        for file in _walk(path, inputs) if path.is_dir() else [path]:
            start = len(inputs.submissions)
            _read_file(file, limits, inputs, on_progress, in_directory=file != path)
            if (manifest := manifest_above(file.parent)) and manifest.epoch:
                inputs.submissions[start:] = [
                    _marked(entry, manifest) for entry in inputs.submissions[start:]
                ]
    return inputs


def _manifest_above(folder: Path) -> Manifest | None:
    """Return the record of the pulled directory that a folder is part of. Its files are at most 3 deep."""
    roots = (folder.absolute(), *folder.absolute().parents[:2])
    root = next((root for root in roots if (root / pull_directory.STATE_FOLDER).is_dir()), None)
    return pull_directory.read_manifest(root) if root else None


def _marked(submission: Submission, manifest: Manifest) -> Submission:
    is_pulled = not lacks_version(submission.key) and digest_of(submission.key) in manifest.digests
    return (
        replace(submission, metadata=Metadata(pulled_in=manifest.epoch))
        if is_pulled and not submission.metadata
        else submission
    )


def _walk(directory: Path, inputs: InputFiles) -> Iterator[Path]:
    def on_error(error: OSError) -> None:
        inputs.invalid.append(InvalidInputError(f"{error.filename}: {error.strerror}."))

    for parent, folders, names in os.walk(directory, onerror=on_error):
        # XLA keeps half-written files in tmp/ and under hidden names.
        folders[:] = sorted(name for name in folders if name != "tmp" and not name.startswith("."))
        inputs.ignored += [link for name in folders if (link := Path(parent, name)).is_symlink()]
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            if path.is_file():
                yield path
            else:
                inputs.ignored.append(path)


def _read_file(
    path: Path,
    limits: Limits,
    inputs: InputFiles,
    on_progress: Callable[[int], object],
    *,
    in_directory: bool,
) -> None:
    name = display_name(path)
    # These are reported only at the end, since a later error may invalidate the whole file.
    invalid = []

    def on_item(item: reader.Item) -> None:
        on_progress(1)
        if isinstance(item, InvalidInputError):
            invalid.append(item)

    try:
        data = _content(path, name, in_directory)
        if data is None:
            inputs.ignored.append(path)
            return
        inputs.submissions += reader.read(data, name, limits, on_item)
    except OSError as error:
        inputs.invalid.append(InvalidInputError(f"{name}: {error.strerror}."))
    except MemoryError:
        inputs.invalid.append(
            TooLargeError(
                f"{name}: there is not enough memory to decompress and read this file. "
                "Split it, or raise the memory limit."
            )
        )
    except InvalidInputError as error:
        inputs.invalid.append(error)
    else:
        inputs.files += 1
        inputs.invalid += invalid


def _content(path: Path, name: str, in_directory: bool) -> bytes | None:
    """Return the file's bytes, decompressed if necessary, or None if it is not a results file."""

    def warn_of_garbage() -> None:
        log.warning("%s: ignored the trailing garbage after the end of the gzip data.", name)

    with open_path(path) as file:
        head = file.read(_HEAD_BYTES)
        if not head.startswith(decoding.GZIP_MAGIC):
            return None if in_directory and _is_other_file(path, head) else head + file.read()
        with errors_at(name):
            if in_directory and _is_other_file(path, decoding.gunzip_head(head)):
                return None
            return decoding.gunzip(head + file.read(), _MAX_GUNZIPPED_BYTES, warn_of_garbage)


def _is_other_file(path: Path, head: bytes) -> bool:
    """Return whether a file in a directory is not meant as results, as opposed to being damaged."""
    if other_files.module_form(head):
        return True
    if looks_like_results(head):
        return False
    name = path.name.lower().removesuffix(".gz")
    if _DUMP_FILE.search(name):
        return not _DUMPED_RESULTS.search(name)
    return not name.endswith(_RESULTS_SUFFIXES)
