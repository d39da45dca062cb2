"""Finds the parts in which a key that missed differs from the key of the nearest entry."""

from collections.abc import Mapping
from typing import NamedTuple

from tunecache.core import gpu_models


class Difference(NamedTuple):
    """One part that differs, as it is in the wanted key and in the stored key."""

    wanted: str
    stored: str


def from_nearest(
    wanted: tuple[object, object], nearest: Mapping[str, object] | None, device_names: Mapping[str, str]
) -> list[Difference]:
    """Compare a key's device and version with those of its nearest entry. Any part may be None."""

    def readable(device: object, version: object) -> tuple[str, str]:
        return device_names.get(str(device), str(device or "")), str(version or "")

    return differences(readable(*wanted), readable(nearest["device"], nearest["version"])) if nearest else []


def differences(wanted: tuple[str, str], stored: tuple[str, str]) -> list[Difference]:
    """Compare two (device, version) pairs. A part that is empty on either side is not compared."""
    wanted_device, wanted_version = wanted
    stored_device, stored_version = stored
    parts = []
    if wanted_device and stored_device and wanted_device != stored_device:
        parts.append(_device_difference(wanted_device, stored_device))
    if wanted_version and stored_version and wanted_version != stored_version:
        parts.append(Difference(f"version {wanted_version}", f"version {stored_version}"))
    return parts


def _device_difference(wanted: str, stored: str) -> Difference:
    """A device is a comma-separated list of properties. Keep those that differ, if both sides have some."""
    wanted_model, stored_model = gpu_models.model_of(wanted), gpu_models.model_of(stored)
    if wanted_model and stored_model and wanted_model != stored_model:
        return Difference(wanted_model, stored_model)
    wanted_properties = wanted.split(", ")
    stored_properties = stored.split(", ")
    only_wanted = ", ".join(part for part in wanted_properties if part not in stored_properties)
    only_stored = ", ".join(part for part in stored_properties if part not in wanted_properties)
    if only_wanted and only_stored:
        return Difference(only_wanted, only_stored)
    return Difference(wanted, stored)
