"""Repeats a request that has failed, for as long as its timeout allows."""

import math
import random
import time
from collections.abc import Callable
from typing import TypeVar

from tunecache.client.responses import RetryableError
from tunecache.core.errors import ConnectionClosedError, UnavailableError

# The pause before each retry, unless the response has a Retry-After header. Every pause gets a random part,
# which keeps clients that were refused together from coming back together.
_BACKOFF_SECONDS = (0.25, 0.5, 1.0, 2.0)

T = TypeVar("T")


def send_with_retries(
    send: Callable[[float], T],
    *,
    timeout: float,
    request_timeout: float,
    splittable: bool,
    on_retry: Callable[[], None],
) -> T:
    """Call `send` with the timeout for one attempt, until it succeeds.

    `timeout` is the client's. `request_timeout` is this request's, which is longer for a slow one.
    """
    started_at = time.monotonic()
    backoffs = iter(_BACKOFF_SECONDS)
    attempt_timeout = request_timeout
    closed_connections = 0
    while True:
        try:
            return send(attempt_timeout)
        except RetryableError as failure:
            error, retry_after = failure.error, failure.retry_after
        elapsed = time.monotonic() - started_at
        if isinstance(error, ConnectionClosedError):
            closed_connections += 1
        if splittable and closed_connections >= 2:
            raise error
        if retry_after is None:
            pause = next(backoffs, math.inf) * random.uniform(1, 1.5)
            if elapsed + pause > request_timeout / 4:
                raise error
        else:
            pause = max(retry_after, _BACKOFF_SECONDS[0]) + random.uniform(0, _BACKOFF_SECONDS[0])
            if elapsed + pause > timeout:
                raise UnavailableError(
                    f"{error} It asks for a retry in {retry_after:,.0f} s, "
                    f"but by then the request would be past the timeout of {timeout:g} s."
                )
            attempt_timeout = max(request_timeout - elapsed - pause, request_timeout / 4)
        on_retry()
        time.sleep(pause)
