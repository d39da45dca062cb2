"""Validates XLA's results when they are written, and extracts their configs for comparison.

`message_type` is "AutotuneResult" for the classic format and "AutotuneValue" for the fingerprint format.
"""

import re
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from tunecache.core.entries import Result
from tunecache.core.errors import InvalidInputError
from tunecache.core.limits import ALREADY_CHECKED, Limits
from tunecache.core.validation import storable_size
from tunecache.kinds.xla.proto import fast_text, messages, wire
from tunecache.kinds.xla.proto import text as textproto
from tunecache.kinds.xla.proto.schema import MESSAGES, Message
from tunecache.kinds.xla.proto.text import Field, FieldError

# With no quote before it, this can only be the result's own field. Real times are under a second.
_TIMED = re.compile(rb'([^"]*?\brun_time \{\s*+nanos: )([1-9][0-9]{0,8})(\s*+\}.*+)', re.DOTALL)
_PLACEHOLDER_NANOS = 918273645
_RUN_TIME_FIELD = MESSAGES["AutotuneResult"]["run_time"].number
_NANOS_FIELD = MESSAGES["Duration"]["nanos"].number


def from_value(message_type: str, value: str | bytes, limits: Limits) -> Result:
    """Validate a result that is given as text or in binary."""
    if isinstance(value, str):
        limits.check_item("result", storable_size("result", value))
        data = value.encode()
        return from_printed(message_type, data, limits) or from_fields(
            message_type, list(textproto.parse(data, limits)), limits
        )
    limits.check_item("result", len(value))
    message = messages.from_binary(message_type, value)
    partly_unknown = messages.has_unknown_fields(message)
    _check_config(message_type, message, partly_unknown)
    text = None if partly_unknown else textproto.render(messages.to_fields(message_type, message))
    return _check_size(Result(text, messages.to_binary(message)), limits)


def from_printed(message_type: str, data: bytes, limits: Limits) -> Result | None:
    """Validate a result on the fast path, or return None unless it is formatted as protobuf prints it.

    When it does return a result, that is the same one that `from_fields` would return.
    """
    if len(data) > fast_text.MAX_BYTES:
        return None
    # Many results differ only in their time, so the rest is checked once, and each time is put back into it.
    if timed := _TIMED.fullmatch(data):
        before, nanos, after = timed.groups()
        if template := _template(message_type, before, after):
            text = nanos.decode().join(template.text_parts)
            return _check_size(Result(text, _run_time_binary(int(nanos)).join(template.binary_parts)), limits)
    result = _read_printed(message_type, data)
    return result and _check_size(result, limits)


@lru_cache(2048)
def _read_printed(message_type: str, data: bytes) -> Result | None:
    if (parsed := fast_text.read(message_type, data)) is None:
        return None
    message, text = parsed
    _check_config(message_type, message, may_be_new_backend=False)
    return Result(text, messages.to_binary(message))


class _Template(NamedTuple):
    """The two stored forms of a valid result, each split at its time."""

    text_parts: list[str]
    binary_parts: list[bytes]


@lru_cache(2048)
def _template(message_type: str, before: bytes, after: bytes) -> _Template | None:
    result = _read_printed(message_type, b"%b%d%b" % (before, _PLACEHOLDER_NANOS, after))
    if not (result and result.text and result.binary):
        return None
    text_parts = result.text.split(str(_PLACEHOLDER_NANOS))
    binary_parts = result.binary.split(_run_time_binary(_PLACEHOLDER_NANOS))
    return _Template(text_parts, binary_parts) if len(text_parts) == len(binary_parts) == 2 else None


def _run_time_binary(nanos: int) -> bytes:
    return wire.record(_RUN_TIME_FIELD, wire.integer(_NANOS_FIELD, nanos))


def from_fields(message_type: str, fields: list[Field], limits: Limits) -> Result:
    """Validate a result that is given as parsed text."""
    message, unknown = messages.from_fields(message_type, fields)
    _check_config(message_type, message, any(isinstance(field.value, list) for field in unknown))
    if unknown:
        return _check_size(Result(textproto.render(fields), None), limits)
    text = textproto.render(messages.to_fields(message_type, message))
    return _check_size(Result(text, messages.to_binary(message)), limits)


def config(message_type: str, result: Result) -> str | bytes:
    """Return a value that is equal for results that differ only in `run_time` or in formatting."""
    if result.binary is not None:
        return _binary_config(message_type, messages.from_binary(message_type, result.binary))
    fields = list(textproto.parse((result.text or "").encode(), ALREADY_CHECKED))
    # An earlier release may have stored this as text only, because of a field that it did not know.
    with suppress(InvalidInputError):
        message, unknown = messages.from_fields(message_type, fields)
        if not unknown:
            return _binary_config(message_type, message)
    return textproto.render(_sorted_fields([field for field in fields if field.name != "run_time"]))


def with_other_config_decoded(result: Result) -> str | None:
    """Return a classic result's text with the bytes in `other.config` decoded, or None if it has none."""
    if result.text is None or "type_url" not in result.text:
        return None
    with suppress(InvalidInputError):  # An earlier release may have stored bytes that are not a message.
        fields = list(textproto.parse(result.text.encode(), ALREADY_CHECKED))
        message, unknown = messages.from_fields("AutotuneResult", fields)
        packed = _unpacked(message)
        if packed is not None and not (unknown or messages.has_unknown_fields(packed)):
            fields = messages.to_fields("AutotuneResult", message)
            decoded = Field("config", messages.to_fields(packed.DESCRIPTOR.name, packed))
            (other,) = [messages.block(field) for field in fields if field.name == "other"]
            other[-1] = decoded
            return textproto.render(fields)
    return None


def _binary_config(message_type: str, message: Message) -> bytes:
    if message_type == "AutotuneResult":
        message.ClearField("run_time")
        if (packed := _unpacked(message)) is not None:
            message.other.config.value = messages.to_binary(packed)
    return messages.to_binary(message)


def _sorted_fields(fields: list[Field]) -> list[Field]:
    inside = [
        Field(name, _sorted_fields(value) if isinstance(value, list) else value) for name, value, _ in fields
    ]
    return sorted(inside, key=lambda field: field.name)


def _check_size(result: Result, limits: Limits) -> Result:
    limits.check_item("result", len(result.value))
    return result


def _unpacked(result: Message) -> Message | None:
    """Return the message that is packed into `other.config`, or None if its type is not known."""
    packed = result.other.config
    message_type = messages.packed_type(packed.type_url)
    return messages.from_binary(message_type, packed.value) if message_type else None


def _check_config(message_type: str, message: Message, may_be_new_backend: bool) -> None:
    if message_type == "AutotuneResult":
        choices, example = message, "gemm { algorithm: 3 }"
    else:
        choices, example = message.optimal_config.backend_config, "optimal_config { backend_config { ... } }"
    choice = choices.WhichOneof("choice")
    if choice is None and not may_be_new_backend:
        raise InvalidInputError(f"the result holds no config, such as `{example}`.")
    if choice == "triton":
        _check_triton(choices.triton)
    elif choice == "other" and (packed := _unpacked(message)) is not None:
        if packed.DESCRIPTOR.name == "TritonGemmKey":
            _check_triton(packed)
        elif packed.DESCRIPTOR.name == "BackendConfig" and packed.HasField("triton"):
            _check_triton(packed.triton)


def _check_triton(triton: Message) -> None:
    """Refuse values that fail the compile on every device. Some of them even abort the process."""
    for name in ("block_m", "block_n", "block_k", "num_stages", "num_warps", "num_ctas"):
        value = getattr(triton, name)
        if value > 0 and (name == "num_stages" or value.bit_count() == 1):
            continue
        if name.startswith("block"):
            rule = "Triton tiles must be powers of two"
        else:
            rule = "XLA needs it to be " + ("1 or more" if name == "num_stages" else "a power of two")
        raise FieldError(f"{name} is {value or 'missing'}, but {rule}.", name=name)
