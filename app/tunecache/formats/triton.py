"""The `triton` kind: a result is the `.autotune.json` file of `@triton.autotune`, with every timing."""

from typing import Any

from tunecache.core.entries import Result
from tunecache.core.errors import InvalidInputError
from tunecache.core.limits import Limits
from tunecache.formats import records
from tunecache.formats.records import check_key as check_key
from tunecache.formats.records import difference as difference

NAME = "triton"


def read_result(value: str | bytes, limits: Limits) -> Result:
    return records.read(value, limits, _fastest)


def config(result: Result) -> str:
    fastest = _fastest(records.stored(result))
    return records.spelled({name: value for name, value in fastest.items() if value is not None})


def _fastest(record: records.Record) -> records.Record:
    """As Triton chooses it: the first with the least timing, which is a number or a list of quantiles."""
    pairs = record.get("configs_timings")
    if not (isinstance(pairs, list) and pairs and all(map(_is_pair, pairs))):
        raise InvalidInputError("configs_timings must list [config, timing] pairs, each config with kwargs.")
    if len({isinstance(timing, list) for _, timing in pairs}) > 1:
        raise InvalidInputError("the timings must be all numbers or all lists, or they cannot be compared.")
    best: records.Record = min(pairs, key=lambda pair: pair[1])[0]
    records.check_launch(best)
    return best


def _is_pair(pair: Any) -> bool:
    match pair:
        case [{"kwargs": dict()}, timing]:
            return all(type(each) in (int, float) for each in (timing if type(timing) is list else [timing]))
    return False
