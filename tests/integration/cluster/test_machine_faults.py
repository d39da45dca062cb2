"""A machine's faults may cost time, but never a wrong config, a false upload or a failed job."""

import pytest

from tests.faults.machine_faults import NOT_TUNED, WRONG_CONFIG, FaultyMachine
from tests.support.machine import needs_root

pytestmark = needs_root


@pytest.mark.parametrize("seed", [1, 2])
def test_no_fault_of_a_machine_breaks_a_rule(embedded, tmp_path, seed):
    faulty = FaultyMachine(embedded.namespace(), tmp_path, seed)
    faulty.run_at_random(jobs=60)
    assert (faulty.broken, faulty.hits > 100, faulty.uploads > 50) == ([], True, True)


def test_agent_that_trusts_its_database_is_caught(embedded, tmp_path):
    faulty = FaultyMachine(embedded.namespace(), tmp_path, seed=1)
    faulty.machine.start_python_with(
        "from tunecache.client.mirror import feed; feed.Feed._checksum = lambda *_: 0"
    )
    faulty.run_job("none")
    faulty.between_jobs("change a result")
    faulty.run_job("none")
    assert {rule for rule, *_ in faulty.broken} == {WRONG_CONFIG}


def test_agent_that_takes_downloads_for_results_is_caught(embedded, tmp_path):
    faulty = FaultyMachine(embedded.namespace(), tmp_path, seed=1)
    faulty.machine.start_python_with(
        "from tunecache.agent.local import records; records.Record.was_given = lambda *_: False; "
        "records.close = lambda _: None"
    )
    faulty.run_job("none")
    faulty.between_jobs("invalidate")
    faulty.run_job("none")
    assert NOT_TUNED in {rule for rule, *_ in faulty.broken}
