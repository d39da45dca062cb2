"""Real Helion, when configs fail and when a result cannot be shared."""

import pytest

from tests.frameworks.test_faithful_hits import column, entries

pytestmark = pytest.mark.frameworks

DISTURBED = ["out-of-memory", "worker-out-of-memory", "worker-killed", "compiler-out-of-memory"]
COMPLETE = ["not-compiled", "too-large", "too-slow"]


def test_search_that_the_machine_disturbed_stays_on_it_until_a_bump(ns, gpu_machine):
    machine = gpu_machine("only", "helion_failures")
    first = machine.run(*COMPLETE, *DISTURBED, "filter", fastest=512)
    assert "some of its configs failed on this machine" in first.messages[0]
    assert len(entries(ns)) == len(COMPLETE)
    # Helion's own cache serves the search that the plugin leaves alone.
    assert set(column(machine.run(*DISTURBED, "filter", fastest=512, HEALTHY="1"), "timed").values()) == {0}
    ns.post("bump")
    assert set(column(machine.run(*DISTURBED, fastest=512, HEALTHY="1"), "chosen").values()) == {512}
    assert len(entries(ns)) == len(DISTURBED)
