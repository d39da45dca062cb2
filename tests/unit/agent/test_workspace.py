"""XLA's directory holds exactly what it was given, and only what XLA adds counts as new."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.samples import CLASSIC, FINGERPRINT, NEWEST_FINGERPRINT, cache_files
from tunecache.agent.xla import recovery
from tunecache.agent.xla.directory import Directory
from tunecache.agent.xla.workspace import Workspace
from tunecache.client.mirror import layouts
from tunecache.client.mirror.feed import Filter
from tunecache.core.keys import digest_of

NAMES = st.sampled_from(["a", "b", "folder/c", "folder/d"])
CONTENTS = st.sampled_from([b"one", b"two"])
RELEASES = pytest.mark.parametrize(
    ("fixture", "layout"),
    [
        (CLASSIC, "file for each entry"),
        (FINGERPRINT, "file for each entry"),
        (NEWEST_FINGERPRINT, "file for each device"),
    ],
    ids=["0.10.2", "0.12.1", "0.12.2"],
)


def write_as_xla(directory, name, content):
    (directory / name).parent.mkdir(parents=True, exist_ok=True)
    (directory / ".tmp_cache_1").write_bytes(content)
    (directory / ".tmp_cache_1").replace(directory / name)


@given(st.lists(st.tuples(st.dictionaries(NAMES, CONTENTS), NAMES, CONTENTS, st.booleans()), max_size=6))
def test_jobs_that_share_files_each_hold_exactly_their_own(steps):
    with tempfile.TemporaryDirectory() as folder:
        directories = [Directory(Path(folder, name), Path(folder, "shared")) for name in ("first", "second")]
        expected = [{}, {}]
        for files, name, content, index in steps:
            directory = directories[index]
            directory.hold(files, lambda: None)
            assert (cache_files(directory.path), directory.changed_files()) == (files, [])
            write_as_xla(directory.path, name, content)
            assert (directory.changed_files(), directory.is_as_held()) == ([name], False)
            expected[index] = files | {name: content}
            assert [cache_files(directory.path) for directory in directories] == expected


def tune_half(parts, fixture, layout):
    """Give a workspace half of a release's entries and let XLA add the others, whose digests are returned."""
    entries = layouts.entries_in(cache_files(fixture / "dir"))
    workspace = Workspace(parts, Filter())
    workspace.give(dict(list(entries.items())[::2]), layout)
    workspace.record(parts.job.origin)
    for name, content in cache_files(fixture / "dir").items():
        if workspace.directory.read(name) != content:
            write_as_xla(workspace.directory.path, name, content)
    return workspace, set(list(entries)[1::2])


@RELEASES
def test_only_what_xla_adds_is_new_and_only_once(new_job, fixture, layout):
    parts = new_job()
    workspace, tuned = tune_half(parts, fixture, layout)
    assert {digest_of(result.key) for result in workspace.collect(thorough=True)} == tuned
    if layout == "file for each device":
        write_as_xla(workspace.directory.path, *cache_files(fixture / "dir").popitem())
    assert (workspace.collect(thorough=True), parts.xla_activity.retuned) == ([], set())


@RELEASES
def test_killed_jobs_results_are_found_in_a_copy_without_times_or_links(new_job, tmp_path, fixture, layout):
    killed = new_job()
    workspace, tuned = tune_half(killed, fixture, layout)
    killed.local.close()
    shutil.copytree(workspace.folder.rename(tmp_path / "saved"), workspace.folder, copy_function=shutil.copy)
    later = new_job()
    recovery.recover(later.local, 60, pytest.fail)
    assert later.unshared.earlier().keys() == tuned


def test_killed_job_with_a_damaged_record_shares_nothing(new_job):
    killed, notes = new_job(), []
    (record,) = tune_half(killed, CLASSIC, "file for each entry")[0].folder.glob("record-*")
    killed.local.close()
    os.truncate(record, record.stat().st_size - 20)
    later = new_job()
    recovery.recover(later.local, 60, notes.append)
    assert (later.unshared.earlier(), len(notes)) == ({}, 1)


def test_entries_that_a_running_compile_writes_back_after_a_bump_are_not_new(new_job):
    workspace = Workspace(new_job(), Filter())
    files = cache_files(NEWEST_FINGERPRINT / "dir")
    workspace.give(layouts.entries_in(files), "file for each device")
    workspace.give({}, "file for each device", is_compiling=True)
    write_as_xla(workspace.directory.path, *files.popitem())
    assert workspace.collect(thorough=True) == []
    assert not workspace.is_holding({}, "file for each device")
