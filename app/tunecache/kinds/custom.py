"""The kinds named `x-NAME`, for tuners that tunecache does not know.

A key's hlo is any text. A result is a JSON object, and two results conflict if their `config` differs.
"""

import re
from dataclasses import replace
from functools import lru_cache

from tunecache.core.entries import Result
from tunecache.core.errors import InvalidInputError
from tunecache.core.limits import Limits
from tunecache.kinds import json_result
from tunecache.kinds.definition import Kind
from tunecache.kinds.json_result import JsonObject

NAME = re.compile(r"x-[a-z0-9][a-z0-9_-]{0,39}")
NAME_RULE = "x- and then up to 40 lower-case letters, digits, '-' or '_', such as x-fftw"


def _check_result(result: JsonObject, limits: Limits) -> None:
    if result.get("config") is None:
        raise InvalidInputError('the result needs a "config": any JSON value that says what was chosen.')


def _describe(result: Result) -> str:
    return json_result.canonical_json(json_result.parse_stored(result)["config"])


@lru_cache(maxsize=256)
def kind(name: str) -> Kind:
    defined = json_result.define_kind(
        name, check_result=_check_result, select_config=lambda result: {"config": result["config"]}
    )
    return replace(defined, describe=_describe)
