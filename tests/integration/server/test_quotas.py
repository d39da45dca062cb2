from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.machine import Machine, pretend_xla
from tests.support.samples import entry, gemm
from tests.support.server import Server, run
from tunecache import Client, Key


@pytest.fixture(scope="module")
def server(new_storage):
    with Server(**new_storage(), quotas=" big = 1000, *=3 ") as running:
        yield running


def test_full_namespace_refuses_new_keys_says_so_and_evicts_nothing(server, ns):
    ns.write(entry("a"), entry("b"))
    assert "room for 1 more" in ns.write(entry("c"), entry("d"), status=507)["detail"]
    assert ns.statuses(entry("c"), entry("c"), entry("a", 2)) == ["stored", "exists", "conflict"]
    assert ns.statuses(entry("a", 3), replace=True) == ["replaced"]
    ns.write(entry("d"), status=507)
    assert ns.results(*map(entry, "abcd")) == [gemm(3), gemm(1), gemm(1), None]
    assert [
        server.metric(name, namespace=ns.name) for name in ("refused_total", "entries", "quota_entries")
    ] == [3, 3, 3]
    assert 'role="alert"' in server.http.get("/", params={"namespace": ns.name}).text
    ns.post("bump")
    ns.write(*map(entry, "def"))
    server.namespace("big").write(*map(entry, "abcdef"))


def test_full_namespace_grants_no_claim_and_says_why(ns):
    def claim(name, claim_id="mine", **options):
        key = {"device": "gpu", "hlo": f"hlo {name}", "version": 45}
        (result,) = ns.post("lookup", keys=[key], claim_seconds=60, claim_id=claim_id, **options)["results"]
        return result["status"], result.get("cannot_share")

    ns.write(entry("a"), entry("b"))
    assert [claim("theirs", claim_id="other"), claim("own")] == [("claimed", None)] * 2
    ns.write(entry("c"))
    assert [claim("a"), claim("theirs"), claim("own"), claim("new"), claim("new", claim_id="other")] == [
        ("hit", None),
        ("pending", "quota"),
        *[("miss", "quota")] * 3,
    ]
    assert claim("new", since_epoch="unknown") == ("miss", "outdated")
    assert "cannot_share" not in ns.post("lookup", keys=[{"digest": "d" * 43}])["results"][0]


def test_get_or_tune_in_a_full_namespace_tunes_at_once_and_warns(server, ns, caplog):
    ns.write(*map(entry, "abc"))
    with Client(server.url, token=server.token, namespace=ns.name) as client:
        assert client.get_or_tune(Key("gpu", "new", 45), lambda: gemm(2)) == gemm(2)
    assert "has reached its quota" in caplog.text
    assert server.metric("refused_total", namespace=ns.name) == 0


def test_concurrent_writers_cannot_overrun_a_quota(ns):
    with ThreadPoolExecutor(12) as pool:
        responses = pool.map(
            lambda n: ns.request("POST", "entries", None, json={"entries": [entry(n)]}), range(24)
        )
    assert sorted(response.status_code for response in responses) == [200] * 3 + [507] * 21


def test_job_that_hits_a_full_quota_warns_once_and_its_results_are_uploaded_later(tmp_path):
    with Server(quotas="*=1") as server:
        ns = server.namespace("default")
        machine = Machine(ns, tmp_path)
        (warning,) = machine.run(*pretend_xla()).warnings
        assert "quota" in warning
        assert ns.get("stats")["misses"] == 58
        ns.write()
        assert "refused 58" in machine.run(subcommand="doctor").stdout
        server.stop()
        server.settings["quotas"] = None
        server.start()
        assert len(machine.look().found) == 58


@pytest.mark.parametrize("quotas", ["1000", "a=1,a=2", "a=1k", "a b=1", "a=-1"])
def test_malformed_quota_stops_the_start(tmp_path, quotas):
    assert "TUNECACHE_QUOTAS" in run("serve", cwd=tmp_path, quotas=quotas, status=1).stderr
