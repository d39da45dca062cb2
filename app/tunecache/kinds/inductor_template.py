"""The `inductor-template` kind, for the choices that PyTorch Inductor makes while it compiles a graph.

A result either names the fastest of an operation's templates and has the timings of all, or says whether to
pad a matmul.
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
        raise InvalidInputError("the result needs a config: an object that has either pad or candidate.")
    if isinstance(config.get("pad"), bool):
        return
    if not isinstance(timings, dict):
        raise InvalidInputError("the result needs timings: an object with each candidate's milliseconds.")
    measured = [time for time in timings.values() if time is not None]
    if not all(type(time) in (int, float) and 0 <= time < math.inf for time in measured):
        raise InvalidInputError("each timing must be a finite number, 0 or more, or null for a failure.")
    winner = config.get("candidate")
    if not (measured and isinstance(winner, str) and timings.get(winner) == min(measured)):
        raise InvalidInputError("the config's candidate must be the one with the shortest timing.")


KIND = json_result.define_kind(
    NAME, check_result=_check_result, select_config=lambda result: result["config"]
)
