"""Validates a key or an entry that is given as JSON fields, in a request or on a line of a file."""

import base64

from tunecache.core.entries import Result, Submission
from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import XLA, Key, KeyOrDigest, check_digest
from tunecache.core.limits import Limits
from tunecache.kinds import registry


def key_from_fields(
    kind: str,
    device: str | None,
    hlo: str | None,
    version: int | str | None,
    digest: str | None,
    limits: Limits,
) -> KeyOrDigest:
    """Return the validated key that the fields describe, or the digest if one is given instead."""
    check_key = registry.named(kind).check_key
    if digest is None:
        key = Key(device or "", hlo or "", version, kind)  # Keyword arguments would slow large lookups.
        check_key(key, limits)
        return key
    if (device, hlo, version) != (None, None, None):
        raise InvalidInputError("give either a digest or a key, not both.")
    return check_digest(digest)


def submission_from_fields(
    kind: str, key: KeyOrDigest, result: str | None, result_base64: str | None, limits: Limits
) -> Submission:
    """Validate the result, which is given as text or in base64, and pair it with its key."""
    if isinstance(key, str) and kind != XLA:
        raise InvalidInputError("only an xla entry can be written by digest. Give the key.")
    return Submission(key, result_from_fields(kind, result, result_base64, limits))


def result_from_fields(kind: str, result: str | None, result_base64: str | None, limits: Limits) -> Result:
    return registry.named(kind).read_result(_decode_result(result, result_base64), limits)


def _decode_result(result: str | None, result_base64: str | None) -> str | bytes:
    if result is not None and result_base64 is None:
        return result
    if result is not None or result_base64 is None:
        raise InvalidInputError("give either result or result_base64.")
    try:
        return base64.b64decode("".join(result_base64.split()), validate=True)
    except ValueError:
        raise InvalidInputError("result_base64 is not base64.") from None
