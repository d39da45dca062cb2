"""Limits how many requests each token may make per second."""

import math
import time

from tunecache.core.errors import RateLimitedError
from tunecache.core.tokens import Token


class RateLimiter:
    """A per-token rate limit within one process. A rate of None means no limit."""

    def __init__(
        self,
        per_second: float | None,
        what: str = "requests a second (TUNECACHE_TOKEN_REQUESTS_PER_SECOND)",
        burst_seconds: float = 5,
    ) -> None:
        """An idle token may make `burst_seconds` worth of requests at once."""
        self._rate = per_second
        self._what = what
        self._burst_seconds = burst_seconds
        # For each token id, this is when the next request would be allowed if there were no burst allowance.
        self._next_allowed_at: dict[int, float] = {}

    def acquire(self, token: Token) -> None:
        """Count one request, or raise RateLimitedError without counting it.

        The server's admin token is exempt, so that it can always revoke another token.
        """
        if self._rate is None or token.id is None:
            return
        now = time.monotonic()
        next_allowed_at = max(self._next_allowed_at.get(token.id, now), now)
        wait_seconds = next_allowed_at - now - max(self._burst_seconds - 1 / self._rate, 0)
        if wait_seconds > 0:
            error = RateLimitedError(f"token {token.name} is over its limit of {self._rate:g} {self._what}.")
            error.retry_seconds = math.ceil(wait_seconds)
            raise error
        self._next_allowed_at[token.id] = next_allowed_at + 1 / self._rate
