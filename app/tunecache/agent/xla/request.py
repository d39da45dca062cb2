"""Works out which entries a JAX compile can use, from what the plugin says about it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from tunecache.agent.xla.flags import UserFlags
from tunecache.agent.xla.toolchain import toolchain_of
from tunecache.client.mirror import layouts
from tunecache.client.mirror.feed import Filter
from tunecache.core import gpu_models
from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import MAX_DEVICE_BYTES, XLA, Key
from tunecache.core.limits import Limits
from tunecache.core.validation import shortened

# The reader is loaded now, so that it does not delay the first upload, which other jobs may be waiting for.
from tunecache.formats import xla_reader  # noqa: F401
from tunecache.kinds.xla import classic, devices, releases
from tunecache.plugins.protocol.job_config import JobConfig


@dataclass(frozen=True, slots=True)
class CompileRequest:
    """One compile's entries and flags."""

    wanted: Filter
    layout: layouts.Layout
    model: str
    device: str | None
    spec: str
    flags: UserFlags
    weaker_search: str | None
    wider_search: str | None
    version: int | None  # This is the version of classic keys, if the release is a known one.

    @property
    def device_name(self) -> str:
        model = self.model if gpu_models.is_model(self.model) else None
        return shortened(", ".join(filter(None, (model, self.device))) or self.model, MAX_DEVICE_BYTES)


def parse(request: Mapping[str, Any], config: JobConfig) -> CompileRequest:
    jax = tuple(request["jax"])
    all_flags = [UserFlags({"XLA_FLAGS": text}, request["options"]) for text in request["xla_flags"]]
    kinds = {flags.kind(jax) for flags in all_flags}
    kind = all_flags[-1].kind(jax)

    release = releases.for_jax(jax)
    toolchain = toolchain_of(request["packages"])
    # A nightly or a vendor's build may have another XLA than the release whose number it bears.
    is_known = toolchain and f"jaxlib-{release.jax}" in toolchain.tag.split(",")
    version = release.version if is_known else None
    device = _device(request["spec"], version)
    wanted = Filter(
        devices=tuple(sorted(set(config.devices))) or ((device,) if device else ()),
        toolchain=config.toolchain or (toolchain.tag if toolchain else None),
        kind=kind if is_known and len(kinds) == 1 else None,
        version=str(release.version) if is_known and kinds == {XLA} else None,
        cudnn=device and device.rpartition(" ")[2],
    )
    weaker_search = next(filter(None, (flags.weaker_search for flags in all_flags)), None)
    wider_search = next(filter(None, (flags.wider_search for flags in all_flags)), None)
    layout = layouts.for_jax(jax if is_known else None)
    return CompileRequest(
        wanted,
        layout,
        request["model"],
        device,
        request["spec"],
        all_flags[-1],
        weaker_search,
        wider_search,
        version,
    )


def selects(wanted: Filter, key: Key) -> bool:
    """Return whether a feed with this filter would get an entry with this key."""
    return (
        (not wanted.devices or key.device in _with_fingerprints(wanted.devices))
        and wanted.kind in (None, key.kind)
        and wanted.version in (None, str(key.version))
    )


def covers(stored: Filter, wanted: Filter) -> bool:
    """Return whether a feed whose filter is `stored` holds the wanted entries."""
    held = _with_fingerprints(stored.devices)
    return (
        (not held or not wanted.devices or not held.isdisjoint(_with_fingerprints(wanted.devices)))
        and stored.kind in (None, wanted.kind)
        and stored.version in (None, wanted.version)
    )


@cache
def _with_fingerprints(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset((*names, *map(classic.device_fingerprint, names)))


@cache
def _device(spec: str, version: int | None) -> str | None:
    with suppress(InvalidInputError):  # Without the device, the entries of all devices are fetched.
        return devices.device_of_spec(spec.encode(), Limits(), version)
    return None
