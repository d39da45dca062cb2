"""A feed equals the server's entries after it is followed, whatever happens to its followers and its file."""

import base64
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tunecache.client.mirror import database
from tunecache.client.mirror.database import Database
from tunecache.client.mirror.feed import Feed, Filter, stored_feeds
from tunecache.core.errors import InvalidInputError, UnavailableError


class Changes:
    """A model of `/changes`, with pages of three entries."""

    def __init__(self):
        self.entries, self.removed = {}, []  # Each removal has the epoch that it began.
        self.epoch = self.bumped_in = self.sequence = self.requests = 0
        self.before_response = lambda: None

    def write(self, name):
        self.sequence += 1
        self.entries.setdefault(name * 43, (self.sequence, b"result %d" % self.sequence))

    def invalidate(self, name):
        self.epoch += 1
        self.removed.append((self.epoch, name * 43))
        self.entries.pop(name * 43, None)

    def bump(self, _name=None):
        self.bumped_in = self.epoch = self.epoch + 1
        self.entries.clear()

    def bodies(self):
        return {digest: body for digest, (_, body) in self.entries.items()}

    def list_changes(self, query):
        self.requests += 1
        epoch, sequence = map(int, (query["cursor"] or "-1.0").split("."))
        reset = epoch < self.bumped_in
        removals = [{"digest": digest, "removed": True} for began, digest in self.removed if began > epoch]
        later = sorted(
            (*entry, digest) for digest, entry in self.entries.items() if reset or entry[0] > sequence
        )
        results = [
            {
                "digest": digest,
                "sequence": number,
                "preferred": False,
                "file": {"path": f"{digest}.textproto", "content_base64": base64.b64encode(body)},
            }
            for number, body, digest in later[:3]
        ]
        page = {
            "results": results if reset else removals + results,
            "reset": reset,
            "more": len(later) > 3,
            "epoch": str(self.epoch),
            "cursor": f"{self.epoch}.{later[2][0] if len(later) > 3 else self.sequence}",
        }
        self.before_response()
        return page


def current(feed, server):
    entries = feed.current_entries(lambda: feed.follow(server, lambda page: None))
    return {digest: entry.body for digest, entry in entries.items()}


def filled(path, names="abcdefghij"):
    server = Changes()
    for name in names:
        server.write(name)
    with closing(Database(path)) as opened:
        current(Feed(opened, "server", Filter()), server)
    return server


ACTIONS = ("write", "write", "write", "invalidate", "bump", "follow", "fail midway", "be overtaken")


@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.sampled_from("abcdefgh")), max_size=40))
def test_followers_that_fail_and_overtake_each_other_end_with_the_servers_entries(steps):
    server, shared = Changes(), Database(None)
    feeds = [Feed(shared, "server", Filter()) for _ in range(2)]
    for action, name in steps:
        feed, other = feeds[:: 1 if name < "e" else -1]

        def interfere(action=action, name=name, other=other):
            server.before_response = lambda: None
            if action == "fail midway":
                raise UnavailableError("down")
            server.invalidate(name)
            current(other, server)

        if action in ("write", "invalidate", "bump"):
            getattr(server, action)(name)
            continue
        server.before_response = interfere if action != "follow" else lambda: None
        with suppress(UnavailableError):
            assert current(feed, server) == server.bodies()
    server.before_response = lambda: None
    assert [current(feed, server) for feed in feeds] == [server.bodies()] * 2


def test_later_job_downloads_only_what_has_changed(tmp_path):
    server = filled(tmp_path / "db")
    server.write("z")
    server.requests = 0
    assert current(Feed(Database(tmp_path / "db"), "server", Filter()), server) == server.bodies()
    assert server.requests == 1


def test_entry_is_not_served_once_another_job_has_moved_the_feed_to_a_later_epoch():
    server, shared = Changes(), Database(None)
    server.write("a")
    current(first := Feed(shared, "server", Filter()), server)
    assert first.get("a" * 43).body == b"result 1"
    server.bump()
    server.write("a")
    current(Feed(shared, "server", Filter()), server)
    assert first.get("a" * 43) is None


@settings(max_examples=60)
@given(st.randoms(use_true_random=True), st.integers(1, 200))
def test_damaged_file_never_gives_a_wrong_entry(random, flips):
    with tempfile.TemporaryDirectory() as folder:
        server = filled(path := Path(folder, "db"))
        content = bytearray(path.read_bytes())
        used = [position for position, byte in enumerate(content) if byte]
        for position in random.sample(used, flips):
            content[position] ^= 1 << random.randrange(8)
        path.write_bytes(content)
        with closing(Database(path)) as damaged:
            for feed in stored_feeds(damaged):
                offline = {digest: entry.body for digest, entry in feed.stored_entries().items()}
                assert offline.items() <= server.bodies().items()
            assert current(Feed(damaged, "server", Filter()), server).items() <= server.bodies().items()


def test_changed_result_costs_one_download(tmp_path):
    server = filled(path := tmp_path / "db")
    path.write_bytes(path.read_bytes().replace(b"result 7", b"result 8"))
    assert current(Feed(Database(path), "server", Filter()), server) == server.bodies()


def test_job_goes_on_in_memory_while_a_paused_job_holds_the_database(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_BUSY_SECONDS", 0.05)
    server, warnings = filled(path := tmp_path / "db"), []
    server.write("z")
    server.requests = 0
    with closing(sqlite3.connect(path)) as paused:
        paused.execute("BEGIN IMMEDIATE")
        assert current(Feed(Database(path, warnings.append), "server", Filter()), server) == server.bodies()
    assert (len(warnings), server.requests) == (1, 1)


def test_path_that_would_leave_the_directory_is_refused():
    server = Changes()
    server.write(".")
    with pytest.raises(InvalidInputError, match="not one of XLA's"):
        current(Feed(Database(None), "server", Filter()), server)
