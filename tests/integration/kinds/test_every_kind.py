"""Tests statistics, misses, conflicts and dashboard pages with the kinds whose results are JSON."""

import html
import re

import pytest

from tests.support.jobs import kernel, report_kernels
from tests.support.samples import JSON_KINDS, entry, json_entry

every_kind = pytest.mark.parametrize("kind", JSON_KINDS)


def page(ns, path, **query):
    response = ns.server.http.get(path, params={"namespace": ns.name, **query})
    return html.unescape(response.raise_for_status().text)


def key_of(written):
    return {name: value for name, value in written.items() if name != "result"}


def test_stats_the_overview_and_metrics_give_each_kind_the_same_hit_rate(ns):
    ns.write(entry("a"), *(json_entry(kind, "a") for kind in JSON_KINDS))
    ns.results(entry("a"), entry("a"), entry("a"), entry("new"))
    assert "KIND" not in ns.cli("stats").stdout
    ns.results(json_entry("triton", "a"), json_entry("triton", "new"), json_entry("helion", "new"))
    hits = {"triton": 8, "inductor": 3}
    kernels = [kernel(json_entry(kind, number)) for kind, count in hits.items() for number in range(count)]
    kernels += [kernel(json_entry("inductor", name), "tuned") for name in ("new", "newer")]
    for _ in range(2):
        report_kernels(ns, kernels, rank_id="rank")
    expected = {
        "triton": ("90.0%", "9", "1"),
        "inductor": ("60.0%", "3", "2"),
        "xla": ("75.0%", "3", "1"),
        "helion": ("0.0%", "0", "1"),
    }

    output = ns.cli("stats").stdout
    assert "hit rate   75.0%" in output
    rows = [line.split() for line in output.partition("KIND\n")[2].splitlines()]
    assert {row[-1]: tuple(row[:3]) for row in rows} == expected
    table = page(ns, "/").partition("<h2>By kind</h2>")[2].partition("<tbody>")[2].partition("</tbody>")[0]
    rows = [re.sub(r"<[^>]*>", " ", row).split() for row in table.split("</tr>")[:-1]]
    assert {row[0]: tuple(row[1:4]) for row in rows} == expected
    for kind, (_, *counted) in expected.items():
        scraped = [
            ns.server.metric(name, namespace=ns.name, kind=kind) for name in ("hits_total", "misses_total")
        ]
        assert scraped == list(map(int, counted))
    assert ns.cli_json("stats")["groups"] == []
    assert "KIND" not in ns.cli("stats", "--label", "team=a").stdout


@every_kind
def test_miss_is_explained_by_entries_of_its_own_kind(embedded, kind):
    ns, stored = embedded.namespace(), json_entry(kind, "a")
    ns.write(stored, entry("b", device=stored["device"], hlo="kernel b"))
    changes = ({"version": "4.0"}, {"device": "NVIDIA B200"}, {"hlo": "kernel b"})
    keys = [key_of(stored | change) for change in changes]
    explained = ns.post("explain", keys=[*keys, key_of(stored)])["results"]
    assert [(miss["reason"], miss["summary"]) for miss in explained] == [
        ("other_version", "same key at another key version (version 3.9.0, not version 4.0)"),
        ("other_device", "same key on another device (NVIDIA H100, not NVIDIA B200)"),
        ("new_hlo", "nothing like it is stored"),
        (None, None),
    ]
    ns.results(*keys)
    recorded = {miss["digest"]: miss["reason"] for miss in ns.get("misses", kind=kind)["misses"]}
    assert recorded == {miss["digest"]: miss["reason"] for miss in explained[:3]}
    assert f"requested for NVIDIA H100, {kind} version 4.0" in ns.cli("misses").stdout
    assert page(ns, "/misses").count(f"<small>{kind}</small>") == 3
    assert '"num_warps": 4' in page(ns, f"/misses/{explained[0]['digest']}")
    assert ns.get("families")["families"] == []


@every_kind
def test_conflict_shows_the_configs_and_not_the_whole_files(embedded, kind):
    ns, winner, loser = embedded.namespace(), json_entry(kind, "a"), json_entry(kind, "a", 8)
    digest = ns.write(winner, loser)["results"][0]["digest"]
    listed = page(ns, "/conflicts")
    assert re.findall(r'<span class="differs">(.*?)</span>', listed) == ["num_warps: 8"]
    shown = page(ns, f"/entries/{digest}")
    assert (winner["result"] in shown, "push --hlo" in shown) == (True, False)
    output = ns.cli("conflicts").stdout
    assert (re.findall(r'"num_warps": (\d)', output), "\\" in output) == (["4", "8"], False)

    (id,) = (conflicting["id"] for conflicting in ns.get("conflicts")["conflicts"][0]["rivals"])
    assert '"num_warps": 8' in ns.cli("conflicts", "--promote", digest, id, input="y\n").stdout
    assert ns.results(winner) == [loser["result"]]
    (event,) = embedded.http.get("/v1/audit", params={"namespace": ns.name}).json()["events"]
    assert re.findall(r'"num_warps": (\d)', event["details"]["config"]) == ["8"]


def test_kind_is_a_filter_for_lists_and_invalidations(ns):
    written = [entry("a"), *(json_entry(kind, "a") for kind in JSON_KINDS)]
    ns.write(*written, {"digest": "d" * 43, "result": written[0]["result"]})
    assert re.findall(r"</a><small>(\w+)</small>", page(ns, "/entries", kind="helion")) == ["helion"]
    assert all(f"<small>{kind}</small>" in page(ns, "/devices") for kind in JSON_KINDS)
    response = ns.post("invalidate", kind="triton", version="3.9.0")
    assert (response["invalidated"], response["digest_only_kept"]) == (1, 0)
    assert [result is None for result in ns.results(*written)] == [False, True, False, False]
