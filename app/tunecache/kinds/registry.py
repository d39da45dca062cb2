"""Lists the built-in kinds. To add one, write a module that defines `KIND`, and add a row here.

For a kind whose result is a JSON object, see `json_result.define_kind`.
"""

import base64
from collections.abc import Iterable

from tunecache.core.entries import Result
from tunecache.core.errors import InvalidInputError, excerpt
from tunecache.kinds import custom, flashinfer, helion, inductor, inductor_template, triton
from tunecache.kinds.definition import Kind
from tunecache.kinds.onednn import kind as onednn
from tunecache.kinds.xla import classic, fingerprint

KINDS = (
    classic.KIND,
    fingerprint.KIND,
    triton.KIND,
    inductor.KIND,
    inductor_template.KIND,
    helion.KIND,
    flashinfer.KIND,
    onednn.KIND,
)

_BY_NAME = {kind.name: kind for kind in KINDS}
NAMES = tuple(_BY_NAME)
XLA_KINDS = tuple(kind.name for kind in KINDS if kind.in_xla_files)


def find(name: str) -> Kind | None:
    """Return the kind with this name, or None. A stored entry may be of a kind that a later release added."""
    return _BY_NAME.get(name) or (custom.kind(name) if custom.NAME.fullmatch(name) else None)


def named(name: str) -> Kind:
    """Return the kind with this name, or raise InvalidInputError."""
    if (kind := find(name)) is None:
        raise InvalidInputError(
            f"kind is {excerpt(name)}, but must be one of: {', '.join(NAMES)}. "
            f"A kind of your own is named {custom.NAME_RULE}."
        )
    return kind


def shows_config_only(name: str) -> bool:
    """Return whether people are shown only the config of this kind's results, and not the whole result.

    XLA's results are short. Those of other kinds are whole files, which may list every timing. A kind that
    a later release added is shown whole, since its config cannot be extracted.
    """
    kind = find(name)
    return kind is not None and not kind.in_xla_files


def config_text(name: str, result: Result) -> str:
    """Return the text that stands for a result of this kind in listings and on the dashboard."""
    if (kind := find(name)) and (description := kind.describe(result)):
        return description
    value = named(name).config(result) if shows_config_only(name) else result.value
    return value if isinstance(value, str) else f"binary, in base64: {base64.b64encode(value).decode()}"


def device_aliases(devices: Iterable[str]) -> dict[str, str]:
    """Map the fingerprint of each device string back to that string, which people can read."""
    return {classic.device_fingerprint(device): device for device in devices}
