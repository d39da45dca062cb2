"""Reads a results file in any format. The content decides the format, and the extension never does."""

from collections.abc import Callable

from tunecache.core.entries import Metadata, Submission
from tunecache.core.errors import InvalidInputError
from tunecache.core.limits import Limits
from tunecache.formats import jsonl, other_files, pull_marks, xla_reader
from tunecache.kinds.xla import fingerprint

Item = Submission | InvalidInputError


def looks_like_results(head: bytes) -> bool:
    """Return whether a file that starts with `head` is meant as a results file, valid or not."""
    return xla_reader.looks_like_results(head) or jsonl.starts_with_entry(head)


def read(data: bytes, name: str, limits: Limits, on_item: Callable[[Item], None]) -> list[Submission]:
    """Return a file's valid entries, in the order in which to store them.

    `on_item` is called with each entry, or with the error that makes that entry invalid. An error that makes
    the whole file unreadable is raised.
    """
    _refuse_other_files(data, name)
    # Binary protobuf is ruled out first, because its bytes could pass for text.
    is_json = not xla_reader.is_known_binary(data) and jsonl.is_json(data)
    read_items = jsonl.read if is_json else xla_reader.read
    submissions = []
    for item in read_items(data, name, limits):
        on_item(item)
        if isinstance(item, Submission):
            submissions.append(item)
    if is_json:
        return submissions
    if epoch := pull_marks.epoch_in(data):
        pulled = Metadata(pulled_in=epoch)
        submissions = [Submission(submission.key, submission.result, pulled) for submission in submissions]
    return fingerprint.oldest_first(submissions)


def _refuse_other_files(data: bytes, name: str) -> None:
    form = "HLO text" if other_files.is_hlo_text(data) else other_files.module_form(data)
    if form:
        raise InvalidInputError(
            f"{name}: this is {form}, not autotune results. "
            "XLA writes those with --xla_gpu_dump_autotune_results_to=FILE."
        )
    if archive := other_files.archive_format(data):
        raise InvalidInputError(f"{name}: this is {archive} data. Unpack it first.")
