"""Uploads results files."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tunecache.client import entries
from tunecache.client.api import ApiClient, Fields
from tunecache.client.transfer import input_files
from tunecache.core.entries import Submission, count_statuses
from tunecache.core.errors import InvalidInputError, first_lines
from tunecache.core.keys import KeyOrDigest, digest_of, lacks_version, with_default_version
from tunecache.formats import json_metadata
from tunecache.kinds import registry


def push_paths(
    api: ApiClient,
    paths: Sequence[Path],
    options: Fields,
    *,
    version: int | None,
    skip_invalid: bool,
    on_checked: Callable[[int], object] = lambda count: None,
    on_sent: Callable[[int], object] = lambda count: None,
) -> dict[str, Any]:
    """Validate all of the input, upload it, and return a report. `options` go to `entries.write`."""
    inputs = input_files.read(paths, api.limits(), on_checked)
    invalid = [str(error) for error in inputs.invalid]
    if invalid and not skip_invalid:
        raise InvalidInputError(
            f"{first_lines(invalid)}\nNothing was stored. Fix that, or pass --skip-invalid."
        )
    submissions = _deduplicate(inputs.submissions, version)
    receipt = entries.write(api, list(map(_fields, submissions)), options, on_sent)
    statuses = (written.status for written in receipt.written)
    metadata = [submission.metadata for submission in submissions if submission.metadata]
    versionless = {submission.key for submission in inputs.submissions if lacks_version(submission.key)}
    return {
        "namespace": api.namespace,
        "version": receipt.version,
        "epoch": receipt.epoch,
        "files": inputs.files,
        "counts": count_statuses(statuses, may_be_outdated=options.get("since_epoch") is not None),
        "conflicts": [written.digest for written in receipt.written if written.status == "conflict"],
        "invalidated_since_pull": sum(
            written.status == "outdated" and bool(submission.metadata and submission.metadata.pulled_in)
            for submission, written in zip(submissions, receipt.written, strict=True)
        ),
        "stamped": len(versionless),
        "stamped_version": (version or receipt.version) if versionless else None,
        "unknown_fields": sum(map(_has_unknown_fields, submissions)),
        "exported_version": max((of_entry.namespace_version or 0 for of_entry in metadata), default=0)
        or None,
        "writers_replaced": any(of_entry.writer for of_entry in metadata) and not api.is_admin(),
        "invalid": invalid,
        "ignored": [str(path) for path in inputs.ignored],
    }


def _fields(submission: Submission) -> Fields:
    fields = entries.entry_fields(submission)
    return {**fields, **json_metadata.to_fields(submission.metadata)} if submission.metadata else fields


def _has_unknown_fields(submission: Submission) -> bool:
    """Return whether a protobuf result has only one encoding, since it cannot be converted to the other."""
    result = submission.result
    return registry.named(submission.kind).in_xla_files and None in (result.text, result.binary)


def _deduplicate(submissions: Sequence[Submission], version: int | None) -> list[Submission]:
    """Return each pair of a key and a result once, and give `version` to the keys that have none.

    A dump and a cache directory hold the same results, but only the dump has the keys. Its copy is kept.
    """
    kept: dict[tuple[KeyOrDigest, str | bytes], Submission] = {}
    for submission in submissions:
        key = submission.key if version is None else with_default_version(submission.key, version)
        name = key if lacks_version(key) else digest_of(key)
        identity = name, submission.result.value
        first = kept.setdefault(identity, Submission(key, submission.result, submission.metadata))
        if isinstance(first.key, str):
            kept[identity] = replace(first, key=key)
    return list(kept.values())
