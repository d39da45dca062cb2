"""Downloads entries into a file, or into XLA's cache directory."""

import base64
import gzip
import json
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import httpx

from tunecache.client.api import ApiClient, Fields
from tunecache.client.atomic_files import atomic_write
from tunecache.client.transfer import pull_changes, pull_directory
from tunecache.core.errors import InvalidInputError
from tunecache.formats.export_formats import FILE_SUFFIXES, ExportFormat, format_of


def pull_to_path(
    api: ApiClient, path: Path, options: Mapping[str, Any], on_progress: Callable[[int], object]
) -> dict[str, Any]:
    """Download an export to `path`, and return a report on it. `options` are the export's parameters.

    Nothing at `path` changes until the download is complete.
    """
    export_format = format_of(path.name)
    if path.is_dir() and export_format == "jsonl":
        export_format = "directory"  # Earlier releases made a directory for such a name.
    if path.is_dir() and export_format != "directory":
        raise InvalidInputError(f"{path} is a directory, but its name asks for a file. Choose another name.")
    if path.exists() and not path.is_dir() and export_format == "directory":
        suffixes = ", ".join(FILE_SUFFIXES)
        raise InvalidInputError(
            f"{path} is a file, but pull writes a directory unless the name ends in one of {suffixes}."
        )
    if options.get("full") and export_format != "jsonl":
        raise InvalidInputError(f"only JSON Lines can hold a full export, but {path} does not end in .jsonl.")
    if options.get("snapshot") is not None:
        api.pin_snapshot(options["snapshot"])
    try:
        if export_format == "directory":
            report = _pull_directory(api, path, options, on_progress)
        else:
            report = _pull_file(api, path, export_format, options, on_progress)
    except OSError as error:
        raise InvalidInputError(f"cannot write {path}: {error.strerror}.") from None
    return {"format": export_format, **report}


def _pull_directory(
    api: ApiClient, path: Path, options: Fields, on_progress: Callable[[int], object]
) -> dict[str, Any]:
    if pull_changes.can_follow(options):
        return pull_changes.pull(api, path, options, on_progress)
    files: dict[str, bytes] = {}

    def download(response: httpx.Response) -> None:
        files.clear()
        for line in response.iter_lines():
            record = json.loads(line)
            files[record["path"]] = base64.b64decode(record["content_base64"])
            on_progress(len(line))

    report = api.export_file({**options, "format": "directory"}, download)
    return report | asdict(pull_directory.sync(path, files))


def _pull_file(
    api: ApiClient,
    path: Path,
    export_format: ExportFormat,
    options: Fields,
    on_progress: Callable[[int], object],
) -> dict[str, Any]:
    def download(response: httpx.Response) -> None:
        _save(response, path.resolve(), on_progress, compress=path.suffix == ".gz")

    return api.export_file({**options, "format": export_format}, download)


def _save(
    response: httpx.Response, path: Path, on_progress: Callable[[int], object], *, compress: bool
) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        atomic_write(path) as file,
        gzip.GzipFile(filename="", mode="wb", compresslevel=6, fileobj=file, mtime=0)
        if compress
        else nullcontext(file) as out,
    ):
        for chunk in response.iter_bytes():
            out.write(chunk)
            on_progress(len(chunk))
