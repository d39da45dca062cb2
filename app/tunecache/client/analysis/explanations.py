"""Asks the server why keys would miss."""

from collections.abc import Mapping
from typing import TypeVar

from tunecache.client import batches
from tunecache.client.api import ApiClient, Fields
from tunecache.client.entries import key_fields
from tunecache.client.schemas import ExplanationOut, FamiliesOut
from tunecache.core.keys import KeyOrDigest
from tunecache.kinds import registry

_KEYS_PER_REQUEST = 50  # The server runs a search for each miss.
_MAX_TEXT_BYTES = 700_000  # This leaves room for the rest of a request under nginx's default limit of 1 MB.
_INDEXING_ROUNDS = 30  # Each round takes about a second.

K = TypeVar("K", bound=KeyOrDigest)


def explain_keys(
    api: ApiClient, keys: Mapping[K, str | None], toolchain: str | None
) -> dict[K, ExplanationOut]:
    """Return an explanation for each key. `keys` maps a fingerprint key to its classic text."""
    if not keys:
        return {}
    items = [batches.encode(_request_fields(api, key, text)) for key, text in keys.items()]
    _wait_for_index(api)
    responses = batches.send_all(api, {"toolchain": toolchain}, "keys", items, _KEYS_PER_REQUEST, api.explain)
    explanations = (explanation for response in responses for explanation in response["results"])
    return dict(zip(keys, explanations, strict=True))


def families(api: ApiClient) -> FamiliesOut:
    _wait_for_index(api)
    return api.list_families()


def unindexed(api: ApiClient) -> int:
    """Return an upper bound on the number of entries that are too new to be found as neighbours."""
    return api.explain({"keys": []})["unindexed"]


def fits_in_request(api: ApiClient, hlo: str) -> bool:
    """Return whether a text can be sent. A longer one has to be named by its digest or its fingerprint."""
    return len(batches.encode(hlo)) <= min(_MAX_TEXT_BYTES, api.limits().max_item_bytes)


def _request_fields(api: ApiClient, key: KeyOrDigest, text: str | None) -> Fields:
    """Return a key's JSON, without any text that is too long to send.

    Such a text is also too long to have neighbours, so only a hint is lost.
    """
    if isinstance(key, str):
        return key_fields(key)
    if registry.named(key.kind).digest_only:
        by_digest = key.version is not None and not fits_in_request(api, key.hlo)
        return key_fields(key.digest if by_digest else key)
    if text and text != key.hlo and fits_in_request(api, text):
        return {**key_fields(key), "classic_hlo": text}
    return key_fields(key)


def _wait_for_index(api: ApiClient) -> None:
    """Wait for recent writes to be indexed. Each request makes the server index more of them."""
    for _ in range(_INDEXING_ROUNDS):
        if not unindexed(api):
            return
