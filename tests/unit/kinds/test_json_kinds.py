"""Tests how the JSON kinds validate their results."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.json_results import INFINITY, RESULTS, timings
from tests.support.processes import ROOT
from tunecache import InvalidInputError
from tunecache.core.limits import Limits
from tunecache.kinds import registry


@pytest.mark.parametrize(
    "path", sorted((ROOT.parent / "shared/corpus/inductor").glob("*")), ids=lambda path: path.name[:8]
)
def test_inductors_real_files_are_taken_however_they_were_saved(path):
    kind, text = registry.named("inductor"), path.read_text()
    pretty = json.dumps(json.loads(text), indent=1).replace("\n", "\r\n")
    saved_forms = [text.encode(), "\ufeff" + text, text.encode("utf-16"), pretty]
    assert len({kind.config(kind.read_result(saved, Limits())) for saved in saved_forms}) == 1


NAMES = st.sampled_from(
    ["configs_timings", "kwargs", "num_warps", "num_stages", "configs_hash", "config", "XBLOCK"]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 8) | st.floats() | st.sampled_from(["", "{}", "h"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner),
)


@given(st.sampled_from(sorted(RESULTS)), JSON, st.data())
def test_damaged_result_is_refused_or_has_a_config(name, value, data):
    kind, record = registry.named(name), json.loads(RESULTS[name][0])
    container = record
    while True:
        step = data.draw(
            st.sampled_from(sorted(container) if isinstance(container, dict) else range(len(container)))
        )
        if not (container[step] and isinstance(container[step], dict | list) and data.draw(st.booleans())):
            break
        container = container[step]
    container[step] = value
    try:
        result = kind.read_result(json.dumps(record), Limits())
    except InvalidInputError:
        return
    assert isinstance(json.loads(kind.config(result)), dict)


@given(st.lists(st.floats() | st.integers(), min_size=1, max_size=4))
def test_triton_result_is_accepted_exactly_when_its_winner_has_a_real_time(times):
    result = timings(*enumerate(times))
    if 0 <= min(times) < INFINITY:
        assert registry.named("triton").read_result(result, Limits()).text == result
    else:
        with pytest.raises(InvalidInputError, match="never timed"):
            registry.named("triton").read_result(result, Limits())
