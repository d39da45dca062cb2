"""Builds results of the JSON kinds for tests."""

import json


def timings(*pairs, **launch):
    launch = {"num_warps": 4, "num_stages": 3} | launch
    return json.dumps(
        {"configs_timings": [[{"kwargs": {"BLOCK": block}, **launch}, time] for block, time in pairs]}
    )


def best_config(**fields):
    return json.dumps({"XBLOCK": 64, "num_warps": 4, "num_stages": 1, "configs_hash": "h"} | fields)


def helion(config, **fields):
    return json.dumps({"config": config, **fields})


def template(winner, **timings):
    return json.dumps({"config": {"candidate": winner, "name": "mm"}, "timings": timings})


def tactic(value, **fields):
    return json.dumps({"config": {"runner": 0, "tactic": value}, **fields})


INFINITY = float("inf")
# Each kind has a result, a second with the same config, and a third with a different config.
RESULTS = {
    "triton": (
        timings((64, [1.0, 0.9]), (128, [INFINITY] * 2)),
        timings((128, [3, 3]), (64, [2, 2])),
        timings((64, [2, 2]), (128, [2, 1])),
    ),
    "inductor": (best_config(time_taken_ms=3), best_config(triton_cache_hash="A"), best_config(XBLOCK=128)),
    "helion": (helion('{"a": 1, "b": [2]}'), helion('{"b":[2],"a":1}', key={}), helion('{"a": 2, "b": [2]}')),
    "inductor-template": (template("a", a=1, b=None), template("a", a=2, b=3), template("b", a=3, b=2)),
    "flashinfer": (tactic([1, "a"]), tactic([1, "a"], timings={"time_ms": 2}), tactic(-1)),
    "x-fftw": (
        '{"config": {"a": 1, "b": 2}}',
        '{"seconds": 3, "config": {"b": 2, "a": 1}}',
        '{"config": "a"}',
    ),
}
