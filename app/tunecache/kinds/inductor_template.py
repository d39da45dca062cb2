"""The `inductor-template` kind, for the choices that PyTorch Inductor makes while it compiles a graph.

A result names the fastest of an operation's templates and has the timings of all, or says whether to pad a
matmul, or has the timing of a kernel that Inductor might fuse.
"""

import math

from tunecache.core.errors import InvalidInputError
from tunecache.core.limits import Limits
from tunecache.kinds import json_result
from tunecache.kinds.json_result import JsonObject

NAME = "inductor-template"


def _check_result(result: JsonObject, limits: Limits) -> None:
    config, timings = result.get("config"), result.get("timings")
    if not isinstance(config, dict):
        raise InvalidInputError("the result needs a config: an object that has candidate, pad or usable.")
    if isinstance(config.get("pad"), bool):
        return
    if isinstance(config.get("usable"), bool):
        _check_fused_kernel(result.get("milliseconds"), is_usable=config["usable"])
        return
    if not isinstance(timings, dict):
        raise InvalidInputError("the result needs timings: an object with each candidate's milliseconds.")
    measured = [time for time in timings.values() if time is not None]
    if not all(type(time) in (int, float) and 0 <= time < math.inf for time in measured):
        raise InvalidInputError("each timing must be a finite number, 0 or more, or null for a failure.")
    winner = config.get("candidate")
    if not (measured and isinstance(winner, str) and timings.get(winner) == min(measured)):
        raise InvalidInputError("the config's candidate must be the one with the shortest timing.")


def _check_fused_kernel(milliseconds: object, *, is_usable: bool) -> None:
    if not (isinstance(milliseconds, list) and len(milliseconds) in (1, 2)):
        raise InvalidInputError("the result needs milliseconds: a list of one or two timings.")
    # A timing can be negative, since Inductor subtracts the time that it takes to copy the inputs.
    measured = [time for time in milliseconds if time is not None]
    if not all(type(time) in (int, float) and -math.inf < time < math.inf for time in measured):
        raise InvalidInputError("each timing must be a finite number, or null for a failure.")
    if is_usable != (measured == milliseconds):
        raise InvalidInputError("the config's usable must be false if a timing is null, and true otherwise.")


KIND = json_result.define_kind(
    NAME, check_result=_check_result, select_config=lambda result: result["config"]
)
