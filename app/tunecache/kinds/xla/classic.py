"""The `xla` kind: XLA's classic keys and results, and the form that their entries have in files."""

import re
from functools import lru_cache

from tunecache.core.entries import Result, Submission
from tunecache.core.errors import InvalidInputError, excerpt
from tunecache.core.keys import MAX_VERSION, XLA, Key, check_key_fields
from tunecache.core.limits import Limits
from tunecache.core.statistics import KeyDimensions, Reason
from tunecache.kinds.definition import Kind
from tunecache.kinds.xla import entries, farmhash, results
from tunecache.kinds.xla.proto import messages, text
from tunecache.kinds.xla.proto.schema import CLASSES, Message
from tunecache.kinds.xla.proto.text import Field

NAME = XLA
RESULT_TYPE = "AutotuneResult"

_DNN_PART = re.compile(r", DNN version: [^,]*\Z")


def check_key(key: Key, limits: Limits) -> None:
    check_key_fields(key, limits)
    # In a file, 0 stands for the version of whichever release reads it, so it would hit on every release.
    if key.version is not None and not (isinstance(key.version, int) and 1 <= key.version <= MAX_VERSION):
        raise InvalidInputError(
            f"version is {excerpt(str(key.version))}, but must be a whole number from 1 to {MAX_VERSION}. "
            "If the key is not XLA's, give it a kind, such as x-NAME."
        )


def read_result(value: str | bytes, limits: Limits) -> Result:
    return results.from_value(RESULT_TYPE, value, limits)


def config(result: Result) -> str | bytes:
    return results.config(RESULT_TYPE, result)


def miss_reason(wanted: KeyDimensions, stored: KeyDimensions) -> Reason:
    if wanted.device == stored.device:
        return "other_version"
    same_gpu = _DNN_PART.sub("", wanted.device) == _DNN_PART.sub("", stored.device)
    return "other_toolchain" if same_gpu else "other_device"


# This is cached because the server hashes all of a namespace's devices for each listing, on its event loop.
@lru_cache(4096)
def device_fingerprint(device: str) -> str:
    """Return the hash by which the fingerprint format identifies a classic device string."""
    return f"{farmhash.fingerprint64(_DNN_PART.sub('', device).encode()):016x}"


def read_entry(source: list[Field] | bytes, limits: Limits) -> Submission:
    """Validate one entry of a file, given as parsed text or in binary."""
    entry, result = entries.split("ClassicEntry", "result", RESULT_TYPE, source, limits)
    key = Key(entry.device, entry.hlo, entry.version or None)
    check_key(key, limits)
    return Submission(key, result)


def entry_binary(key: Key, result: bytes) -> bytes:
    entry: Message = CLASSES["ClassicEntry"](
        device=key.device, hlo=key.hlo, result=result, version=key.version
    )
    return messages.to_binary(entry)


def entry_text(key: Key, result: str) -> str:
    device, hlo = text.quote(key.device.encode()), text.quote(key.hlo.encode())
    version = "" if key.version is None else f"  version: {key.version}\n"
    return f"results {{\n  device: {device}\n  hlo: {hlo}\n  result {{ {result} }}\n{version}}}\n"


KIND = Kind(
    name=NAME,
    check_key=check_key,
    read_result=read_result,
    config=config,
    miss_reason=miss_reason,
    describe=results.with_other_config_decoded,
    in_xla_files=True,
    hlo_is_text=True,
    digest_only=True,
)
