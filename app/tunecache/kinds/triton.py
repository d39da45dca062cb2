"""The `triton` kind. A result is the `.autotune.json` file of `@triton.autotune`, with every timing."""

import math
from typing import Any

from tunecache.core.errors import InvalidInputError
from tunecache.core.limits import Limits
from tunecache.kinds import json_result
from tunecache.kinds.json_result import JsonObject

NAME = "triton"


def _select_config(result: JsonObject) -> JsonObject:
    # This must accept a result whose winner was never timed, because an invalidated entry may hold one.
    config, _ = _fastest(result)
    return {name: value for name, value in config.items() if value is not None}


def _check_result(result: JsonObject, limits: Limits) -> None:
    _, timing = _fastest(result)
    times = timing if isinstance(timing, list) else [timing]
    if not (times and all(0 <= time < math.inf for time in times)):
        raise InvalidInputError(
            "the config that Triton would choose was never timed: its timing is empty, negative, "
            "infinite or NaN. Tune the kernel again on a machine where it runs."
        )


def _fastest(result: JsonObject) -> tuple[JsonObject, Any]:
    """Return the config that Triton would choose, and its timing.

    Triton takes the first config with the lowest timing. A timing is a number or a list of quantiles.
    """
    pairs = result.get("configs_timings")
    if not (isinstance(pairs, list) and pairs and all(map(_is_pair, pairs))):
        raise InvalidInputError("configs_timings must list [config, timing] pairs, each config with kwargs.")
    if len({isinstance(timing, list) for _, timing in pairs}) > 1:
        raise InvalidInputError("the timings must be all numbers or all lists, or they cannot be compared.")
    best, timing = min(pairs, key=lambda pair: pair[1])
    json_result.check_triton_launch(best)
    return best, timing


def _is_pair(pair: Any) -> bool:
    match pair:
        case [{"kwargs": dict()}, timing]:
            times = timing if type(timing) is list else [timing]
            return all(type(time) in (int, float) for time in times)
    return False


KIND = json_result.define_kind(NAME, check_result=_check_result, select_config=_select_config)
