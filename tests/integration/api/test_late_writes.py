"""A write with `since_epoch` loses only the entries that a later change would have removed."""

import pytest

from tests.support.processes import wait_until
from tests.support.samples import H100, entry, fingerprint_entry, gemm, json_entry, text_file
from tests.support.server import Server, bearer
from tunecache.core.keys import Key

WRITTEN = {
    "a": entry("a"),
    "b": entry("b", device=H100),
    "c": entry("c", version=60),
    "fingerprint": fingerprint_entry(1),
    "triton": json_entry("triton", "a"),
    "digest": {"digest": "d" * 43, "result": gemm(1)},
}
EVERYTHING = set(WRITTEN)


def look_up(ns, *entries, **options):
    """Return the status of each entry's key, and why it cannot be shared."""
    keys = [{name: value for name, value in key.items() if not name.startswith("result")} for key in entries]
    results = ns.post("lookup", keys=keys, **options)["results"]
    return [(result["status"], result.get("cannot_share")) for result in results]


def outdated(ns, epoch, **options):
    """Write every entry, and return the names of the outdated ones, which a lookup must have predicted."""
    predicted = look_up(ns, *WRITTEN.values(), since_epoch=epoch, counted=False, **options)
    statuses = ns.statuses(*WRITTEN.values(), since_epoch=epoch, **options)
    assert [reason == "outdated" for _, reason in predicted] == [status == "outdated" for status in statuses]
    names = {name for name, status in zip(WRITTEN, statuses, strict=True) if status == "outdated"}
    hits = {name for name, result in zip(WRITTEN, ns.results(*WRITTEN.values()), strict=True) if result}
    assert hits == EVERYTHING - names
    return names


@pytest.mark.parametrize(
    ("conditions", "refused"),
    [
        ({"digests": [Key("gpu", "hlo a", 45).digest]}, {"a"}),
        ({"digests": [Key("gpu", "hlo a", 45).digest], "kind": "triton"}, set()),
        ({"device": H100}, {"b", "fingerprint", "digest"}),
        ({"device": "gpu", "version": 60}, {"c", "digest"}),
        ({"device": "NVIDIA H100", "kind": "triton"}, {"triton"}),
        ({"version": 45}, {"a", "b", "digest"}),
        ({"kind": "xla-fingerprint"}, {"fingerprint"}),
        ({"labels": {"team": "a"}}, EVERYTHING),
        ({"labels": {"team": "a", "job": "7"}}, set()),
        ({"labels": {"team": "b"}}, set()),
        ({"writer": "someone else"}, set()),
        ({"until": "2001-01-01"}, EVERYTHING),
        ({"model": "unknown", "device": "gpu"}, {"a", "c", "digest"}),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_invalidation_refuses_what_it_matches(ns, conditions, refused):
    epoch = ns.write()["epoch"]
    ns.post("invalidate", **conditions, record_if_empty=True)
    assert outdated(ns, epoch, labels={"team": "a"}) == refused


def test_invalidation_of_a_writer_refuses_its_writes_only_if_they_began_earlier(ns):
    before = ns.write(entry("other"))["epoch"]
    after = ns.post("invalidate", writer=ns.get("entries")["entries"][0]["writer"])["epoch"]
    assert outdated(ns, before) == EVERYTHING
    ns.post("invalidate", kind="helion", record_if_empty=True)
    assert outdated(ns, after) == set()


def test_bump_and_unknown_epochs_refuse_everything(ns):
    assert outdated(ns, "0" * 32) == EVERYTHING
    assert outdated(ns, "") == EVERYTHING
    other = ns.server.namespace()
    foreign = other.write(entry("x"))["epoch"]
    other.write(entry("x", 2), replace=True)
    assert outdated(ns, foreign) == EVERYTHING
    epoch = ns.get()["epoch"]
    ns.post("invalidate", kind="helion", record_if_empty=True)
    ns.post("bump")
    ns.post("invalidate", kind="helion", record_if_empty=True)
    assert outdated(ns, epoch) == EVERYTHING
    ns.write(status=422, since_epoch="\0")


def test_replacement_and_promotion_refuse_nothing_but_end_if_epoch(ns):
    epoch = ns.write(entry("x"), entry("y"), entry("y", 2))["epoch"]
    ns.write(entry("x", 3), replace=True)
    (conflict,) = ns.get("conflicts")["conflicts"]
    ns.post("promote", digest=conflict["entry"]["digest"], id=conflict["rivals"][0]["id"])
    assert outdated(ns, epoch) == set()
    assert ns.statuses(entry("x", 4), entry("y", 2), since_epoch=epoch) == ["conflict", "exists"]
    ns.write(entry("z"), status=409, if_epoch=epoch, since_epoch=epoch)


def test_outdated_entry_leaves_no_trace_and_is_told_the_winner(ns):
    epoch = ns.write(entry("a"))["epoch"]
    ns.post("invalidate", device="gpu")
    ns.write(entry("a", 2))
    response = ns.write(entry("a", 3), entry("b"), since_epoch=epoch, toolchain="t", replace=True)
    assert [result.get("result") for result in response["results"]] == [gemm(2), None]
    assert response["counts"] == {"stored": 0, "exists": 0, "conflict": 0, "replaced": 0, "outdated": 2}
    assert (ns.get("conflicts")["conflicts"], ns.get("changes", toolchain="t")["toolchain_known"]) == (
        [],
        False,
    )
    assert ns.upload(text_file(gemm(1)), since_epoch=epoch)["counts"]["outdated"] == 1
    # Another replica's counts arrive a few seconds later.
    wait_until(lambda: ns.get("stats")["writes"] >= 2, "the counts of every replica")
    assert ns.get("stats")["writes"] == 2


def test_outdated_caller_takes_no_claim_but_waits_for_that_of_another(ns):
    epoch = ns.write(entry("stored", device=H100))["epoch"]
    ns.post("invalidate", device="gpu", record_if_empty=True)
    ns.write(entry("hit"))
    assert look_up(ns, entry("taken"), claim_seconds=60) == [("claimed", None)]
    keys = [entry("hit"), entry("taken"), entry("free"), entry("unaffected", device=H100)]
    assert look_up(ns, *keys, since_epoch=epoch, claim_seconds=60) == [
        ("hit", None),
        ("pending", "outdated"),
        ("miss", "outdated"),
        ("claimed", None),
    ]
    assert look_up(ns, entry("taken"), since_epoch=epoch) == [("miss", "outdated")]
    assert look_up(ns, entry("free"), claim_seconds=60) == [("claimed", None)]
    ns.post("lookup", 422, keys=[], since_epoch="\0")


def test_lookup_compares_a_key_without_a_version_under_that_of_the_namespace(ns):
    epoch = ns.write()["epoch"]
    ns.post("invalidate", version=ns.get()["version"], record_if_empty=True)
    assert look_up(ns, entry("a", version=None), entry("a"), since_epoch=epoch) == [
        ("miss", "outdated"),
        ("miss", None),
    ]


def test_read_token_learns_whether_a_change_has_matched_its_own_results():
    with Server(admin_token="secret") as server:
        ns = server.namespace("default")
        epoch = ns.get()["epoch"]
        faulty, sound = server.new_token("read"), server.new_token("read")
        ns.post("invalidate", writer=faulty["name"], record_if_empty=True)
        body = {"keys": [{"digest": "d" * 43}], "since_epoch": epoch}
        results = [
            ns.request("POST", "lookup", json=body, headers=bearer(token)).json()["results"]
            for token in (faulty, sound)
        ]
    miss = {"digest": "d" * 43, "status": "miss"}
    assert results == [[miss | {"cannot_share": "outdated"}], [miss]]


def test_write_without_since_epoch_has_no_count_of_outdated_entries(ns):
    written = ns.write(entry("a"))
    assert list(written["counts"]) == ["stored", "exists", "conflict", "replaced"]
    assert ns.post("invalidate", device="other")["epoch"] == written["epoch"]
