"""`pull`, `push` and the Python client across an invalidation."""

import json

import pytest

from tests.support.proxy import faulty_proxy
from tests.support.samples import FINGERPRINT, H100, OLDER_FINGERPRINT, cache_files, entry, gemm, json_entry
from tunecache import Client, Key

KEYS = [Key("gpu", "hlo a", 45), Key("other", "hlo b", 45)]


@pytest.fixture
def ns(embedded):
    return embedded.namespace()


@pytest.fixture
def client(ns):
    with Client(ns.server.url, namespace=ns.name) as opened:
        yield opened


def test_put_and_push_leave_out_only_what_was_invalidated(ns, client, tmp_path):
    epoch = ns.write(entry("old"))["epoch"]
    ns.post("invalidate", device="gpu")
    written = client.put_many(dict.fromkeys(KEYS, gemm(2)), since_epoch=epoch)
    assert [(outcome.status, outcome.result) for outcome in written] == [
        ("outdated", gemm(2)),
        ("stored", gemm(2)),
    ]
    (file := tmp_path / "new.jsonl").write_text(
        f"{json.dumps(entry('c'))}\n{json.dumps(entry('c', device='x'))}"
    )
    assert "1 stored, 0 already there, 1 outdated" in ns.cli("push", file, "--since-epoch", epoch).stdout
    assert client.push(file, since_epoch=epoch).counts["outdated"] == 1
    assert "outdated" not in client.push(file).counts


@pytest.mark.parametrize(("device", "tunings"), [("other", 1), ("gpu", 2)])
def test_get_or_tune_tunes_again_only_after_a_matching_invalidation(ns, client, device, tunings):
    results = []

    def tune():
        if not results:
            ns.cli("invalidate", "--device", device, "--yes")
        results.append(gemm(len(results) + 1))
        return results[-1]

    assert client.get_or_tune(KEYS[0], tune) == client.get(KEYS[0]) == gemm(tunings)


def test_pull_downloads_only_changes_and_reports_what_an_export_would(ns, client, tmp_path):
    client.push(OLDER_FINGERPRINT / "cache.pb")
    client.push(FINGERPRINT / "cache.pb")
    ns.write(entry("a"), entry("b", device=H100), json_entry("triton", "a"))
    directory, requests = tmp_path / "cache", []
    with faulty_proxy(ns.server, requests.append) as url, Client(url, namespace=ns.name) as watched:

        def check_pull(**options):
            requests.clear()
            pulled = watched.pull(directory, **options)
            ns.post("snapshots", name=(name := f"export-{pulled.epoch}"))
            assert pulled == client.pull(tmp_path / "exported", snapshot=name, **options)
            assert cache_files(directory) == cache_files(tmp_path / "exported")
            return ["cursor=" in path for path in requests]

        assert check_pull() == [False]
        assert client.pull(directory).left_out == {"other_kind": 1, "other_variant": 19}
        newest = ns.get("entries", kind="xla-fingerprint")["entries"][20]
        ns.post("invalidate", digests=[newest["digest"], KEYS[0].digest])
        assert check_pull() == [True]
        assert len(cache_files(directory)) == 23  # One of them is the file of the device.
        (directory / min(cache_files(directory))).unlink()
        assert check_pull() == [True]
        (directory / ".tunecache/cache.db").write_text("{")
        assert check_pull() == [False]
        assert check_pull(devices=[H100]) == [False]
        ns.post("bump")
        assert (check_pull(devices=[H100]), cache_files(directory)) == ([True], {})
