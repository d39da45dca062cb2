"""The `xla-fingerprint` kind, which JAX uses by default from 0.11.2 on.

XLA's key has five parts. They go into the three fields of a `Key` so that (device, hlo) is what XLA calls the
target. The hlo is `[explicit_version/]hlo_fingerprint`, and the version is
`codegen_version[/codegen_options_fingerprint]`.
"""

import re
from collections.abc import Sequence

from tunecache.core.entries import Result, Submission
from tunecache.core.errors import InvalidInputError, excerpt
from tunecache.core.keys import XLA_FINGERPRINT, Key, check_key_fields, parse_version
from tunecache.core.limits import Limits
from tunecache.core.statistics import KeyDimensions, Reason
from tunecache.kinds.definition import Kind
from tunecache.kinds.xla import entries, results
from tunecache.kinds.xla.paths import DEVICE_FINGERPRINT, TARGET
from tunecache.kinds.xla.proto import messages, text
from tunecache.kinds.xla.proto.schema import CLASSES, ENUMS, Message
from tunecache.kinds.xla.proto.text import Field

NAME = XLA_FINGERPRINT
RESULT_TYPE = "AutotuneValue"

_VERSION = re.compile(r"[^/]+(?:/.+)?")


def check_key(key: Key, limits: Limits) -> None:
    check_key_fields(key, limits)
    # The device and the hlo become a path, so only these exact forms are allowed.
    if not DEVICE_FINGERPRINT.fullmatch(key.device):
        raise InvalidInputError(f"device is {excerpt(key.device)}, but must be 16 lower-case hex digits.")
    if not TARGET.fullmatch(key.hlo):
        raise InvalidInputError(
            f"[explicit_version/]hlo_fingerprint is {excerpt(key.hlo)}, but the fingerprint must be 32 "
            "lower-case hex digits, and an explicit version must be a plain file name."
        )
    if key.version is None or not _VERSION.fullmatch(str(key.version)):
        raise InvalidInputError("the key needs a version: codegen_version[/codegen_options_fingerprint].")


def read_result(value: str | bytes, limits: Limits) -> Result:
    return results.from_value(RESULT_TYPE, value, limits)


def config(result: Result) -> str | bytes:
    return results.config(RESULT_TYPE, result)


def winning_backend(result: bytes) -> tuple[str, str]:
    """Return the name and the version of the backend whose config a result holds."""
    value = messages.from_binary(RESULT_TYPE, result)
    number = value.optimal_config.backend
    name = next((name for name, known in ENUMS["Backend"].items() if known == number), f"backend {number}")
    return name, value.optimal_backend_version


def needed_cudnn(entry: bytes) -> str | None:
    """Return the only version of cuDNN with which XLA accepts a binary entry, or None if any will do."""
    backend, version = winning_backend(messages.from_binary("AutotuneEntry", entry).value)
    return version if backend.startswith("CUDNN") else None


def codegen_version(version: int | str) -> str:
    """Return a key's version without the codegen_options_fingerprint, which XLA does not compare."""
    return str(version).partition("/")[0]


def miss_reason(wanted: KeyDimensions, stored: KeyDimensions) -> Reason:
    return "other_toolchain" if wanted.device == stored.device else "other_device"


def read_entry(source: list[Field] | bytes, limits: Limits) -> Submission:
    """Validate one entry of a file, given as parsed text or in binary."""
    entry, result = entries.split("AutotuneEntry", "value", RESULT_TYPE, source, limits)
    return Submission(read_key(entry.key, limits), result)


def key_of_entry(entry: bytes) -> Key:
    """Return the key of a binary entry, without checking its result."""
    return read_key(messages.from_binary("AutotuneEntry", entry).key, Limits())


def read_key(message: Message, limits: Limits) -> Key:
    """Convert XLA's AutotuneKey message to a validated key."""
    target = message.target
    environment = message.environment
    if "/" in target.hlo_fingerprint + environment.codegen_version:
        raise InvalidInputError("hlo_fingerprint and codegen_version cannot hold a '/'.")
    hlo = target.hlo_fingerprint
    version = environment.codegen_version
    if target.explicit_version:
        hlo = f"{target.explicit_version}/{hlo}"
    if environment.codegen_options_fingerprint:
        version = f"{version}/{environment.codegen_options_fingerprint}"
    key = Key(device=target.device, hlo=hlo, version=parse_version(version), kind=NAME)
    check_key(key, limits)
    return key


def oldest_first(submissions: Sequence[Submission]) -> list[Submission]:
    """Put a file's entries in the order in which to store them.

    A file lists a target's best variant first, but the server prefers the newest, so variants are reversed.
    """
    targets: dict[tuple[str, str], dict[Key, list[Submission]]] = {}
    ordered = []
    for submission in submissions:
        key = submission.key
        if isinstance(key, Key) and key.kind == NAME:
            targets.setdefault((key.device, key.hlo), {}).setdefault(key, []).append(submission)
        else:
            ordered.append(submission)
    for variants in targets.values():
        for same_key in reversed(variants.values()):
            ordered += same_key
    return ordered


def _key_message(key: Key) -> Message:
    explicit_version, _, fingerprint = key.hlo.rpartition("/")
    codegen_version, _, options = str(key.version).partition("/")
    return CLASSES["AutotuneKey"](
        target={"device": key.device, "explicit_version": explicit_version, "hlo_fingerprint": fingerprint},
        environment={"codegen_version": codegen_version, "codegen_options_fingerprint": options},
    )


def entry_binary(key: Key, result: bytes) -> bytes:
    return messages.to_binary(CLASSES["AutotuneEntry"](key=_key_message(key), value=result))


def entry_text(key: Key, result: str) -> str:
    key_text = text.render(messages.to_fields("AutotuneKey", _key_message(key)))
    return f"entries {{\n  key {{ {key_text} }}\n  value {{ {result} }}\n}}\n"


KIND = Kind(
    name=NAME,
    check_key=check_key,
    read_result=read_result,
    config=config,
    miss_reason=miss_reason,
    in_xla_files=True,
    has_variants=True,
)
