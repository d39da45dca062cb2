"""The return types of the Python client."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tunecache.core.entries import Status


@dataclass(frozen=True, slots=True)
class Written:
    """The outcome of writing one result. `result` is the key's winner, which the caller should use.

    If the result was `outdated` and the key has no winner, it is the caller's own.
    """

    digest: str
    status: Status
    result: str | bytes


@dataclass(frozen=True, slots=True)
class Pushed:
    """The outcome of a push."""

    counts: Mapping[str, int]  # The number of entries with each status.
    invalid: Sequence[str]  # The error for each entry or file that `skip_invalid` skipped.


@dataclass(frozen=True, slots=True)
class Pulled:
    """The outcome of a pull."""

    entries: int
    left_out: Mapping[str, int]  # The number of entries that were left out for each reason.
    epoch: str | None  # Pass this as `if_epoch` or `since_epoch`. It is None if the namespace does not exist.


@dataclass(frozen=True, slots=True)
class Undone:
    """The outcome of an undo, or what it would be in a dry run."""

    audit_id: int  # This identifies the bump or invalidation that was undone.
    version: int  # This is the namespace's version after the undo.
    restored: int
    displaced: int  # The number of newer winners that gave way to a restored entry.
    still_invalid: int  # The number of entries that did not come back, because of a later invalidation.
