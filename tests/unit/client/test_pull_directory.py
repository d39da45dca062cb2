"""Syncing a cache directory never damages it, or the files of others."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.samples import (
    cache_files,
)
from tunecache.client.mirror.feed import Entry
from tunecache.client.transfer import pull_directory
from tunecache.core.errors import InvalidInputError

A, B, C = (f"{letter * 43}.textproto" for letter in "abc")


def sync(root, files):
    return pull_directory.sync(root, [Entry(0, 0, name, name, body) for name, body in files.items()], "epoch")


def test_files_that_pull_did_not_write_are_never_touched(tmp_path):
    (tmp_path / A).write_bytes(b"XLA's")
    (tmp_path / B).write_bytes(b"same")
    synced = sync(tmp_path, {A: b"ours", B: b"same", C: b"ours"})
    assert (synced.foreign, synced.unchanged, synced.written) == ([A], 1, 1)
    (tmp_path / C).write_bytes(b"XLA overwrote it")
    assert sync(tmp_path, {}).removed == 0
    assert cache_files(tmp_path) == {A: b"XLA's", B: b"same", C: b"XLA overwrote it"}


def test_nothing_is_written_outside_the_directory(tmp_path):
    root, outside, name = tmp_path / "cache", tmp_path / "outside", f"{'0' * 16}/{'0' * 32}.pb"
    root.mkdir()
    outside.mkdir()
    (root / ("0" * 16)).symlink_to(outside)
    (root / A).symlink_to(outside / "file")
    assert sync(root, {name: b"x", A: b"x"}).foreign == [name, A]
    for escape in (f"../outside/{A}", f"{'0' * 16}/../{'0' * 32}.pb", f"/{A}"):
        with pytest.raises(InvalidInputError, match="not one of XLA's"):
            sync(root, {escape: b"x"})
    assert list(outside.iterdir()) == []


def test_pull_that_dies_midway_leaves_no_orphans(tmp_path, monkeypatch):
    sync(tmp_path, {A: b"old", C: b"old"})
    replace = os.replace

    def die_at_the_last(source, target):
        if Path(target).name == C:
            raise KeyboardInterrupt
        return replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", die_at_the_last)
        sync(tmp_path, dict.fromkeys((A, B, C), b"new"))
    assert cache_files(tmp_path) == {A: b"new", B: b"new", C: b"old"}
    assert sync(tmp_path, {}).removed == 3


def test_pulls_into_one_directory_take_turns(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        reports = list(pool.map(lambda turn: sync(tmp_path, dict.fromkeys((A, B), b"%d" % turn)), range(40)))
    assert [report.foreign for report in reports] == [[]] * 40
    assert len(set(cache_files(tmp_path).values())) == 1


def _pull_and_read(root, writer):
    names = [f"{letter * 43}.textproto" for letter in "abcdefgh"]
    for _ in range(60):
        assert not sync(root, dict.fromkeys(names, bytes([writer]) * 5000)).foreign
        for content in ((root / name).read_bytes() for name in names):
            assert content == content[:1] * 5000


def test_16_processes_on_one_directory_see_no_torn_file(tmp_path):
    workers = [
        multiprocessing.get_context("fork").Process(target=_pull_and_read, args=(tmp_path, number))
        for number in range(16)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 16
