"""Splits a list over as many requests as the limits of the server, and of any gateway, require."""

import json
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, TypeVar

from tunecache.client.api import LARGE_BODY_BYTES, ApiClient, Batch
from tunecache.core.errors import ConnectionClosedError, GatewayError, TooLargeError
from tunecache.core.limits import MIB

# This is far below what the server allows, so that each call is quick and holds the namespace's lock briefly.
_MAX_BATCH_BYTES = 16 * MIB
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))

T = TypeVar("T")


def encode(value: object) -> bytes:
    return _ENCODER.encode(value).encode()


def send_all(
    api: ApiClient,
    options: Mapping[str, Any],
    field: str,
    items: Sequence[bytes],
    max_items: int,
    send: Callable[[Batch], T],
) -> Iterator[T]:
    """Send `items` in batches, and yield what `send` returns for each batch.

    Each body has a list of the encoded `items` under `field`, together with the current value of `options`. A
    batch that is refused for its size is sent again in smaller ones. An empty list is sent as one batch.
    """
    limits = api.limits()
    max_item_bytes = limits.max_body_bytes - len(encode(options)) - 100
    if (largest := max(map(len, items), default=0)) > max_item_bytes:
        raise TooLargeError(f"an entry of {largest:,} bytes is over the server's limit for a request.")
    max_items = min(max_items, limits.max_keys)
    max_bytes = min(limits.max_body_bytes, api.gateway_body_bytes or _MAX_BATCH_BYTES)
    start = 0
    gateway_refused = False
    while True:
        batch = _next_batch(encode({**options, field: []}), items, start, max_items, max_bytes)
        count = batch.stop - batch.start
        try:
            response = send(batch)
        except TooLargeError:
            # Either one item is at fault, or the server's limits were lowered after they were fetched.
            api.forget_limits()
            if count <= 1:
                raise
            max_items = count // 2
        except GatewayError as error:
            if error.status != 413 or count <= 1:
                raise
            max_bytes = len(batch.body) // 2
            gateway_refused = True
        except ConnectionClosedError:
            if len(batch.body) <= LARGE_BODY_BYTES:
                raise
            if count <= 1:
                raise _closed_on_one_item(api, batch) from None
            max_bytes = len(batch.body) // 2
            gateway_refused = True
        else:
            if gateway_refused:
                api.gateway_body_bytes = max_bytes
            yield response
            if (start := batch.stop) == len(items):
                return


def _next_batch(
    empty_body: bytes, items: Sequence[bytes], start: int, max_items: int, max_bytes: int
) -> Batch:
    """Build the largest batch that starts at `start` and fits the limits.

    `empty_body` is the body with no items, which ends in `[]}`. An item over `max_bytes` is sent alone.
    """
    candidates = items[start : start + max_items]
    room = max_bytes - len(empty_body)
    chosen = candidates
    if sum(map(len, candidates)) + len(candidates) > room:
        sizes_with_commas = list(accumulate(len(item) + 1 for item in candidates))
        chosen = candidates[: max(bisect_right(sizes_with_commas, room), 1)]
    return Batch(b"%b%b]}" % (empty_body[:-2], b",".join(chosen)), start, start + len(chosen))


def _closed_on_one_item(api: ApiClient, batch: Batch) -> GatewayError:
    api.get_limits()  # If a small request fails too, this raises the outage's error.
    return GatewayError(
        f"{api.url} answers small requests, but closes the connection on one of {len(batch.body):,} "
        "bytes. Something between this client and the server, such as a proxy, seems to limit the size of a "
        "request. Raise that limit (client_max_body_size in nginx).",
        413,
    )
