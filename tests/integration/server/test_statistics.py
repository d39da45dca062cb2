from datetime import UTC, datetime, timedelta

import pytest

from tests.support.jobs import kernel, report_kernels
from tests.support.machine import Machine, pretend_xla
from tests.support.samples import CLASSIC, FINGERPRINT, H100, H100_FINGERPRINT, OLDER_FINGERPRINT, entry, gemm
from tunecache import Client, Key


def ago(**length):
    return (datetime.now(UTC) - timedelta(**length)).isoformat()


def reasons(ns):
    return {reason: count for reason, count in ns.get("stats")["reasons"].items() if count}


def test_no_traffic_is_no_rate(ns):
    stats = ns.get("stats")
    assert (stats["hits"], stats["misses"], stats["hit_rate"]) == (0, 0, None)
    assert {point["hit_rate"] for point in stats["series"]} == {None}
    output = ns.cli("stats")
    assert "nothing was looked up" in output.stdout and "does not exist" in output.stderr
    ns.results(entry("a"))
    assert ns.get("stats")["hit_rate"] == 0
    ns.get("", 404)


def test_window_holds_only_its_own_traffic(ns):
    for hits, age in ((1, 0), (10, 3 * 3600), (100, 3 * 86400), (1000, 29 * 86400)):
        report_kernels(ns, [kernel(entry(number), age_seconds=age) for number in range(hits)])
    for window, hits in [
        ({"since": ago(minutes=5)}, 1),
        ({}, 11),
        ({"since": ago(hours=3, minutes=2), "until": ago(hours=2, minutes=58)}, 10),
        ({"since": ago(days=7), "until": ago(days=1)}, 100),
        ({"since": ago(days=30), "step": 86400}, 1111),
        ({"since": "0001-01-01T00:00Z"}, 1111),
        ({"until": "2001-01-01T00:00Z"}, 0),
        ({"since": ago(hours=-1)}, 0),
        ({"since": "3000-01-01T00:00Z", "until": "9999-01-01T00:00Z"}, 0),
        ({"since": "9999-06-01T00:00Z"}, 0),
        ({"since": ago(hours=4), "until": "9999-01-01T00:00Z"}, 11),
    ]:
        stats = ns.get("stats", **window)
        assert stats["hits"] == sum(point["hits"] for point in stats["series"]) == hits, window


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"group_by": "gpu"}, "label:NAME"),
        ({"group_by": ["label:a", "device"]}, "on its own"),
        ({"label": "a=b", "kind": "xla"}, "on its own"),
        ({"since": "2030-01-02", "until": "2030-01-01"}, "before until"),
        ({"step": 90}, "whole minutes"),
        ({"since": "2001-01-01", "step": 60}, "Try 7d"),
    ],
)
def test_invalid_query_says_why(embedded, query, cause):
    assert cause in embedded.namespace().get("stats", 422, **query)["detail"]


def test_labels_that_are_unique_to_a_job_share_a_row_and_crowd_out_nothing(ns):
    for job in range(130):
        ns.post("lookup", keys=[{"digest": "a" * 43}], labels={"job": str(job), "team": "ab"[job // 120]})

    def split(label):
        by = f"label:{label}"
        return {group["group"][by]: group["misses"] for group in ns.get("stats", group_by=by)["groups"]}

    assert (len(split("job")), split("job")["(other)"], split("team")) == (101, 30, {"a": 120, "b": 10})
    assert ns.get("stats", label="team=b")["misses"] == 10


def test_devices_beyond_the_daily_limit_share_a_row(ns):
    ns.results(*(entry("a", device=f"gpu {number}") for number in range(600)))
    stats = ns.get("stats", group_by="device")
    assert (stats["misses"], stats["more_groups"]) == (600, True)
    assert (stats["groups"][0]["group"], stats["groups"][0]["misses"]) == ({"device": "(other)"}, 100)


def test_hit_by_digest_is_counted_under_its_device(ns):
    keyed, keyless = ns.write(entry("a"), {"digest": Key("tpu", "b", 7).digest, "result": gemm(1)})["results"]
    for _ in range(2):
        ns.get(f"entries/{keyed['digest']}")
        ns.results({"digest": keyed["digest"]}, {"digest": keyless["digest"]})
        ns.results({"device": "tpu", "hlo": "b", "version": 7})
    groups = ns.get("stats", group_by="device")["groups"]
    assert {group["group"]["device"]: group["hits"] for group in groups} == {"gpu": 4, "tpu": 2, None: 2}


def test_waiting_for_another_tuner_is_no_miss(ns):
    request = {"keys": [{"device": "gpu", "hlo": "hlo a", "version": 45}], "claim_seconds": 60}
    for _ in range(3):
        ns.post("lookup", **request)
    ns.write(entry("a"))
    ns.post("lookup", **request)
    assert [ns.get("stats")[name] for name in ("hits", "misses")] == [1, 1]


def test_miss_is_explained_by_what_was_stored_at_the_time(ns):
    ns.write()
    ns.results(entry("a"))
    ns.write(entry("a"), entry("a", device="other"))
    ns.post("bump")
    assert reasons(ns) == {"new_hlo": 1}
    assert ns.get("misses")["misses"] == []


@pytest.mark.parametrize("saved_in_between", [False, True])
def test_misses_from_before_a_write_no_longer_count_for_a_key(ns, saved_in_between):
    for _ in range(2):
        ns.results(*[entry("a")] * 5)
        ns.write(entry("a"))
        ns.post("bump")
        if saved_in_between:
            ns.get("stats")
    for count in (1, 2):
        ns.results(entry("a"))
        assert [(miss["count"], miss["reason"]) for miss in ns.get("misses")["misses"]] == [
            (count, "invalidated")
        ]


def test_bump_is_the_reason_also_for_a_key_that_takes_the_namespaces_version(ns):
    ns.write(entry("a", version=None), entry("b"))
    ns.post("bump")
    ns.write(entry("a", version=None, device="other"))
    ns.results(entry("a", version=None), entry("b"))
    assert reasons(ns) == {"invalidated": 2}
    assert [(event["action"], event["version"]) for event in ns.get("stats")["invalidations"]] == [
        ("bump", 23)
    ]


def test_nearest_entry_gives_the_reason_and_other_namespaces_give_none(ns):
    ns.server.namespace().write(entry("b"))
    ns.write(entry("a", device="other"), entry("a", version=44), entry("a", device="gpu, DNN version: 1"))
    ns.results(entry("a"), entry("b"))
    by_hlo = {miss["hlo"]: (miss["reason"], miss["nearest"]) for miss in ns.get("misses")["misses"]}
    nearest = {"digest": Key("gpu", "hlo a", 44).digest, "device": "gpu", "version": 44, "valid": True}
    assert by_hlo == {"hlo a": ("other_version", nearest), "hlo b": ("new_hlo", None)}


def test_missed_keys_are_filtered_paged_and_removed_once_written(ns):
    for count in range(1, 6):
        ns.results(*[entry(count, version=40 + count % 2)] * count)
    ns.results({"digest": Key("gpu", "hlo 1", 41).digest})
    ns.write(entry(4, version=40))
    first = ns.get("misses", limit=3)
    listed = first["misses"] + ns.get("misses", cursor=first["next_cursor"])["misses"]
    assert [(miss["hlo"], miss["count"]) for miss in listed] == [
        ("hlo 5", 5),
        ("hlo 3", 3),
        ("hlo 1", 2),
        ("hlo 2", 2),
    ]
    assert {miss["reason"] for miss in listed} == {"new_hlo"}
    assert [miss["hlo"] for miss in ns.cli_json("misses", "--version", 40)["misses"]] == ["hlo 2"]


def test_upgrade_that_cuts_the_hit_rate_is_named_as_the_cause(embedded, tmp_path):
    ns = embedded.namespace()
    ns.cli("push", OLDER_FINGERPRINT / "cache.pb")
    ns.write(entry("names the device", device=H100))
    Machine(ns, tmp_path).run(*pretend_xla(FINGERPRINT, "--overwrite"))
    assert reasons(ns) == {"other_toolchain": 19, "new_hlo": 1}
    assert ns.get("stats", group_by="device")["device_names"] == {H100_FINGERPRINT: H100}


def test_downloads_are_not_hits(embedded, tmp_path):
    ns = embedded.namespace()
    ns.cli("push", CLASSIC / "results.pb")
    with Client(embedded.url, namespace=ns.name) as client:
        client.pull(tmp_path / "results.pb")
    Machine(ns, tmp_path).look()
    ns.cli("show", ns.get("entries")["entries"][0]["digest"])
    assert [ns.get("stats")[name] for name in ("hits", "hit_rate", "pulled")] == [0, None, 116]


def test_labels_page_shows_a_label_as_soon_as_it_is_used(embedded):
    ns = embedded.namespace()
    # A background save could store one label in time, but not all three.
    for name in ("first", "second", "third"):
        ns.post("lookup", keys=[{"digest": "a" * 43}], labels={name: "x"})
        assert f">{name}</a>" in embedded.http.get("/labels", params={"namespace": ns.name}).text
