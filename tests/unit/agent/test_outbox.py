"""Results wait for their own token and server, and a machine reuses them only while they are valid."""

import pytest

from tunecache.agent.local import outbox
from tunecache.core.entries import Result, Submission
from tunecache.core.keys import Key

RESULT = '{"XBLOCK": 8, "num_warps": 4, "num_stages": 1, "configs_hash": "h"}'


def result(number):
    return Submission(Key("gpu", f"kernel {number}", "2.13.0", "inductor"), Result(RESULT, None))


def tune(parts, *numbers):
    parts.uploader.add(list(map(result, numbers)), parts.job.origin)
    return parts


def test_saving_a_result_costs_the_same_however_many_wait(new_job):
    def steps_to_save(parts, number):
        steps = []
        parts.local.database.read(
            lambda connection: connection.set_progress_handler(lambda: steps.append(1), 1)
        )
        tune(parts, number)
        return len(steps)

    parts = tune(new_job(), 0)
    with_one = steps_to_save(parts, 1)
    assert steps_to_save(tune(parts, *range(2, 3000)), 3000) == with_one


@pytest.mark.parametrize(
    ("later_job", "is_reused"),
    [
        ({}, True),
        ({"token": "another"}, False),
        ({"epoch": "after an invalidation"}, False),
        ({"frozen": True}, False),
        ({"snapshot": "job"}, False),
        ({"warm": True}, False),
    ],
    ids=str,
)
def test_result_is_reused_only_by_a_job_that_may(new_job, later_job, is_reused):
    tune(new_job(), 1)
    assert (new_job(**later_job).unshared.get(result(1).key.digest) is not None) == is_reused


def test_rank_and_refused_token_reuse_nothing(new_job, monkeypatch):
    tune(new_job(), 1)
    refused = new_job()
    refused.remote.is_refused = True
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert [parts.unshared.get(result(1).key.digest) for parts in (refused, new_job())] == [None, None]


def test_frozen_job_leaves_nothing_to_upload(new_job):
    assert outbox.counts(tune(new_job(frozen=True), 1).local.database) == {}


def test_damaged_result_is_dropped_and_the_others_are_kept(new_job, capsys):
    path = tune(new_job(), 1, 2).local.database.path
    path.write_bytes(path.read_bytes().replace(b"kernel 1", b"kernel 7"))
    assert list(new_job().unshared.earlier()) == [result(2).key.digest]
    assert "damaged" in capsys.readouterr().out


def test_oldest_results_go_first_when_too_many_wait(new_job, monkeypatch):
    database = tune(new_job(), *range(10)).local.database
    assert outbox.trim(database) == 0
    monkeypatch.setattr(
        outbox, "MAX_BYTES", database.select("SELECT 3 * max(length(content)) FROM outbox")[0][0]
    )
    assert outbox.trim(database) == 7
    assert list(new_job().unshared.earlier()) == [result(number).key.digest for number in (7, 8, 9)]
