"""Rewrites the code that Inductor generates, so that like machines have the same text to hash."""

import re

from ..common import settings_text

# Inductor writes these settings into every kernel, although they only say where results and binaries go.
_STORAGE_DEFAULTS = {"autotune_local_cache": True, "autotune_remote_cache": None, "store_cubin": False}
_STORAGE_SETTING = re.compile(rf"'({'|'.join(_STORAGE_DEFAULTS)})': (?:True|False|None)")
_DEVICE_NAME = re.compile(r"\b((?:cuda|xpu):)\d+")
# A kernel that is timed while its graph compiles is followed by functions that make inputs and launch it.
_START_OF_HARNESS = "\ndef get_args():"
_INDEX_IN_HARNESS = re.compile(r"(_DeviceGuard\(|set_device\(|stream\(?)\d+")


def with_default_storage(code: str) -> str:
    """Return the code as it would be with the default settings of Inductor's own caches."""
    return _STORAGE_SETTING.sub(lambda match: f"'{match[1]}': {_STORAGE_DEFAULTS[match[1]]}", code)


def on_first_gpu(code: str) -> str:
    """Return the code as it would be for GPU 0."""
    code = _DEVICE_NAME.sub(r"\g<1>0", settings_text.without_gpu_index(code))
    # The kernel is left alone, since a variable of the user's may have a name such as `stream1`.
    kernel, start, harness = code.partition(_START_OF_HARNESS)
    return kernel + start + _INDEX_IN_HARNESS.sub(r"\g<1>0", harness)


def neutral(code: str) -> str:
    """Return the code as it would be for GPU 0, with the default settings of Inductor's own caches."""
    return on_first_gpu(with_default_storage(code))
