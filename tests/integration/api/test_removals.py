"""Followers of `/changes` and readers of snapshots notice only the removals that concern them."""

import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.follower import apply_change, follow
from tests.support.samples import H100_FINGERPRINT, entry, fingerprint_entry, gemm, json_entry
from tunecache.core.keys import Key


def summary(changes):
    return [(change["digest"], change.get("result", "removed")) for change in changes]


def test_removals_come_in_commit_order_with_the_writes(ns):
    a, b, c, d = (Key("gpu", f"hlo {name}", 45).digest for name in "abcd")
    ns.write(entry("a"), entry("b"))
    _, cursor, _ = follow(ns)
    ns.write(entry("c"), entry("never seen", device="other"))
    ns.post("invalidate", digests=[a])
    ns.post("invalidate", device="other")
    ns.write(entry("d"), entry("b", 2), replace=True)
    ns.write(entry("a", 3))
    expected = [(c, gemm(1)), (a, "removed"), (b, "removed"), (d, gemm(1)), (b, gemm(2)), (a, gemm(3))]
    changes, last_cursor, reset = follow(ns, cursor, removals=True)
    assert (summary(changes), reset, changes[1]["path"]) == (expected, False, f"{a}.textproto")
    assert [change["sequence"] for change in changes] == sorted({change["sequence"] for change in changes})
    assert follow(ns, last_cursor) == ([], last_cursor, False)
    assert follow(ns, cursor)[2] is True
    ns.post("bump")
    assert follow(ns, last_cursor, removals=True)[2] is True
    assert follow(ns, f"{'0' * 32}.1", removals=True)[2] is True


def test_cursor_in_the_middle_of_removals_resets_a_client_that_does_not_ask_for_them(ns):
    ns.write(*map(entry, range(5)))
    _, cursor, _ = follow(ns)
    ns.post("invalidate", device="gpu")
    page = ns.get("changes", cursor=cursor, removals=True, limit=2)
    assert (len(page["results"]), page["more"], page["reset"]) == (2, True, False)
    assert ns.get("changes", cursor=page["cursor"])["reset"] is True


def test_first_download_gets_no_removal_from_before_it_began(ns):
    ns.write(entry("gone", device="old"), *map(entry, range(4)))
    ns.post("invalidate", device="old")
    first_page = ns.get("changes", limit=2)
    ns.post("invalidate", digests=[first_page["results"][0]["digest"]])
    changes, _, _ = follow(ns, first_page["cursor"], removals=True, limit=1)
    assert [change["digest"] for change in changes if "removed" in change] == [
        first_page["results"][0]["digest"]
    ]


def test_removals_are_filtered_as_the_writes_are(ns):
    keyed_later = Key("other", "hlo late", 45).digest
    ns.write(
        entry("a", device="other"), json_entry("triton", "a"), {"digest": keyed_later, "result": gemm(1)}
    )
    cursors = [follow(ns, device="gpu")[1], follow(ns, kind="triton")[1]]
    ns.write(entry("late", device="other"))
    ns.post("invalidate", since="2001-01-01")
    assert summary(follow(ns, cursors[0], device="gpu", removals=True)[0]) == [(keyed_later, "removed")]
    (removal,) = follow(ns, cursors[1], kind="triton", removals=True)[0]
    assert (removal["kind"], removal["path"]) == ("triton", None)


VARIANTS = st.builds(fingerprint_entry, st.integers(0, 1), st.integers(1, 3), version=st.sampled_from("abc"))
ENTRIES = st.lists(VARIANTS | st.builds(entry, st.integers(0, 2), st.integers(1, 3)), min_size=1, max_size=4)
STEPS = st.one_of(
    st.tuples(st.just("write"), ENTRIES, st.sampled_from([None, "t"]), st.booleans()),
    st.tuples(st.just("invalidate"), st.sampled_from(["a", "b", "c", 45])),
    st.tuples(st.just("page"), st.integers(1, 3)),
    st.tuples(st.just("undo")),
)


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(ENTRIES, st.lists(STEPS, min_size=8, max_size=16))
def test_follower_ends_with_the_same_files_as_an_export(server, first_entries, steps):
    ns = server.namespace()
    ns.write(*first_entries)
    files = {}
    query = {"toolchain": "t", "removals": True}

    def fetch_page(limit):
        page = ns.get("changes", **query, limit=limit)
        assert page["reset"] is ("cursor" not in query)
        for change in page["results"]:
            apply_change(files, change)
        query["cursor"] = page["cursor"]
        return page["more"]

    fetch_page(3)
    for step in steps:
        match step:
            case ("write", entries, toolchain, replace):
                ns.write(*entries, toolchain=toolchain, replace=replace)
            case ("invalidate", version):
                ns.post("invalidate", version=version)
            case ("page", limit):
                fetch_page(limit)
            case ("undo",):
                assert ns.request("POST", "undo", status=None).status_code in (200, 404, 409)
    while fetch_page(2):
        pass
    exported = map(json.loads, ns.export(format="directory", toolchain="t")[0].splitlines())
    assert {path: file[3] for path, file in files.items()} == {
        line["path"]: line["content_base64"] for line in exported
    }


def test_snapshot_is_gone_only_for_reads_that_select_a_removed_entry(ns):
    ns.get("export", 404, snapshot="job")
    assert ns.post("snapshots", name="empty")["epoch"] is None
    ns.write(entry("a"), fingerprint_entry(1), json_entry("triton", "a"))
    pinned = ns.post("snapshots", name="job")

    def statuses(**query):
        routes = (("changes", {}), ("export", {}), ("export", {"format": "jsonl"}))
        return [
            ns.request("GET", route, None, params={"snapshot": "job", **query, **more}).status_code
            for route, more in routes
        ]

    before = ns.export(snapshot="job")[0]
    ns.write(entry("later"))
    ns.write(entry("later", 2), replace=True)
    ns.post("invalidate", digests=[Key("gpu", "hlo later", 45).digest])
    assert (statuses(), ns.export(snapshot="job")[0]) == ([200] * 3, before)
    ns.post("invalidate", kind="triton")
    assert (statuses(), statuses(kind="triton")[0]) == ([200, 200, 410], 410)
    ns.write(entry("a", 2), replace=True)
    assert (statuses(), statuses(device=H100_FINGERPRINT)) == ([410] * 3, [200] * 3)
    assert ns.post("snapshots", name="job") == pinned
    assert ns.export(snapshot="empty")[1]["entries"] == 0
    ns.post("bump")
    assert statuses(device=H100_FINGERPRINT) == [410] * 3
    ns.post("snapshots", 410, name="job")


def test_follower_of_a_snapshot_gets_the_removals_from_before_it_was_pinned(ns):
    digest = ns.write(entry("a"), entry("b"))["results"][0]["digest"]
    _, cursor, _ = follow(ns)
    ns.post("invalidate", digests=[digest])
    ns.post("snapshots", name="job")
    ns.write(entry("later", device="other"))
    ns.post("invalidate", device="other")
    changes, cursor, reset = follow(ns, cursor, snapshot="job", removals=True)
    assert (summary(changes), reset) == ([(digest, "removed")], False)
    assert follow(ns, cursor, snapshot="job", removals=True) == ([], cursor, False)
