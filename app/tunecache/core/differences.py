"""Names the parts in which a key that missed differs from the nearest entry's."""

from typing import NamedTuple


class Difference(NamedTuple):
    wanted: str
    stored: str


def differences(wanted: tuple[str, str], stored: tuple[str, str]) -> list[Difference]:
    """Of two (device, version) pairs. A device is a list of facts, and only those that differ count."""
    (device, version), (stored_device, stored_version) = wanted, stored
    found = []
    if device and stored_device and device != stored_device:
        ours, theirs = device.split(", "), stored_device.split(", ")
        only_ours = ", ".join(fact for fact in ours if fact not in theirs)
        only_theirs = ", ".join(fact for fact in theirs if fact not in ours)
        whole = not (only_ours and only_theirs)
        found.append(Difference(device, stored_device) if whole else Difference(only_ours, only_theirs))
    if version and stored_version and version != stored_version:
        found.append(Difference(f"version {version}", f"version {stored_version}"))
    return found
