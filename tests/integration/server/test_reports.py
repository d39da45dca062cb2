"""Time saved, GPU models, the most wanted keys, searches and conflicts, through the API and the commands."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.jobs import kernel, report_job, report_kernels
from tests.support.samples import CLASSIC, H100, H100_FINGERPRINT, entry, fingerprint_entry, gemm, json_entry
from tests.support.server import Server, bearer
from tunecache import Client, Key

H200 = H100.replace("3352", "4800")
A100_40 = "CUDA: 8.0, Cores: 108, GPU clock: 1.41 GHz, Memory bandwidth: 1555 GB/s, L2 cache: 40 MB"
A100_80 = A100_40.replace("1555", "2039")


def key(stored):
    return {name: value for name, value in stored.items() if name in ("kind", "device", "hlo", "version")}


def page(ns, path, **query):
    return ns.server.http.get(path, params={"namespace": ns.name, **query}).raise_for_status().text


def kernels_on(text):
    return re.findall(r'<td class="kernel"><a [^>]*><code>(.*?)</code>', text)


def report_misses(ns, *entries, age_seconds=0, seconds=None, labels=()):
    kernels = [kernel(missed, "tuned", age_seconds=age_seconds, tuning_seconds=seconds) for missed in entries]
    report_kernels(ns, kernels, labels=labels)


def test_every_way_to_hit_saves_the_measured_time_and_other_hits_count_apart(ns):
    timed = json_entry("triton", "timed", tuning_seconds=1.2504)
    digest = ns.write(timed, json_entry("triton", "untimed"))["results"][0]["digest"]
    for _tier in range(3):
        assert ns.get(f"entries/{digest}")["tuning_seconds"] == 1.25
        ns.post("lookup", keys=[key(timed), key(json_entry("triton", "untimed"))], labels={"team": "a"})
    ns.post("lookup", keys=[key(timed)], warm=True)
    counts = {"hits": 3, "timed_hits": 2, "saved_seconds": 2.5}
    report_job(ns, counts=counts)
    statistics = ns.get("stats")
    assert (statistics["saved_seconds"], statistics["untimed_hits"]) == (10, 4)
    assert ns.get("stats", label="team=a")["saved_seconds"] == 3.75
    assert ns.get("stats", device="H100")["saved_seconds"] == 7.5
    assert ns.server.metric("saved_seconds_total", namespace=ns.name) == 10
    assert "10.0 s of tuning, and 4 hits have no measured time" in ns.cli("stats").stdout
    assert ">10.0 s</dd>" in page(ns, "/") and "7.5 s" in page(ns, "/devices")
    report_job(ns, status=422, counts=counts | {"timed_hits": 4})
    for seconds in (-1, 10**9, "1", True):
        ns.write(entry("a", tuning_seconds=seconds), status=422)


def test_tuning_time_is_measured_by_get_or_tune_and_survives_a_copy_and_an_undo(ns):
    with Client(ns.server.url, namespace=ns.name, token=ns.server.token) as client:
        client.get_or_tune(Key("gpu", "measured", 45), lambda: gemm(1))
    ns.write(entry("a", tuning_seconds=0), entry("a", 2, tuning_seconds=3))
    ns.post("bump")
    ns.post("undo")
    copy = ns.server.namespace()
    copy.upload(ns.export(format="jsonl", full=True)[0])
    measured, instant = copy.get("entries")["entries"]
    assert (measured["tuning_seconds"] < 60, instant["tuning_seconds"]) == (True, 0)
    assert copy.get("conflicts")["conflicts"][0]["rivals"][0]["tuning_seconds"] == 3
    assert b"tuning_seconds" not in ns.export(format="jsonl")[0]


def test_gpu_models_can_be_typed_and_are_shown(ns, tmp_path):
    torch_h100 = json_entry("triton", "h100", device="NVIDIA H100 80GB HBM3, 132 multiprocessors")
    by_device = {"h100": H100, "h200": H200, "a100 40": A100_40, "a100 80": A100_80, "other": "gpu 2"}
    ns.write(*(entry(name, device=device) for name, device in by_device.items()), torch_h100)
    ns.write(fingerprint_entry(1), entry("plain"))
    ns.write(fingerprint_entry(2, device="a" * 16), labels={"gpu": "NVIDIA L40S"})
    ns.post("lookup", keys=[key(fingerprint_entry(3, device="b" * 16))], labels={"gpu": "NVIDIA L40S"})
    ns.get("stats")

    def listed(device):
        return {stored["hlo"].lstrip("0") for stored in ns.get("entries", device=device)["entries"]}

    assert listed("H100") == listed("nvidia h100 80gb") == {"hlo h100", "kernel h100", "1"}
    assert (listed("H200"), listed("A100-80GB"), listed("l40s")) == ({"hlo h200"}, {"hlo a100 80"}, {"2"})
    assert listed("A100") == {"hlo a100 40", "hlo a100 80"}
    assert (listed("NVIDIA"), listed("H10"), listed("gpu")) == (set(), set(), {"hlo plain"})
    assert ns.get("stats", device="L40S")["misses"] == 0
    for text in (page(ns, "/devices"), ns.cli("ls").stdout, ns.cli("stats", "--group-by", "device").stdout):
        for model in ("H100 80GB", "H200", "A100-SXM4-40GB", "A100-SXM4-80GB", "L40S"):
            assert model in text
    assert kernels_on(page(ns, "/entries", q="h200")) == ["hlo h200"]
    ns.cli("pull", tmp_path / "directory", "--device", "H100")
    assert len(list(tmp_path.glob("directory/[!.]*"))) == 2
    assert ns.cli_json("invalidate", "--device", "A100-40GB", "--yes")["invalidated"] == 1
    assert listed("A100") == {"hlo a100 80"}


def test_namespace_with_only_fingerprints_or_only_misses_names_its_gpu(ns):
    ns.results(fingerprint_entry(1))
    assert len(ns.get("misses", device="H100")["misses"]) == ns.get("stats", device="H100")["misses"] == 1
    assert "NVIDIA H100 80GB HBM3" in page(ns, "/misses") and H100_FINGERPRINT not in ns.cli("misses").stdout
    assert f">{ns.name}</a>" in ns.server.http.get("/").text


def test_packed_configs_are_decoded(ns):
    ns.cli("push", CLASSIC / "results.pb")
    packed = [stored for stored in ns.get("entries")["entries"] if "type_url" in stored["result"]]
    assert packed and "type_url" not in page(ns, "/entries")
    (config,) = re.findall("^config .*", ns.cli("show", packed[0]["digest"]).stdout, re.MULTILINE)
    assert "other { name: " in config and "\\" not in config


def test_search_matches_whole_element_types_linked_hlo_and_layers_inside_transformations(ns):
    ns.write(entry("f16[8]"), entry("bf16[8]"), fingerprint_entry(1), *map(entry, range(120)))
    linked = {
        "hlo": "x = f16[9] negate(y)",
        "fingerprint": f"{1:032x}",
        "op_names": ["jit(f)/jvp(vmap(Layer))/neg"],
    }
    ns.post("links", model="m", kernels=[linked])
    found = page(ns, "/entries", q="F16[")
    assert kernels_on(found) == ["negate f16[9]", "hlo f16[8]"] and "2 entries match." in found
    assert "122 entries match." in page(ns, "/entries", q="hlo")
    last = page(ns, "/entries", q="hlo", before=1, seen=122)
    assert "122 entries match, and the earlier pages list them all" in last
    assert "negate f16[9]" in ns.cli("ls", "--op-name", "Layer").stdout
    for steps, matches in (("Layer/neg", 1), ("vmap(Layer)", 1), ("jit(f)", 1), ("Lay", 0), ("f/neg", 0)):
        assert len(ns.get("entries", op_name=steps)["entries"]) == matches, steps


def test_most_wanted_keys_follow_the_window_the_label_and_the_cost(ns):
    for _ in range(5):
        report_misses(ns, entry("was frequent"), age_seconds=3 * 3600)
    report_misses(ns, entry("was frequent"), entry("is frequent"), labels={"team": "a"})
    report_misses(ns, entry("is frequent"))

    def wanted(**query):
        return [
            (miss["hlo"][4:], miss["count"], miss["tuning_seconds"])
            for miss in ns.get("misses", **query)["misses"]
        ]

    an_hour_ago = (datetime.now(UTC) - timedelta(hours=1)).isoformat()
    assert wanted() == [("was frequent", 6, None), ("is frequent", 2, None)]
    assert wanted(since=an_hour_ago) == [("is frequent", 2, None), ("was frequent", 1, None)]
    report_misses(ns, entry("costly"), seconds=90, labels={"team": "b"})
    assert wanted()[0] == ("costly", 1, 90) and wanted(label="team=b") == [("costly", 1, 90)]
    assert sorted(wanted(label="team=a")) == [("is frequent", 1, None), ("was frequent", 1, None)]
    assert kernels_on(page(ns, "/misses", window="1h")) == [
        "hlo costly",
        "hlo is frequent",
        "hlo was frequent",
    ]
    links = re.findall(r'href="/misses\?[^"]*label=team%3D(\w)"', page(ns, "/labels", label="team"))
    assert links == ["a", "b"]


def test_reasons_stay_true_across_a_bump(ns):
    versionless = {"device": "gpu", "hlo": "versionless"}
    ns.write(entry("a"), entry("b"))
    ns.results(versionless, entry("a", version=60))
    assert "<small>Stored for version 45" in page(ns, "/misses")
    ns.post("bump")
    ns.write({**versionless, "result": gemm(1)})
    ns.results(entry("b", version=60), {"device": "gpu", "hlo": "hlo b"})
    misses = {(miss["hlo"], miss["version"]): miss["reason"] for miss in ns.get("misses")["misses"]}
    assert misses == {("hlo a", 60): "other_version", ("hlo b", 60): "new_hlo", ("hlo b", 23): "new_hlo"}
    assert "Was stored for version 45, until it was invalidated" in page(ns, "/misses")


def test_overview_keeps_the_bump_and_does_not_round_misses_away(ns):
    ns.write(entry("a"))
    ns.post("bump")
    for algorithm in range(7):
        ns.write(entry("a", algorithm), replace=True)
    report_job(ns, counts={"hits": 50_000, "misses": 20})
    overview = page(ns, "/")
    assert "Bump to namespace version 23" in overview and ">99.96%<" in overview
    assert "99.96%" in ns.cli("stats").stdout


@pytest.fixture(scope="module")
def with_tokens(new_storage):
    with Server(**new_storage() | {"admin_token": "secret"}) as server:
        yield server


def test_faulty_writers_conflicts_are_found_and_removed_with_its_entries(with_tokens):
    ns, faulty = with_tokens.namespace(), with_tokens.new_token("write")
    ns.write(entry("a"), entry("b"), entry("b", 2))
    written = json.dumps({"entries": [entry("a", 2), entry("own")]})
    ns.request("POST", "entries", content=written, headers=bearer(faulty))
    ns.write(entry("a", 3))
    (found,) = ns.get("conflicts", writer=faulty["name"])["conflicts"]
    assert len(re.findall("Winner", page(ns, "/conflicts", q="algorithm: 3"))) == 1
    outcome = ns.cli_json("invalidate", "--writer", faulty["name"], "--yes")
    assert (outcome["invalidated"], outcome["conflicts"]) == (1, 1)
    ns.post("promote", 404, digest=found["entry"]["digest"], id=found["rivals"][0]["id"])
    ns.write(entry("a", 4))
    first, second = ns.get("conflicts")["conflicts"]
    assert [rival["result"] for rival in first["rivals"]] == [gemm(3), gemm(4)]

    ns.cli("conflicts", "--dismiss", first["entry"]["digest"], first["rivals"][0]["id"], "--yes")
    ns.cli("conflicts", "--dismiss", second["entry"]["digest"], "all", "--yes", "--reason", "noise")
    (left,) = ns.get("conflicts")["conflicts"]
    assert [rival["result"] for rival in left["rivals"]] == [gemm(4)]
    assert ns.results(entry("a"), entry("b")) == [gemm(1), gemm(1)]
    assert "Dismissed 1 conflicting config" in page(ns, "/audit")


def test_audit_log_and_a_removed_entry_say_what_changed_who_did_it_and_why(with_tokens):
    ns, reader = with_tokens.namespace(), with_tokens.new_token("read")

    def long_config(tile):
        result = json.dumps({"config": {"padding": "x" * 600, "tile": tile}})
        return {"kind": "x-long", "device": "gpu", "hlo": "long", "version": 1, "result": result}

    long, _, bumped = (
        written["digest"] for written in ns.write(*map(long_config, (8, 16)), entry("a"))["results"]
    )
    ns.post("promote", digest=long, id=ns.get("conflicts")["conflicts"][0]["rivals"][0]["id"])
    audit = page(ns, "/audit")
    assert "tile: 16</span>" in audit and "(was: 8)" in audit and f'href="/entries/{long}?' in audit
    ns.post("invalidate", digests=[long], reason="it was slow")
    ns.post("bump", reason="a new driver")
    assert "it was slow" in page(ns, f"/entries/{long}") and "a new driver" in page(ns, f"/entries/{bumped}")
    for_reader = with_tokens.http.get(f"/entries/{bumped}?namespace={ns.name}", headers=bearer(reader)).text
    assert "by a bump" in for_reader and "a new driver" not in for_reader


def test_token_list_says_when_each_was_last_used(with_tokens):
    used, unused = with_tokens.new_token("read"), with_tokens.new_token("read")
    with_tokens.http.get("/v1/limits", headers=bearer(used)).raise_for_status()
    times = {
        token["name"]: token["last_used_at"] for token in with_tokens.http.get("/v1/tokens").json()["tokens"]
    }
    assert times[used["name"]] and times[unused["name"]] is None
