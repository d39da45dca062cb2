"""Tests the kinds whose results are JSON objects, on the server."""

import json

import pytest

from tests.support.first_release import namespace_with_unchecked_result
from tests.support.json_results import INFINITY, RESULTS, best_config, helion, template, timings
from tests.support.samples import entry as xla_entry


def entry(kind, result=None, **key_fields):
    key = {"kind": kind, "device": "my GPU", "hlo": "kernel", "version": "1.2.0"} | key_fields
    return key | {"result": result or RESULTS[kind][0]}


@pytest.mark.parametrize("kind", RESULTS)
def test_first_result_wins_byte_for_byte_and_only_another_config_conflicts(ns, kind):
    statuses = [ns.statuses(entry(kind, result))[0] for result in RESULTS[kind]]
    assert statuses == ["stored", "exists", "conflict"]
    others = [
        entry(kind, device="other"),
        entry(kind, version="1.2.1"),
        *(entry(other_kind) for other_kind in RESULTS if other_kind != kind),
    ]
    assert ns.results(entry(kind), *others) == [RESULTS[kind][0], *[None] * len(others)]
    ns.post("bump")
    assert ns.results(entry(kind)) == [None]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (entry("triton", version=None), "needs a version"),
        (entry("triton", "triton { block_m: 16 }"), "line 1, column 1"),
        (entry("triton", "[]"), "JSON object"),
        (entry("triton", timings()), "pairs"),
        (entry("triton", timings((64, "fast"))), "pairs"),
        (entry("triton", timings((64, 1), (128, [1]))), "cannot be compared"),
        (entry("triton", timings((64, 1), num_warps=3)), "power of two"),
        (entry("triton", timings((64, [INFINITY] * 3), (128, [INFINITY] * 3))), "never timed"),
        (entry("triton", timings((64, float("nan")), (128, 1))), "never timed"),
        (entry("triton", timings((64, [1]), (128, []))), "never timed"),
        (entry("triton", timings((64, 1), (128, -INFINITY))), "never timed"),
        (entry("inductor", best_config(configs_hash=None)), "configs_hash"),
        (entry("inductor", best_config(num_stages=-1)), "num_stages"),
        (entry("inductor", best_config(XBLOCK="64")), "BLOCK"),
        (entry("inductor", '{"a": %s}' % ("9" * 5000)), "too many digits"),
        (entry("helion", helion({"a": 1})), "a string"),
        (entry("helion", helion("[1]")), "its config must be"),
        (entry("inductor-template", '{"config": {"pad": 1}}'), "needs timings"),
        (entry("inductor-template", template("a", a=2, b=1)), "shortest timing"),
        (entry("inductor-template", template("a", a=None)), "shortest timing"),
        (entry("inductor-template", template("a", a=1, b=INFINITY)), "finite number"),
        (entry("inductor-template", '{"config": {"usable": true}}'), "needs milliseconds"),
        (entry("inductor-template", '{"config": {"usable": true}, "milliseconds": ["1"]}'), "finite number"),
        (entry("inductor-template", '{"config": {"usable": true}, "milliseconds": [null]}'), "must be false"),
        (entry("flashinfer", '{"config": {"runner": 0}}'), "a runner and a tactic"),
        (entry("flashinfer", '{"config": {"runner": -1, "tactic": 0}}'), "0 or more"),
        (entry("x-fftw", '{"wisdom": "a"}'), 'needs a "config"'),
        (entry("x-fftw", version=None), "needs a version"),
        *(
            (entry("x-fftw") | {"kind": kind}, "A kind of your own is named x-")
            for kind in ("tritn", "fftw", "x-", "X-fftw", "x-a b", "x-" + "a" * 41)
        ),
    ],
)
def test_result_that_would_break_a_compile_is_refused(embedded, bad, message):
    ns = embedded.namespace()
    detail = ns.write(entry("helion"), bad, status=422)["detail"]
    assert "entries[1]" in detail and message in detail
    assert ns.results(entry("helion")) == [None]


@pytest.mark.parametrize(("depth", "status"), [(99, 200), (100, 413), (100_000, 413)])
def test_nesting_is_limited(embedded, depth, status):
    result = best_config()[:-1] + f', "deep": {"[" * depth}{"]" * depth}}}'
    embedded.namespace().write(entry("inductor", result), status=status)


def test_unmeasured_winner_of_the_first_release_still_opens_but_is_not_imported_again(tmp_path):
    unmeasured, export = timings((128, [INFINITY] * 3)), tmp_path / "all.jsonl"
    with namespace_with_unchecked_result(tmp_path, entry("triton"), unmeasured) as ns:
        (outcome,) = ns.write(entry("triton"))["results"]
        assert outcome["status"] == "conflict"
        assert '"BLOCK": 128' in ns.cli("show", outcome["digest"]).stdout
        ns.write(entry("helion"))
        ns.cli("pull", export)
        assert json.loads(export.read_text().splitlines()[0])["result"] == unmeasured

        copy = ns.server.namespace()
        pushed = copy.cli_json("push", export, "--skip-invalid")
        (message,) = pushed["invalid"]
        assert "all.jsonl:1" in message and "never timed" in message
        assert pushed["counts"]["stored"] == 1

        ns.cli("invalidate", "--kind", "triton", "--yes")
        assert ns.results(entry("triton")) == [None]


def test_show_says_which_config_won(embedded):
    ns = embedded.namespace()
    (written,) = ns.write(entry("triton"))["results"]
    assert (
        'config    {"kwargs": {"BLOCK": 64}, "num_stages": 3, "num_warps": 4}\n'
        in ns.cli("show", written["digest"]).stdout
    )


def test_changes_give_one_kind_or_else_xlas(ns):
    wanted = [entry("triton", hlo=str(number)) for number in range(5)]
    ns.write(xla_entry("a"), *wanted[:3], entry("triton", device="other"), entry("helion"), *wanted[3:])
    assert [change["kind"] for change in ns.get("changes")["results"]] == ["xla"]
    query, sizes = {"kind": "triton", "device": "my GPU", "version": "1.2.0", "limit": 2}, []
    for _ in range(4):
        page = ns.get("changes", **query)
        sizes.append((len(page["results"]), page["more"]))
        query["cursor"] = page["cursor"]
    assert sizes == [(2, True), (2, True), (1, False), (0, False)]
    ns.post("bump")
    page = ns.get("changes", **query)
    assert (page["reset"], page["results"]) == (True, [])
