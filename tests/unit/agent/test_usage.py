"""The counts that a job reports only grow, and end as those of its summary."""

from hypothesis import given
from hypothesis import strategies as st

from tunecache.agent.report.usage import Usage, counts
from tunecache.core.entries import Result, Submission
from tunecache.core.keys import Key

ACTIONS = {
    "hit": lambda usage, key: usage.add_hit(key, None, 1.5),
    "tune": lambda usage, key: usage.add_tuned(Submission(key, Result("{}", None))),
    "discard": Usage.add_discarded,
    "refuse": Usage.add_refused_miss,
}


def key(name):
    return Key("gpu", name, "1", "inductor")


@given(st.lists(st.tuples(st.sampled_from(list(ACTIONS)), st.sampled_from("abc"), st.booleans())))
def test_reported_counts_never_fall(steps):
    usage, last = Usage(), counts([], {})
    for action, name, is_reported in steps:
        ACTIONS[action](usage, key(name))
        if is_reported:
            current = counts(usage.to_report(lambda use: True).values(), {})
            assert all(current[name] >= last[name] for name in last)
            last = current
    assert list(usage.to_report(lambda use: True).values()) == usage.uses()


def test_key_counts_once_and_a_hit_that_is_then_tuned_as_a_miss():
    usage = Usage()
    for action, name in [("hit", "a"), ("hit", "a"), ("hit", "b"), ("tune", "b"), ("hit", "b")]:
        ACTIONS[action](usage, key(name))
    totals = counts(usage.uses(), {key("b").digest: "stored"})
    assert [totals[name] for name in ("hits", "misses", "saved_seconds", "shared")] == [1, 1, 1.5, 1]
