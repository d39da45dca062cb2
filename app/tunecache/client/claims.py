"""The steps of `get_or_tune`, which claims a key so that only one machine tunes it.

The steps are a generator, so that the synchronous and the asynchronous client can both run them.
"""

import logging
import random
import secrets
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tunecache.client import entries
from tunecache.client.api import ApiClient
from tunecache.client.models import Written
from tunecache.core.durations import MAX_TUNING_SECONDS
from tunecache.core.errors import (
    InvalidInputError,
    TooLargeError,
    TunecacheError,
    UnavailableError,
)
from tunecache.core.keys import Key

_MAX_TUNINGS = 3  # A result is tuned again if an invalidation matched it while it was being tuned.
# The server is skipped for this long after an outage, so that not every kernel waits for a timeout.
_SKIP_SECONDS = 60
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1.0

log = logging.getLogger("tunecache")


@dataclass(frozen=True, slots=True)
class Step:
    """What the client must do next.

    If there is a `result`, return it. Otherwise sleep for `pause` seconds or, if that is zero, tune and send
    the result to the generator.
    """

    result: str | bytes | None = None
    pause: float = 0.0


Steps = Generator[Step, Any, None]


def steps(
    api: ApiClient, key: Key, claim_seconds: float, put: Callable[[str | bytes, str, float], Written]
) -> Steps:
    """Yield the steps for one key. `put` stores a result, with the epoch and the time of its tuning."""
    claim_id = secrets.token_hex(16)
    request = {"keys": [entries.key_fields(key)], "claim_seconds": claim_seconds, "claim_id": claim_id}
    claimed_digest: str | None = None
    result: str | bytes | None = None
    pause = _FIRST_PAUSE_SECONDS
    tunings = 0
    try:
        while tunings < _MAX_TUNINGS and time.monotonic() >= api.skip_until:
            response = api.lookup(request)
            (lookup,) = response["results"]
            if lookup["status"] == "hit":
                result = entries.result_of(lookup)
                break
            if lookup["status"] == "pending":
                yield Step(pause=pause * random.uniform(0.5, 1))
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
                continue
            if lookup["status"] == "miss":  # The result could not be stored, so the key was not claimed.
                if lookup.get("cannot_share") == "quota":
                    log.warning("Not sharing a result: namespace %s has reached its quota.", api.namespace)
                break
            claimed_digest = lookup["digest"]
            epoch = response["epoch"] or entries.create_namespace(api)
            started = time.monotonic()
            result = _check_result((yield Step()))
            tunings += 1
            written = put(result, epoch, min(time.monotonic() - started, MAX_TUNING_SECONDS))
            if written.status != "outdated":
                result = written.result
                claimed_digest = None
                break
    except TunecacheError as error:
        # A malformed key or result is the caller's mistake, but a limit is the server's own setting.
        if isinstance(error, InvalidInputError) and not isinstance(error, TooLargeError):
            raise
        log.warning("Continuing without the cache: %s", error)
        if isinstance(error, UnavailableError):
            claimed_digest = None
            api.skip_until = time.monotonic() + _SKIP_SECONDS
    finally:
        if claimed_digest:
            with suppress(TunecacheError):
                api.release([claimed_digest], claim_id)
    if result is None:
        result = _check_result((yield Step()))
    yield Step(result=result)


def _check_result(result: object) -> str | bytes:
    if not isinstance(result, str | bytes):
        raise TypeError(f"tune must return str or bytes, not {type(result).__name__}.")
    return result
