"""Short fault-injection runs against real replicas: one unmodified, and one for each planted bug."""

import sys
from contextlib import closing
from functools import partial

import pytest

from tests.faults import artifact_checker, episode_checker, faults, report
from tests.faults.artifact_episodes import ArtifactEpisode
from tests.faults.checker import NOT_STALE, ONE_WINNER, OUTDATED_JOB, VERSION, check
from tests.faults.episodes import Episode
from tests.faults.history import FIRST_VERSION
from tests.faults.jobs import run_job
from tests.faults.recorder import PINNED_VERSION, Recorder
from tests.faults.run import run
from tests.faults.workload import NAMESPACES
from tests.support.processes import ROOT
from tests.support.server import COMMAND, Server


def test_no_fault_breaks_a_rule():
    done = run(seed=1, operations=0, noise_scale=0.02)
    assert not done.violations and not report.gaps(done), report.render(done)


@pytest.mark.parametrize(
    ("bug", "fault", "rules"),
    [
        ("bump_does_not_wait", faults.cut_link_to_postgres, {NOT_STALE, VERSION}),
        ("lease_never_expires", faults.cut_link_to_postgres, {NOT_STALE, VERSION}),
        ("last_writer_wins", faults.flush_redis, {ONE_WINNER}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_planted_bug_is_caught(bug, fault, rules):
    command = (sys.executable, ROOT / "tests/faults/planted.py", bug)
    done = run(seed=1, operations=0, faults=[fault], command=command, concurrent_episodes=0)
    # Which rules the random traffic breaks depends on timing, so only the fault's scripted calls count.
    broken = {
        violation.rule
        for violation in done.violations
        if all(call.namespace not in NAMESPACES for call in violation.proof.values())
    }
    assert broken == rules, report.render(done)


@pytest.mark.parametrize(
    ("bug", "rule"),
    [
        ("late_write_is_stored", episode_checker.LATE_WRITE),
        ("late_write_is_always_refused", episode_checker.UNRELATED_WRITE),
        ("undone_change_still_outdates_writes", episode_checker.UNRELATED_WRITE),
        ("removals_are_not_listed", episode_checker.FOLLOWER),
        ("next_variant_is_not_sent", episode_checker.FOLLOWER),
        ("any_change_resets_a_follower", episode_checker.CURSOR),
        ("undo_drops_labels", episode_checker.UNDO),
        ("undo_drops_newer_winners", episode_checker.UNDO),
        ("undo_revives_invalidated_entries", episode_checker.UNDO),
    ],
    ids=lambda value: "" if " " in value else value,
)
def test_planted_bug_is_caught_in_one_episode(bug, rule):
    command = (sys.executable, ROOT / "tests/faults/planted.py", bug)
    with Server(command=command, admin_token="secret") as server, closing(Recorder()) as recorder:
        Episode(recorder, [server], "planted").run()
    assert {violation.rule for violation in check(recorder.history)} == {rule}


@pytest.mark.parametrize(
    ("bug", "rules"),
    [
        ("artifact_forgets_its_choices", {artifact_checker.STALE_CHOICE}),
        ("artifact_may_have_a_replaced_choice", {artifact_checker.STALE_CHOICE}),
        ("late_artifact_survives_a_writers_invalidation", {artifact_checker.RETIRED}),
        ("download_does_not_check", {artifact_checker.STALE_CHOICE, artifact_checker.RETIRED}),
        ("any_removal_retires_all_artifacts", {artifact_checker.KEPT}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_planted_bug_is_caught_in_one_episode_with_artifacts(bug, rules):
    command = (sys.executable, ROOT / "tests/faults/planted.py", bug)
    with Server(command=command, admin_token="secret") as server, closing(Recorder()) as recorder:
        ArtifactEpisode(recorder, [server], "planted").run()
    assert {violation.rule for violation in check(recorder.history)} == rules


@pytest.mark.parametrize(
    ("bug", "rules"),
    [
        (None, set()),
        ("shared_page_outlives_its_epoch", {NOT_STALE}),
        ("write_from_before_a_bump_is_stored", {OUTDATED_JOB}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_planted_bug_is_caught_by_jobs(bug, rules, tmp_path):
    command = (sys.executable, ROOT / "tests/faults/planted.py", bug) if bug else COMMAND
    keys = tuple((number, PINNED_VERSION) for number in range(300))
    with Server(command=command, admin_token="secret") as server, closing(Recorder()) as recorder:
        recorder.write(server, "jobs", keys)
        run_job(recorder, server, "jobs", keys, tmp_path / "first")
        recorder.invalidate(server, "jobs", keys[:1])
        # The job tunes the invalidated key, and the bump comes before it has a result.
        bump = partial(recorder.bump, server, "jobs", FIRST_VERSION)
        run_job(recorder, server, "jobs", keys, tmp_path / "second", while_tuning=bump)
        recorder.lookup(server, "jobs", keys)
    assert {violation.rule for violation in check(recorder.history)} == rules
