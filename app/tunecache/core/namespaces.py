"""The state of one isolated cache."""

import secrets
from dataclasses import dataclass
from datetime import datetime

from tunecache.core.errors import PreconditionError

FIRST_VERSION = 22


def new_epoch() -> str:
    return secrets.token_hex(16)


@dataclass(frozen=True, slots=True)
class Namespace:
    id: int
    name: str
    version: int
    epoch: str
    # Entries carry the generation that they were written in, so a bump has only this row to change.
    generation: int
    sequence: int  # the last sequence number given out
    bumped_at_sequence: int
    epoch_started_at: datetime | None  # None until something is first invalidated

    def require_epoch(self, epoch: str | None) -> None:
        if epoch is not None and epoch != self.epoch:
            raise PreconditionError(
                f"if_epoch does not match: the epoch of namespace {self.name} is {self.epoch}. "
                "These results may predate an invalidation, so nothing was stored."
            )
