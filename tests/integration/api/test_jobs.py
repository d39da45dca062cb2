"""The routes that `run` and `get_or_tune` depend on."""

import time

from tests.support.follower import follow
from tests.support.jobs import kernel, report_job
from tests.support.processes import wait_until
from tests.support.samples import H100, entry, fingerprint_entry, gemm
from tests.support.server import Server
from tunecache.core.keys import Key


def claim(ns, *names, seconds=60, **fields):
    keys = [{"device": "gpu", "hlo": f"hlo {name}", "version": 45} for name in names]
    return [
        outcome["status"]
        for outcome in ns.post("lookup", keys=keys, claim_seconds=seconds, **fields)["results"]
    ]


def test_changes_give_each_entry_once_and_start_again_in_a_new_epoch(ns):
    assert follow(ns) == ([], None, True)
    written = ns.write(*map(entry, range(7)))["results"]
    changes, cursor, _ = follow(ns, limit=3)
    assert [change["file"]["path"] for change in changes] == [
        f"{outcome['digest']}.textproto" for outcome in written
    ]
    assert follow(ns, cursor) == ([], cursor, False)
    ns.write(entry(0, 9), entry("new", 2))
    changes, cursor, reset = follow(ns, cursor)
    assert ([change["result"] for change in changes], reset) == ([gemm(2)], False)
    ns.post("invalidate", digests=[written[0]["digest"]])
    changes, cursor, reset = follow(ns, cursor)
    assert (len(changes), reset) == (7, True)
    ns.post("bump")
    assert follow(ns, cursor)[::2] == ([], True)


def test_changes_can_be_narrowed_to_devices(ns):
    ns.write(
        entry("a"), entry("b", device=H100), fingerprint_entry(1), {"digest": "a" * 43, "result": gemm(1)}
    )
    assert [change["sequence"] for change in follow(ns, device=H100)[0]] == [2, 3, 4]


def test_entry_is_sent_again_when_it_is_tagged_with_the_toolchain(ns):
    ns.write(fingerprint_entry(1), fingerprint_entry(2))
    changes, cursor, _ = follow(ns, toolchain="t")
    assert [change["preferred"] for change in changes] == [False, False]
    ns.write(fingerprint_entry(1), toolchain="t")
    assert follow(ns, cursor, toolchain="t")[0] == [{**changes[0], "preferred": True}]
    assert follow(ns, cursor, toolchain="other")[0] == []


def test_entries_that_are_written_with_their_tag_are_sent_once(ns):
    ns.write(*map(fingerprint_entry, range(7)), toolchain="t")
    changes, _, _ = follow(ns, toolchain="t", limit=2)
    assert [(change["sequence"], change["preferred"]) for change in changes] == [
        (sequence, True) for sequence in range(1, 8)
    ]


def test_snapshot_is_unaffected_by_later_writes(ns):
    ns.write(entry("a"), {"digest": Key("gpu", "hlo b", 45).digest, "result": gemm(1)})
    ns.write(fingerprint_entry(1, version="old"), fingerprint_entry(1, version="new"))
    pinned = ns.post("snapshots", name="job 7/\u00e9")

    def views():
        asked = {"snapshot": pinned["name"], "toolchain": "t"}
        exports = [ns.export(format=form, **asked) for form in ("binary", "text", "directory")]
        return [(content, report["left_out"]) for content, report in exports], follow(ns, device="x", **asked)

    before = views()
    ns.write(entry("b"), entry("c"), fingerprint_entry(1, version="old"), toolchain="t")
    assert ns.post("snapshots", name=pinned["name"]) == pinned
    assert views() == before
    assert ns.export()[1]["entries"] == 5
    ahead = follow(ns)[1]
    assert follow(ns, ahead, snapshot=pinned["name"])[2] is True


def test_snapshot_expires():
    with Server(snapshot_seconds=2) as server:
        ns = server.namespace("default")
        ns.post("snapshots", name="job")
        wait_until(lambda: ns.request("GET", "export?snapshot=job", None).status_code == 410, "expiry")
        assert "expired" in ns.post("snapshots", 410, name="job")["detail"]


def test_one_caller_gets_a_claim_until_it_writes_or_releases(ns):
    assert claim(ns, "a", "b", "c", claim_id="first") == ["claimed"] * 3
    assert claim(ns, "a", "d") == ["pending", "claimed"]
    assert claim(ns, "a", claim_id="first") == ["claimed"]
    assert ns.results(entry("a")) == [None]
    ns.write(entry("a"))  # This also creates the namespace.
    digests = [Key("gpu", "hlo b", 45).digest]
    assert ns.post("release", claim_id="stranger", digests=digests) == {"released": 0}
    assert ns.post("release", claim_id="first", digests=digests) == {"released": 1}
    assert claim(ns, "a", "b", "c") == ["hit", "claimed", "pending"]
    ns.post("bump")
    assert claim(ns, "a") == ["claimed"]


def test_claim_expires(ns):
    assert claim(ns, "a", seconds=0.05) == ["claimed"]
    time.sleep(0.1)
    assert claim(ns, "a") + claim(ns, "a") == ["claimed", "pending"]


def test_odd_text_in_a_jobs_request_is_refused(ns):
    ns.post("snapshots", 422, name="\0")
    ns.post("snapshots", 422, name="")
    ns.post("lookup", 422, keys=[], claim_seconds=1, claim_id="\0")
    ns.post("release", 422, claim_id="a", digests=["\0"])
    report_job(ns, status=422, kernels=[kernel(entry("a"), device="\0")])
    for name in ("snapshot", "toolchain", "device", "cursor"):
        ns.get("changes", 422, **{name: "\0"})
