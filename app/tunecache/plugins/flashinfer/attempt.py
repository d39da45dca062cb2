"""Records what happens while FlashInfer times one search, and decides whether the outcome may be shared."""

import math
import time
from dataclasses import dataclass, field
from typing import Any

from ..common import machine_errors
from ..common.keys import Key
from .search import Search, Winner


@dataclass(slots=True)
class Attempt:
    """What FlashInfer does about a search after the lookup. In a group, it may tune one that hit."""

    search: Search
    key: Key
    has_missed: bool = False
    started_at: float = field(default_factory=time.monotonic)
    winner: Winner | None = None
    # For the id of each runner that was tried, this is its part of FlashInfer's key for the timed inputs.
    timed_extras: dict[int, Any] = field(default_factory=dict)
    machine_error: str | None = None

    def record_failure(self, error: Exception | str) -> None:
        self.machine_error = self.machine_error or machine_errors.describe(error)

    def outcome(self) -> tuple[str | None, str]:
        """Return the result as JSON, or else None and the reason why it must not be shared."""
        search, winner = self.search, self.winner
        if self.machine_error:
            return None, self.machine_error
        if winner is None or not math.isfinite(winner.timings["time_ms"]):
            return None, "no tactic was measured"
        # Such a runner offers no tactics when it has failed to list them.
        if any(
            runner._retry_empty_tactics and id(runner) not in self.timed_extras for runner in search.runners
        ):
            return None, "a runner could not list its tactics"
        policy = search.tuner._effective_measure_policy
        if policy and policy.timer == "cupti" and search.tuner._cupti_disabled:
            return None, "CUPTI failed on this machine, so another timer was used"
        runner = search.runners[winner.runner_index]
        is_found_again = self.timed_extras.get(id(runner)) == runner.get_cache_key_extras(search.inputs)
        if is_found_again and (result := search.result(winner)):
            return result, ""
        return None, "another process could not identify its runner or its tactic"
