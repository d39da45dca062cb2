import json

from tunecache.core.limits import Limits
from tunecache.kinds import config_differences, registry


def between(kind, old, new):
    return config_differences.between(
        kind, *(registry.named(kind).read_result(text, Limits()) for text in (old, new))
    )


def test_missing_setting_is_a_difference_and_a_timing_is_not():
    old = "gemm { algorithm: 1 autotune_workspace_size: 8 } run_time { nanos: 5 }"
    assert between("xla", old, "gemm { algorithm: 1 }") == [("gemm.autotune_workspace_size", "8", None)]


def test_equal_values_under_other_knobs_differ():
    old, new = (
        f"algorithm {{ tuning_knobs {{ key: 2 value: {first} }} tuning_knobs {{ key: 3 value: {second} }} }}"
        for first, second in ((4, 0), (0, 4))
    )
    assert between("xla", old, new) == [
        ("algorithm.tuning_knobs[2]", "4", "0"),
        ("algorithm.tuning_knobs[3]", "0", "4"),
    ]


def test_json_settings_are_compared_by_path():
    old, new = (json.dumps({"config": {"a": {"size": a}, "b": {"size": b}}}) for a, b in ((1, 2), (2, 2)))
    assert between("x-test", old, new) == [("a.size", "1", "2")]
    assert between("x-test", '{"config": 1}', '{"config": [1]}') == [("config", "1", "[1]")]
