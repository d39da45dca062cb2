"""Lists the built-in kinds. To add one, write a module that defines `KIND`, and add a row here.

For a kind whose result is a JSON object, see `json_result.define_kind`.
"""

import base64
import hashlib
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


def named(name: str) -> Kind:
    """Return the kind with this name, or raise InvalidInputError."""
    if kind := _BY_NAME.get(name):
        return kind
    if custom.NAME.fullmatch(name):
        return custom.kind(name)
    raise InvalidInputError(
        f"kind is {excerpt(name)}, but must be one of: {', '.join(NAMES)}. "
        f"A kind of your own is named {custom.NAME_RULE}."
    )


def config_text(name: str, result: Result) -> str:
    """Return the text that stands for a result of this kind in listings and on the dashboard."""
    kind = named(name)
    if description := kind.describe(result):
        return description
    # XLA's results are short. Those of other kinds are whole files, which may list every timing.
    value = result.value if kind.in_xla_files else kind.config(result)
    return value if isinstance(value, str) else f"binary, in base64: {base64.b64encode(value).decode()}"


def config_id(name: str, result: Result) -> str:
    """Return a hash that is equal for two results of this kind unless they conflict."""
    config = named(name).config(result)
    return hashlib.sha256(config.encode() if isinstance(config, str) else config).hexdigest()[:32]


def device_aliases(devices: Iterable[str]) -> dict[str, str]:
    """Map the fingerprint of each device string back to that string, which people can read."""
    return {classic.device_fingerprint(device): device for device in devices}
