from datetime import UTC, datetime, timedelta, timezone

import pytest

from tests.support.samples import H100, entry, fingerprint_entry, gemm, reference_parse, text_file
from tunecache.core.keys import Key


def test_key_with_no_version_gets_the_version_of_its_namespace(ns):
    written = ns.write(entry("a", version=None), entry("b"))
    assert (written["version"], written["stamped"]) == (22, 1)
    assert ns.results(entry("a", version=None), entry("a", version=22)) == [gemm(1)] * 2
    ns.post("bump")
    ns.write(entry("a", 2, version=None))
    assert ns.results(*(entry("a", version=version) for version in (None, 23, 22))) == [
        gemm(2),
        gemm(2),
        None,
    ]


def test_import_can_give_another_version_to_keys_that_have_none(ns):
    file = text_file(gemm(1), gemm(2)).replace(b"version: 45", b"", 1)
    assert ns.upload(file, version=7)["stamped"] == 1
    assert [stored_entry["version"] for stored_entry in ns.get("entries")["entries"]] == [7, 45]


def test_bump_invalidates_every_kind_and_version_and_locks_nobody_out(ns):
    entries = [entry("a"), entry("a", version=60), fingerprint_entry(1)]
    written = ns.write(*entries, entry("a", 2))
    digest = written["results"][0]["digest"]
    assert None not in ns.results(*entries)
    ns.get(f"entries/{digest}")
    bumped = ns.request("POST", "bump").json()
    assert bumped == ns.get()
    assert (bumped["version"], bumped["epoch"] == written["epoch"]) == (23, False)
    assert ns.results(*entries) == [None] * 3
    ns.get(f"entries/{digest}", 404)
    assert (ns.get("entries")["entries"], ns.get("conflicts")["conflicts"], ns.export()[1]["entries"]) == (
        [],
        [],
        0,
    )
    assert ns.statuses(entry("a", 9)) == ["stored"]
    assert ns.results(entry("a")) == [gemm(9)]


def test_bump_to_needs_a_higher_version(ns):
    ns.write(entry("a"))
    ns.post("bump", 409, to=22)
    assert ns.results(entry("a")) == [gemm(1)]
    assert ns.post("bump", to=2**31 - 1)["version"] == 2**31 - 1
    ns.post("bump", 409)


def test_retried_bump_bumps_once(ns):
    ns.write(entry("a"))
    ns.post("bump", if_version=22, reason="new driver")
    ns.write(entry("b"))
    assert "version 23" in ns.post("bump", 409, if_version=22)["detail"]
    assert ns.results(entry("b")) == [gemm(1)]


def test_write_begun_before_a_bump_is_refused(ns):
    epoch = ns.write(entry("a"))["epoch"]
    ns.write(entry("b"), if_epoch=epoch)
    ns.post("bump")
    ns.write(entry("a"), if_epoch=epoch, status=409)
    ns.write(entry("a"), if_epoch=epoch, replace=True, status=409)
    ns.upload(text_file(gemm(1)), if_epoch=epoch, status=409)
    assert ns.get("entries")["entries"] == []


ENTRIES = [entry("a"), entry("b", version=60), entry("c", device=H100), fingerprint_entry(1)]


@pytest.mark.parametrize(
    ("filters", "gone"),
    [
        ({"digests": [Key("gpu", "hlo a", 45).digest]}, [0]),
        ({"digests": []}, []),
        ({"version": 45}, [0, 2]),
        ({"device": H100}, [2, 3]),
        ({"device": H100, "kind": "xla"}, [2]),
        ({"labels": {"host": "bad"}}, [2, 3]),
        ({"labels": {"host": "bad", "rack": "1"}}, []),
        ({"writer": "nobody"}, []),
        ({"writer": "WRITER"}, [0, 1, 2, 3]),
        ({"since": "MIDWAY"}, [2, 3]),
        ({"until": "MIDWAY"}, [0, 1]),
    ],
    ids=str,
)
def test_invalidate_removes_just_what_matches(ns, filters, gone):
    ns.write(*ENTRIES[:2], labels={"host": "good"})
    known = {
        "MIDWAY": datetime.now(timezone(timedelta(hours=-7))).isoformat(),
        "WRITER": "admin" if ns.server.token else "anonymous",
    }
    epoch = ns.write(*ENTRIES[2:], labels={"host": "bad"})["epoch"]
    filters = {name: known.get(str(value), value) for name, value in filters.items()}
    assert ns.post("invalidate", **filters, dry_run=True)["invalidated"] == len(gone)
    assert None not in ns.results(*ENTRIES)
    outcome = ns.post("invalidate", **filters)
    assert (outcome["invalidated"], outcome["version"], outcome["epoch"] != epoch) == (
        len(gone),
        22,
        bool(gone) or "writer" in filters,  # Machines may hold that writer's code.
    )
    assert [index for index, result in enumerate(ns.results(*ENTRIES)) if result is None] == gone
    assert ns.write(*ENTRIES)["counts"]["stored"] == len(gone)


def test_invalidate_needs_a_filter(ns):
    ns.write(entry("a"))
    ns.post("invalidate", 422, include_digest_only=True, labels={})
    ns.post("invalidate", 422, device="gpu", dryrun=True)
    assert ns.results(entry("a")) == [gemm(1)]


def test_invalidating_a_version_reports_entries_whose_version_is_unknown(ns):
    ns.write({"digest": Key("gpu", "hlo a", 45).digest, "result": gemm(1)}, entry("b"))
    outcome = ns.post("invalidate", version=45)
    assert (outcome["invalidated"], outcome["digest_only_kept"]) == (1, 1)
    outcome = ns.post("invalidate", version=45, include_digest_only=True)
    assert (outcome["invalidated"], outcome["digest_only_kept"]) == (1, 0)
    assert ns.results(entry("a")) == [None]


def test_mistaken_bump_can_be_undone(ns):
    ns.write(entry("a", 1), entry("bad"))
    ns.post("invalidate", digests=[Key("gpu", "hlo bad", 45).digest])
    ns.write(entry("a", 2), replace=True)
    ns.write(fingerprint_entry(1))
    before, moment = ns.export()[0], datetime.now(UTC).isoformat()
    ns.post("bump")
    ns.write(entry("later"))
    everything = reference_parse(ns.export(invalidated=True)[0], text=False)
    assert [(record.hlo, record.result.gemm.algorithm) for record in everything.results] == [
        ("hlo bad", 1),
        ("hlo a", 2),
    ]
    assert ns.export(invalidated_since=moment)[0] == before
    ns.upload(before)
    assert ns.results(entry("a"), entry("bad")) == [gemm(2), None]
