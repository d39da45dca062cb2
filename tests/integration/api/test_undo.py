"""An undo brings back exactly what a bump or an invalidation removed."""

import json
from datetime import UTC, datetime

import pytest

from tests.support.samples import H100, entry, fingerprint_entry, gemm, json_entry
from tunecache.core.keys import Key


def everything(ns):
    lines = map(json.loads, ns.export(format="jsonl", full=True)[0].splitlines())
    return sorted(lines, key=json.dumps)


def last_event(ns):
    return ns.server.http.get("/v1/audit", params={"namespace": ns.name}).json()["events"][0]


def test_undoing_a_bump_restores_every_entry_and_the_version(ns):
    ns.write(entry("invalidated", device="old"), entry("replaced"))
    ns.post("invalidate", device="old")
    ns.write(entry("replaced", 2), replace=True)
    entries = [
        entry("a"),
        entry("versionless", version=None),
        fingerprint_entry(1),
        json_entry("triton", "a"),
    ]
    ns.write(*entries, {"digest": "d" * 43, "result": gemm(1)}, labels={"team": "a"}, toolchain="t")
    ns.write(entry("a", 2), labels={"team": "b"})
    before, results = everything(ns), ns.results(*entries)
    ns.post("bump", to=40, reason="a mistake")

    preview = ns.post("undo", dry_run=True)
    assert (preview["restored"], preview["version"], preview["restored_version"]) == (6, 40, 22)
    assert (preview["event"], everything(ns)) == (last_event(ns), [])
    assert preview["groups"][0] == {"kind": "xla", "device": "gpu", "version": 45, "entries": 2}
    done = ns.post("undo", reason="it was")
    assert done == preview | {"version": 22, "epoch": ns.get()["epoch"], "dry_run": False}
    assert (everything(ns), ns.results(*entries)) == (before, results)
    event = last_event(ns)
    assert (event["action"], event["reason"], event["details"]["audit_id"]) == (
        "undo",
        "it was",
        done["event"]["id"],
    )
    assert len(ns.get("entries", label="team=a")["entries"]) == 5


def test_newer_winners_become_conflicts_and_other_new_writes_stay(ns):
    digest_only = Key("gpu", "hlo keyed later", 45).digest
    old = [
        entry("a"),
        entry("same"),
        entry("versionless", version=None),
        {"digest": digest_only, "result": gemm(1)},
    ]
    ns.write(*old, labels={"written": "before"})
    ns.post("bump")
    new = [entry("new", 2), entry("new versionless", 2, version=None), entry("explicit", 2, version=23)]
    rivals = [entry("a", 2), entry("same"), entry("versionless", 2, version=None), entry("keyed later")]
    ns.write(*new, *rivals, labels={"written": "since"})
    ns.write(entry("a", 3))

    preview, done = ns.post("undo", dry_run=True), ns.post("undo")
    for outcome in (preview, done):
        assert (outcome["restored"], outcome["displaced"], outcome["moved"]) == (4, 4, 1)
    assert ns.results(*old, *new) == [gemm(1)] * 4 + [gemm(2)] * 3
    assert len(ns.get("entries", label="written=before")["entries"]) == 4
    assert (len(everything(ns)), ns.get(f"entries/{digest_only}")["hlo"]) == (7, "hlo keyed later")
    conflicts = {
        conflict["entry"]["hlo"]: [(rival["result"], rival["labels"]) for rival in conflict["rivals"]]
        for conflict in ns.get("conflicts")["conflicts"]
    }
    since = (gemm(2), {"written": "since"})
    assert conflicts == {"hlo a": [since, (gemm(3), {})], "hlo versionless": [since]}


def test_newer_winner_is_kept_even_if_the_restored_entry_has_all_the_conflicts_that_it_may(ns):
    ns.write(*(entry("a", algorithm) for algorithm in range(1, 12)))
    ns.post("invalidate", device="gpu")
    ns.write(entry("a", 99))
    ns.post("undo")
    rivals = ns.get("conflicts")["conflicts"][0]["rivals"]
    assert (len(rivals), rivals[0]["result"]) == (8, gemm(99))


def test_earlier_invalidation_is_undone_except_for_what_a_later_one_matches(ns):
    entries = [entry("a"), entry("b", device=H100), entry("c", version=60)]
    ns.write(*entries)
    written_by = datetime.now(UTC).isoformat()
    ns.post("invalidate", kind="xla")
    first = last_event(ns)["id"]
    ns.write(entry("later", device=H100), entry("later", version=60), entry("later"))
    ns.post("invalidate", device=H100)
    ns.post("invalidate", version=60)
    ns.post("undo")
    ns.post("invalidate", since=written_by)
    assert ns.post("undo", audit_id=first)["still_invalid"] == 1
    assert ns.results(*entries, entry("later")) == [gemm(1), None, gemm(1), None]


def test_changes_before_a_bump_are_undone_only_after_it(ns):
    ids = []
    for name, route, body in (("a", "invalidate", {"device": "gpu"}), ("b", "bump", {}), ("c", "bump", {})):
        ns.write(entry(name))
        ns.post(route, **body)
        ids.append(last_event(ns)["id"])
    for audit_id in ids[:2]:
        assert f"audit id {ids[2]} would also" in ns.post("undo", 409, audit_id=audit_id)["detail"]
    assert [ns.post("undo", audit_id=audit_id)["version"] for audit_id in reversed(ids)] == [23, 22, 22]
    assert ns.results(*map(entry, "abc")) == [gemm(1)] * 3
    ns.post("bump")
    assert (ns.results(entry("a")), ns.post("undo")["restored"]) == ([None], 3)


def test_what_cannot_be_undone_is_refused_with_the_reason(ns):
    ns.post("undo", 404)
    ns.write(entry("a"))
    assert "no bump or invalidation" in ns.post("undo", 404)["detail"]
    ns.write(entry("a", 2), replace=True)
    assert "only a bump or an invalidation" in ns.post("undo", 409, audit_id=last_event(ns)["id"])["detail"]
    ns.post("invalidate", device="gpu")
    other = ns.server.namespace()
    other.write()
    other.post("undo", 404, audit_id=last_event(ns)["id"])
    ns.post("invalidate", device="nothing", record_if_empty=True)
    assert ns.post("undo")["restored"] == 1
    assert "already been undone" in ns.post("undo", 409)["detail"]
    ns.post("undo", 422, audit_id=2**40)


@pytest.mark.parametrize(("route", "body"), [("bump", {}), ("invalidate", {"device": "gpu"})])
def test_undone_change_no_longer_makes_a_write_outdated(ns, route, body):
    before = ns.write(entry("a"))["epoch"]
    after = ns.post(route, **body)["epoch"]
    assert ns.statuses(entry("b"), since_epoch=before) == ["outdated"]
    ns.post("undo")
    assert ns.statuses(entry("b"), since_epoch=before) == ["stored"]
    assert ns.statuses(entry("c"), since_epoch=after) == ["stored"]
    ns.post(route, **body)
    assert ns.statuses(entry("d"), since_epoch=before) == ["outdated"]


def test_change_that_stands_beside_an_undone_bump_still_makes_a_write_outdated(ns):
    epoch = ns.write(entry("a"))["epoch"]
    ns.post("invalidate", device="faulty", record_if_empty=True)
    ns.post("bump")
    ns.post("undo")
    assert ns.statuses(entry("b"), entry("b", device="faulty"), since_epoch=epoch) == ["stored", "outdated"]


def test_undone_bump_still_resets_a_cursor_and_ends_a_snapshot(ns):
    ns.write(entry("a"))
    cursor = ns.get("changes")["cursor"]
    ns.post("snapshots", name="job")
    ns.post("bump")
    ns.post("undo")
    assert ns.get("changes", cursor=cursor, removals=True)["reset"]
    ns.get("changes", 410, snapshot="job")


def test_undo_is_not_spent_if_a_repeated_invalidation_would_keep_everything_invalid(ns):
    ns.write(entry("a"))
    ns.post("invalidate", kind="xla")
    ns.post("invalidate", kind="xla", record_if_empty=True)
    repeat = last_event(ns)["id"]
    assert f"The latest has audit id {repeat}" in ns.post("undo", 409)["detail"]
    ns.post("undo", audit_id=repeat)
    assert (ns.post("undo")["restored"], ns.results(entry("a"))) == (1, [gemm(1)])


def test_entry_without_a_version_hits_when_its_invalidation_is_undone_after_the_bump(ns):
    ns.write(entry("a"))
    ns.post("bump")
    bump = last_event(ns)["id"]
    ns.write(versionless := entry("b", version=None), labels={"driver": "bad"})
    ns.post("invalidate", labels={"driver": "bad"})
    invalidation = last_event(ns)["id"]
    ns.post("undo", audit_id=bump)
    ns.post("undo", audit_id=invalidation)
    assert ns.results(entry("a"), versionless) == [gemm(1), gemm(1)]
