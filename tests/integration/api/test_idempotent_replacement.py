"""A replacement with an idempotency key takes effect once, however often a client or a gateway sends it."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.samples import entry, gemm

KEY = "k" * 32
# A result with a field that tunecache does not know has no text form.
BINARY = base64.b64encode(b"\x32\x02\x08\x03\xf8\x07\x01").decode()


def replace(ns, *entries, key=KEY, status=200, **options):
    body = {"entries": entries, "replace": True, **options}
    return ns.request("POST", "entries", status, params={"idempotency_key": key}, json=body).json()


def actions(ns):
    events = ns.server.http.get("/v1/audit", params={"namespace": ns.name}).json()["events"]
    return [event["action"] for event in events]


def test_repeat_gets_the_first_response(ns):
    start = ns.write(entry("a"), entry("b"))["epoch"]
    epoch = ns.post("invalidate", device="old", record_if_empty=True)["epoch"]
    entries = [
        entry("a") | {"result": gemm(7)},
        entry("a") | {"result": gemm(8)},
        entry("b"),
        entry("c") | {"result": None, "result_base64": BINARY},
        entry("d", device="old"),
    ]
    first = replace(ns, *entries, if_epoch=epoch, since_epoch=start)
    assert [result["status"] for result in first["results"]] == [
        "replaced",
        "conflict",
        "exists",
        "stored",
        "outdated",
    ]
    assert first["results"][3]["result_base64"] == BINARY
    ns.post("bump")
    assert replace(ns, *entries, if_epoch=epoch, since_epoch=start) == first
    assert ns.get("entries")["entries"] == []
    assert actions(ns) == ["bump", "replace", "invalidate"]


def test_repeat_is_not_counted_as_a_write(embedded):
    ns = embedded.namespace()
    assert replace(ns, entry("a")) == replace(ns, entry("a"))
    assert ns.get("stats")["writes"] == 1


@pytest.mark.parametrize("exists", [True, False], ids=["existing namespace", "new namespace"])
def test_attempts_that_arrive_together_agree(ns, exists):
    options = {"if_epoch": ns.write(entry("a"))["epoch"]} if exists else {}
    with ThreadPoolExecutor(6) as pool:
        first, *others = pool.map(
            lambda _: replace(ns, entry("a") | {"result": gemm(7)}, **options), range(6)
        )
    assert others == [first] * 5
    assert first["results"][0]["status"] == ("replaced" if exists else "stored")


def test_key_cannot_be_used_for_a_different_replacement(ns):
    replace(ns, entry("a"))
    for other in (entry("b"), entry("a") | {"result": gemm(7)}):
        assert "already been used" in replace(ns, other, status=409)["detail"]
    assert replace(ns.server.namespace(), entry("b"))["counts"]["stored"] == 1
    assert "idempotency_key" in replace(ns, entry("a"), key="short", status=422)["detail"]


def test_refused_attempt_does_not_use_up_the_key(ns):
    assert "does not exist" in replace(ns, entry("a"), if_epoch="stale", status=409)["detail"]
    assert replace(ns, entry("a"))["counts"]["stored"] == 1


def test_import_takes_a_key_too(ns):
    options = {"replace": True, "if_epoch": ns.write(entry("a"))["epoch"], "idempotency_key": KEY}
    file = json.dumps(entry("a") | {"result": gemm(7)})
    assert ns.upload(file, **options) == ns.upload(file, **options)
    assert actions(ns) == ["replace"]
