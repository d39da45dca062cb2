"""Defines the state of a namespace."""

import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta

from tunecache.core.errors import PreconditionError

# The version of a new namespace. Stored keys that came without a version depend on it, so it cannot change.
FIRST_VERSION = 22
# Invalidated entries, and the filters that removed them, are kept for this long.
HISTORY_KEPT_FOR = timedelta(days=7)


def new_epoch() -> str:
    return secrets.token_hex(16)


@dataclass(frozen=True, slots=True)
class Namespace:
    """An isolated cache, with its own entries, default key version and epoch."""

    id: int
    name: str
    version: int
    epoch: str
    # Entries carry the generation that they were written in, so a bump changes only this row.
    generation: int
    sequence: int  # This is the last sequence number that was assigned.
    bumped_at_sequence: int
    epoch_started_at: datetime | None  # This is None until the first invalidation.
    # Artifacts carry this, so changing it retires them all. It is empty until that first happens.
    code_epoch: str

    def require_epoch(self, epoch: str | None) -> None:
        """Raise PreconditionError if the caller gave an epoch that is not the current one."""
        if epoch is not None and epoch != self.epoch:
            raise PreconditionError(
                f"if_epoch does not match: the epoch of namespace {self.name} is {self.epoch}. "
                "These results may predate an invalidation, so nothing was stored."
            )
