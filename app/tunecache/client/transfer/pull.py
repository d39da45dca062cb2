"""Downloads entries into a file, or into XLA's cache directory."""

import base64
import gzip
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from tunecache.client.api import ApiClient, Fields
from tunecache.client.atomic_files import atomic_write
from tunecache.client.mirror import database, feed, layouts
from tunecache.client.mirror.database import Database
from tunecache.client.mirror.feed import Feed, Filter
from tunecache.client.transfer import pull_directory
from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import XLA, XLA_FINGERPRINT
from tunecache.formats import pull_marks
from tunecache.formats.export_formats import FILE_SUFFIXES, ExportFormat, format_of

_FEED_FILTERS = ("device", "version", "kind", "toolchain")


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
    others = (value for name, value in options.items() if name not in _FEED_FILTERS)
    if options.get("kind") in (None, XLA, XLA_FINGERPRINT) and all(
        value in (None, False, ()) for value in others
    ):
        return _pull_changes(api, path, options, on_progress)
    files: dict[str, bytes] = {}

    def download(response: httpx.Response, _report: Fields) -> None:
        files.clear()
        for line in response.iter_lines():
            record = json.loads(line)
            files[record["path"]] = base64.b64decode(record["content_base64"])
            on_progress(len(line))

    report = api.export_file({**options, "format": "directory"}, download)
    epoch = _epoch_to_record(report, options)
    return report | asdict(pull_directory.sync(path, layouts.entries_in(files).values(), epoch))


def _pull_changes(
    api: ApiClient, path: Path, options: Fields, on_progress: Callable[[int], object]
) -> dict[str, Any]:
    """Download only what has changed since the last pull, and return the same report as for an export."""
    version = options.get("version")
    wanted = Filter(
        devices=tuple(sorted(options.get("device") or ())),
        toolchain=options.get("toolchain"),
        kind=options.get("kind"),
        version=None if version is None else str(version),
    )
    database_path = path / pull_directory.STATE_FOLDER / database.FILE_NAME
    last_page: dict[str, Any] = {}

    def on_page(page: Fields) -> None:
        last_page.update(page)
        on_progress(
            sum(len(change["file"]["content_base64"]) for change in page["results"] if change.get("file"))
        )

    with closing(Database(database_path if database_path.exists() else None)) as copy:
        changes = Feed(copy, "", wanted)  # A cursor from another server or namespace starts the feed again.
        entries = changes.current_entries(
            lambda: changes.follow(api, on_page, count_other_kinds=True)
        ).values()
        selected = layouts.select(entries, "both")
        synced = pull_directory.sync(path, selected, last_page["epoch"])
        for other in feed.stored_feeds(copy):
            if other.name != changes.name:
                copy.write(partial(feed.delete, name=other.name))
        if copy.path is None:
            copy.save_as(database_path)
    with_file = sum(bool(entry.path) for entry in entries)
    left_out = Counter(
        other_kind=last_page.get("other_kinds") or 0,
        unknown_fields=len(entries) - with_file,
        other_variant=with_file - len(selected),
    )
    return {
        "entries": len(selected),
        "left_out": dict(+left_out),
        **{name: last_page[name] for name in ("toolchain_known", "namespace_exists", "version", "epoch")},
        **asdict(synced),
    }


def _pull_file(
    api: ApiClient,
    path: Path,
    export_format: ExportFormat,
    options: Fields,
    on_progress: Callable[[int], object],
) -> dict[str, Any]:
    def download(response: httpx.Response, report: Fields) -> None:
        chunks = response.iter_bytes()
        if epoch := _epoch_to_record(report, options):
            chunks = pull_marks.marked(chunks, export_format, api.namespace, epoch)
        _save(chunks, path.resolve(), on_progress, compress=path.suffix == ".gz")

    return api.export_file({**options, "format": export_format}, download)


def _epoch_to_record(report: Fields, options: Fields) -> str | None:
    """Entries that are pulled because they are invalid get no mark, since they are pushed back on purpose."""
    return None if options.get("invalidated") or options.get("invalidated_since") else report["epoch"]


def _save(
    chunks: Iterable[bytes], path: Path, on_progress: Callable[[int], object], *, compress: bool
) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        atomic_write(path) as file,
        gzip.GzipFile(filename="", mode="wb", compresslevel=6, fileobj=file, mtime=0)
        if compress
        else nullcontext(file) as out,
    ):
        for chunk in chunks:
            out.write(chunk)
            on_progress(len(chunk))
