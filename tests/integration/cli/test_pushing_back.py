"""Pushing what `pull` wrote does not reverse a bump or an invalidation, and still copies a namespace."""

import pytest

from tests.support.samples import CLASSIC, NEWEST_FINGERPRINT, entry, fingerprint_entry
from tunecache import Client

NAMES = ["cache", "results.pb", "results.textproto.gz", "results.jsonl"]


def client(ns):
    return Client(ns.server.url, namespace=ns.name, token=ns.server.token)


def valid(ns):
    return len(ns.get("entries", limit=500)["entries"])


@pytest.mark.parametrize("name", NAMES)
def test_only_what_was_invalidated_since_the_pull_is_left_out(ns, tmp_path, name):
    ns.write(entry("kept"))
    ns.write(entry("bad"), labels={"job": "bad"})
    client(ns).pull(path := tmp_path / name)
    assert client(ns).push(path).counts == {"stored": 0, "exists": 2, "conflict": 0, "replaced": 0}
    ns.post("invalidate", labels={"job": "bad"})
    counts = client(ns).push(path).counts
    assert (counts["exists"], counts["outdated"], valid(ns)) == (1, 1, 1)
    ns.post("bump")
    assert (client(ns).push(path).counts["outdated"], valid(ns)) == (2, 0)

    other = ns.server.namespace()
    other.write()
    other.post("bump")
    assert client(other).push(path).counts["stored"] == 2


def test_message_points_to_undo_and_replace_stores_all_the_same(ns, tmp_path):
    client(ns).push(CLASSIC, NEWEST_FINGERPRINT)
    count = valid(ns)
    client(ns).pull(path := tmp_path / "cache")
    ns.post("bump")
    assert ("tunecache undo" in ns.cli("push", path).stderr, valid(ns)) == (True, 0)
    assert client(ns).push(next(path.glob("*/autotuner_cache.pb"))).counts["stored"] == 0
    ns.cli("push", path, "--replace", "--yes")
    assert valid(ns) == count


def test_what_xla_has_added_to_a_pulled_directory_is_stored_and_survives_a_pull(ns, tmp_path):
    ns.write(fingerprint_entry(1), fingerprint_entry(2))
    client(ns).pull(path := tmp_path / "cache")
    (device_file,) = path.glob("*/autotuner_cache.pb")
    (tuned,) = NEWEST_FINGERPRINT.glob("dir/*/autotuner_cache.pb")
    device_file.write_bytes(device_file.read_bytes() + tuned.read_bytes())
    ns.post("bump")
    counts = client(ns).push(path).counts
    assert (counts["outdated"], counts["stored"] > 10) == (2, True)
    ns.post("bump")
    ns.write(fingerprint_entry(3))
    client(ns).pull(path)
    copy = ns.server.namespace()
    assert client(copy).push(device_file).counts["stored"] == counts["stored"] + 1


@pytest.mark.parametrize("name", NAMES[1:])
def test_import_leaves_out_the_same(ns, tmp_path, name):
    ns.write(entry("a"))
    client(ns).pull(path := tmp_path / name.removesuffix(".gz"))
    ns.post("bump")
    assert ns.upload(path.read_bytes())["counts"]["outdated"] == 1


def test_entries_that_are_pulled_because_they_are_invalid_can_be_pushed_back(ns, tmp_path):
    ns.write(entry("a"), entry("b"))
    ns.post("bump")
    ns.cli("pull", path := tmp_path / "saved.jsonl", "--invalidated")
    ns.post("bump")
    assert client(ns).push(path).counts["stored"] == 2
