"""Works out from a dump's other files which backend versions XLA had when it compiled each module."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from tunecache.client.analysis.dumps import DumpedModule, read_text
from tunecache.core.limits import Limits
from tunecache.kinds.xla import backends, releases
from tunecache.kinds.xla.backends import Backends
from tunecache.kinds.xla.devices import device_of_spec
from tunecache.kinds.xla.paths import DEVICE_FINGERPRINT

_STAGE = re.compile(r"(?:[0-9]{4}\.[^.]++\.after_[^.]++\.)?before_\w++\.txt\Z")
_CUDA_DEVICE = re.compile(r"CUDA: .*?(?:, DNN version: ([^,]++))?")
# A spec has two places for the CUDA runtime's version. XLA prefers the string.
_RUNTIME_STRING = re.compile(r'\bruntime_version\s*+:\s*+"([^"]++)"')
_RUNTIME_MESSAGE = re.compile(r"\bruntime_version\s*+:?\s*+\{([^}]*+)\}")


def backends_of(modules: Sequence[DumpedModule], device: str | None) -> list[Backends | None]:
    """Return each module's backends, or None if they are not known for its release or GPU vendor.

    `device` is the value of --device. If it is a spec file, it replaces the dump's spec.
    """
    if device and os.path.isfile(device):  # noqa: PTH113 - Path.is_file fails on a long name.
        specs = [read_text(Path(device))] * len(modules)
    else:
        specs = [_read_sibling(module, "gpu_target_config.pbtxt") for module in modules]
    # A compilation that fails writes no spec, but the job's other compilations may have written one.
    if len(written := set(specs) - {""}) == 1:
        specs = [*written] * len(modules)
    return [_backends(module, spec) for module, spec in zip(modules, specs, strict=True)]


def _backends(module: DumpedModule, spec: str) -> Backends | None:
    config = _read_sibling(module, "config.pbtxt")
    if module.version is None or module.device is None or (module.release and not config):
        return None
    release = releases.release_of(releases.read_flags(config))
    if config and not (release and release.version == module.version):
        return None
    device = module.device
    if DEVICE_FINGERPRINT.fullmatch(device) and spec:
        device = device_of_spec(spec.encode(errors="replace"), Limits(), module.version)
    cuda = _CUDA_DEVICE.fullmatch(device)
    if not (cuda or DEVICE_FINGERPRINT.fullmatch(device)):
        return None
    return backends.for_release(
        module.version,
        config or _read_sibling(module, "debug_options"),
        dnn=cuda[1] if cuda else None,
        cuda_runtime=_cuda_runtime(spec) if spec else None,
    )


def _cuda_runtime(spec: str) -> str:
    if (string := _RUNTIME_STRING.search(spec)) and string[1] != "0.0.0":
        return string[1]
    message = _RUNTIME_MESSAGE.search(spec)
    numbers = dict(re.findall(r"(\w++)\s*+:\s*+([0-9]++)", message[1] if message else ""))
    return ".".join(numbers.get(part, "0") for part in ("major", "minor", "patch"))


def _read_sibling(module: DumpedModule, suffix: str) -> str:
    """Return the text of a file that XLA wrote next to the module, or "" if there is no such file."""
    if not (stage := _STAGE.search(module.path.name)):
        return ""
    path = module.path.with_name(module.path.name[: stage.start()] + suffix)
    return read_text(path) if path.is_file() else ""
