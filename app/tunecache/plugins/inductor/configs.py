"""Checks that Inductor could have found a stored config."""

import json
from typing import Any

_GRIDS_OF_USER_KERNELS = ("FixedGrid", "PrecomputedGrid")


def as_tuned(loaded: Any, offered: list[Any], inductor_meta: dict[str, Any]) -> Any:
    """Return the config that tuning would have ended with, or None if it could not have chosen `loaded`."""
    if any(loaded is config for config in offered):
        return loaded
    if inductor_meta.get("grid_type") in _GRIDS_OF_USER_KERNELS:
        # The offered object has what JSON loses, such as tuples and `num_ctas`.
        return next((config for config in offered if not _differences(config, loaded)), None)
    sizes = [size for name, size in loaded.kwargs.items() if "BLOCK" in name]
    if not all(type(size) is int and size.bit_count() == 1 for size in sizes):
        return None
    explores = inductor_meta.get("coordinate_descent_tuning") or inductor_meta.get("combo_tuning_groups")
    for config in offered:
        differences = _differences(config, loaded)
        # Without a later stage, Inductor adds only configs with a smaller reduction block.
        if config.kwargs.keys() - loaded.kwargs.keys() <= {"XBLOCK"} and (
            explores or all(name.startswith("R") for name in differences)
        ):
            return loaded
    return None


def _differences(offered: Any, loaded: Any) -> set[str]:
    """Return the fields that differ as JSON. Inductor drops an XBLOCK of 1 that a kernel does not take."""
    first, second = (
        {"XBLOCK": 1, **config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages}
        for config in (offered, loaded)
    )
    return {
        name
        for name in first.keys() | second.keys()
        if json.dumps(first.get(name), sort_keys=True) != json.dumps(second.get(name), sort_keys=True)
    }
