"""Works out which entries a JAX compile can use, from what the plugin says about it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from tunecache.agent.store import StoreFilter
from tunecache.agent.toolchain import toolchain_of
from tunecache.agent.xla_flags import UserFlags
from tunecache.core import gpu_models
from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import MAX_DEVICE_BYTES, XLA, Key
from tunecache.core.limits import Limits
from tunecache.core.validation import shortened

# The reader is loaded now, so that it does not delay the first upload, which other jobs may be waiting for.
from tunecache.formats import xla_reader  # noqa: F401
from tunecache.kinds.xla import classic, devices, releases
from tunecache.plugins.job_config import JobConfig


@dataclass(frozen=True, slots=True)
class CompileRequest:
    """One compile's entries and flags."""

    wanted: StoreFilter
    model: str
    device: str | None
    spec: str
    kind: str
    flags: UserFlags
    weaker_search: str | None

    @property
    def device_name(self) -> str:
        model = self.model if gpu_models.is_model(self.model) else None
        return shortened(", ".join(filter(None, (model, self.device))) or self.model, MAX_DEVICE_BYTES)


def parse(request: Mapping[str, Any], config: JobConfig) -> CompileRequest:
    jax = tuple(request["jax"])
    # The flags that `run` has added for programs without a plugin are not the user's.
    texts = [text.replace(config.added_xla_flags, "") for text in request["xla_flags"]]
    all_flags = [UserFlags({"XLA_FLAGS": text}, request["options"]) for text in texts]
    kinds = {flags.kind(jax) for flags in all_flags}
    kind = all_flags[-1].kind(jax)

    release = releases.for_jax(jax)
    toolchain = toolchain_of(request["packages"])
    # A nightly or a vendor's build may have another XLA than the release whose number it bears.
    is_known = toolchain and f"jaxlib-{release.jax}" in toolchain.tag.split(",")
    device = _device(request["spec"], release.version if is_known else None)
    wanted = StoreFilter(
        devices=tuple(sorted(set(config.devices))) or ((device,) if device else ()),
        toolchain=config.toolchain or (toolchain.tag if toolchain else None),
        kind=kind if is_known and len(kinds) == 1 else None,
        version=str(release.version) if is_known and kinds == {XLA} else None,
        cudnn=device and device.rpartition(" ")[2],
    )
    weaker_search = next(filter(None, (flags.weaker_search for flags in all_flags)), None)
    return CompileRequest(
        wanted, request["model"], device, request["spec"], kind, all_flags[-1], weaker_search
    )


def selects(wanted: StoreFilter, key: Key) -> bool:
    """Return whether a store with this filter would get an entry with this key."""
    return (
        (not wanted.devices or key.device in _with_fingerprints(wanted.devices))
        and wanted.kind in (None, key.kind)
        and wanted.version in (None, str(key.version))
    )


def covers(stored: Mapping[str, Any], wanted: StoreFilter) -> bool:
    """Return whether a store whose filter is `stored` holds the wanted entries."""
    held = _with_fingerprints(tuple(stored["device"]))
    return (
        (not held or not wanted.devices or not held.isdisjoint(_with_fingerprints(wanted.devices)))
        and stored.get("kind") in (None, wanted.kind)
        and stored.get("version") in (None, wanted.version)
    )


@cache
def _with_fingerprints(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset((*names, *map(classic.device_fingerprint, names)))


@cache
def _device(spec: str, version: int | None) -> str | None:
    with suppress(InvalidInputError):  # Without the device, the entries of all devices are fetched.
        return devices.device_of_spec(spec.encode(), Limits(), version)
    return None
