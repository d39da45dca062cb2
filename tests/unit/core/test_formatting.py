import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunecache.core.durations import format_duration
from tunecache.core.statistics import format_rate


@given(st.integers(1, 10**9), st.integers(1, 10**3), st.booleans())
def test_rate_never_reads_as_all_or_none_unless_it_is(many, few, is_high):
    assert 0 < float(format_rate((many if is_high else few) / (many + few)).removesuffix("%")) < 100


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0, "0.0 s"),
        (0.004, "0.004 s"),
        (0.25, "0.25 s"),
        (59.96, "1 min 0 s"),
        (3599.6, "1 h 0 min"),
        (4e6, "1,111 h 7 min"),
    ],
)
def test_duration(seconds, text):
    assert format_duration(seconds) == text
