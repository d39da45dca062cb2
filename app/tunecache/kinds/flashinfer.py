"""The `flashinfer` kind. A result names the runner and the tactic that FlashInfer's autotuner chose."""

from tunecache.core.errors import InvalidInputError
from tunecache.core.limits import Limits
from tunecache.kinds import json_result
from tunecache.kinds.json_result import JsonObject

NAME = "flashinfer"


def _check_result(result: JsonObject, limits: Limits) -> None:
    config = result.get("config")
    if not (isinstance(config, dict) and "tactic" in config):
        raise InvalidInputError("the result needs a config: an object with a runner and a tactic.")
    if type(runner := config.get("runner")) is not int or runner < 0:
        raise InvalidInputError(
            "the runner must be its place among those offered: a whole number, 0 or more."
        )


KIND = json_result.define_kind(
    NAME, check_result=_check_result, select_config=lambda result: result["config"]
)
