"""What one caller can take of a server. The benchmark `neighbour` measures how much the others feel it."""

import json
import select
import socket
from contextlib import ExitStack, suppress

import pytest

from tests.faults import noise
from tests.support.processes import sql, wait_until
from tests.support.samples import entry, gemm
from tests.support.server import Server, bearer
from tunecache.api.admission import CLASS_OF_ROUTE
from tunecache.dashboard import audit, conflicts

MIB = 1 << 20


@pytest.fixture(scope="module")
def small(postgres):
    """A server whose limits are easy to reach. One token gets 6 requests, and 12 MiB of memory."""
    limits = {"max_requests": 8, "max_body_bytes": 8 * MIB}
    with Server(database_url=postgres.new_database(), admin_token="secret", **limits) as server:
        yield server


def large_entry(name, size=1_000_000):
    return {
        "kind": "x-large",
        "device": "gpu",
        "hlo": name,
        "version": "1",
        "result": json.dumps({"config": "a" * size}),
    }


def key_of(stored):
    return {name: value for name, value in stored.items() if name != "result"}


def first_refusal(connections):
    (refused, *_) = select.select(connections, [], [], 60)[0]
    return b"".join(iter(lambda: refused.recv(MIB), b"")).decode()


def assert_serves_another_tenant(server):
    ns, headers = server.namespace(), bearer(server.new_token("admin"))
    ns.request("POST", "entries", json={"entries": [large_entry("a", 200_000)]}, headers=headers)
    ns.request("POST", "lookup", json={"keys": [key_of(large_entry("a"))]}, headers=headers)
    ns.request("POST", "explain", json={"keys": [key_of(entry("a"))]}, headers=headers)
    for method, route in (("GET", "export?format=jsonl"), ("POST", "bump")):
        ns.request(method, route, headers=headers)
    assert server.is_ready()


def test_token_past_its_share_of_the_requests_is_refused_and_no_other_is(small):
    neighbour = noise.Neighbour(small)
    path = f"{noise.NAMESPACE}/lookup"
    with ExitStack() as stack:
        held = [
            stack.enter_context(neighbour.open("POST", path, token=neighbour.reader, missing_bytes=1))
            for _ in range(7)
        ]
        refusal = first_refusal(held)
        assert refusal.startswith("HTTP/1.1 429") and "retry-after: 1" in refusal
        assert "its share of the server's 8 requests" in refusal and "TUNECACHE_MAX_REQUESTS" in refusal
        assert_serves_another_tenant(small)
    wait_until(lambda: neighbour.call("POST", path, {"keys": []}, token=neighbour.reader) == 200, "the share")


def test_token_can_be_revoked_on_a_full_server(small):
    neighbour, path = noise.Neighbour(small), f"{noise.NAMESPACE}/lookup"
    tokens = [small.new_token("read") for _ in range(9)]
    with ExitStack() as stack:
        held = [
            stack.enter_context(neighbour.open("POST", path, token=token["token"], missing_bytes=1))
            for token in tokens
        ]
        assert "the server is overloaded" in first_refusal(held)
        small.http.post(f"/v1/tokens/{tokens[0]['name']}/revoke").raise_for_status()
    wait_until(lambda: small.http.get("/v1/limits").is_success, "the requests to end")


@pytest.mark.parametrize(
    "make_noise",
    [noise.unfinished_sign_ins, noise.slow_exports, noise.unfinished_gzip_bodies, noise.unread_lookups],
    ids=lambda make_noise: make_noise.__name__,
)
def test_connections_that_a_caller_holds_take_nothing_from_another_tenant(small, make_noise):
    neighbour = noise.Neighbour(small, scale=0.05)
    with noise.making(neighbour, [make_noise]):
        wait_until(lambda: len(neighbour.statuses) >= int(make_noise.__doc__.split()[0]), "the connections")
        assert_serves_another_tenant(small)


def test_large_results_are_paged_or_refused_but_never_read_whole(small):
    ns = small.namespace()
    stored = [large_entry(str(number)) for number in range(20)]
    for one in stored:
        ns.write(one)
    assert "Ask for fewer keys" in ns.post("lookup", 413, keys=list(map(key_of, stored)))["detail"]
    assert ns.results(*stored[:2], *stored[:2] * 10) == [stored[0]["result"]] * 22

    first_page = ns.get("entries", limit=1000)
    assert len(first_page["entries"]) == 2
    assert len(ns.cli_json("ls", "--limit", 100)["entries"]) == 20
    assert ns.export(format="jsonl")[0].count(b"\n") == 20


def test_changes_of_large_results_come_in_several_pages(small):
    ns = small.namespace()
    for number in range(5):
        ns.write(entry(number, result=f'other {{ name: "{"a" * 450_000}" }}'))
    pages = [ns.get("changes")]
    while pages[-1]["more"]:
        pages.append(ns.get("changes", cursor=pages[-1]["cursor"]))
    assert [len(page["results"]) for page in pages] == [2, 2, 1]


def test_explanation_stops_when_its_caller_has_gone(small):
    neighbour = noise.Neighbour(small)
    url = small.settings["database_url"]
    body = {"keys": [key_of(entry(number)) for number in range(1000)]}
    neighbour.store(noise.NAMESPACE, [entry("a")], 1)
    seen = len(small.log())
    with neighbour.open("POST", f"{noise.NAMESPACE}/explain", body, token=neighbour.reader):
        asking = "SELECT 1 FROM pg_stat_activity WHERE query LIKE 'SELECT entries.digest%UNION ALL%'"
        wait_until(lambda: sql(url, asking), "the explanation to begin")
    (line,) = wait_until(
        lambda: [line for line in small.log()[seen:].splitlines() if '"explain"' in line], "its end"
    )
    assert json.loads(line)["status"] == 422


def test_module_whose_calls_double_is_answered_as_uncertain(small):
    response = small.http.post("/v1/keys", json={"module": noise.doubling_module(levels=60, fusions=20)})
    reasons = {instruction["uncertain"] for instruction in response.json()["instructions"]}
    assert reasons == {"the text is far longer than a key may be."}


def test_object_with_very_many_fields_is_refused_before_it_is_parsed(small):
    ns = small.namespace()
    assert "fields" in ns.post("entries", 413, **{f"f{number}": 1 for number in range(9000)})["detail"]
    assert "3,001 fields" in ns.post("entries", 422, **{f"f{number}": 1 for number in range(3000)})["detail"]
    assert "entries[0].typo" in ns.write(*[entry("a", typo=1)] * 3000, status=422)["detail"]


def test_endless_headers_end_the_connection(small):
    with socket.create_connection(("127.0.0.1", small.port), timeout=60) as connection:
        with pytest.raises(ConnectionError):
            connection.sendall(b"GET / HTTP/1.1\r\nName: " + b"a" * 64 * MIB)
        with suppress(ConnectionError):
            assert b"headers are over" in connection.recv(MIB)


def test_read_token_cannot_fill_the_database_or_crowd_out_labels(small):
    ns, headers = small.namespace(), bearer(small.new_token("read"))
    ns.write(entry("a"))
    for number in range(8):
        keys = [key_of(entry(f"{number} {index} {'a' * 64_000}")) for index in range(100)]
        labels = {f"label{number}-{index}": "x" for index in range(8)}
        ns.request("POST", "lookup", json={"keys": keys, "labels": labels}, headers=headers)
        ns.get("stats")
    stored = "SELECT count(*), sum(octet_length(hlo)) FROM misses WHERE namespace = $1"
    ((records, text_bytes),) = sql(small.settings["database_url"], stored, ns.name)
    assert records == 800 and 31 * MIB < text_bytes <= 32 * MIB

    ns.post("lookup", keys=[key_of(entry("a"))], labels={"team": "vision"})
    assert "vision" in json.dumps(ns.get("stats", group_by="label:team"))
    report = {"rank_id": "rank", "number": 1, "counts": {"hits": 2**31 - 1}}
    assert "at most 1,000,000" in ns.request("POST", "jobs", 422, json=report, headers=headers).text


def test_indexer_takes_long_keys_in_steps_and_reaches_the_last(small):
    ns = small.namespace()
    ns.write(
        {"digest": "k" * 43, "result": gemm(1)},
        *(entry("", hlo=noise.long_fusion(size, 30_000)) for size in range(1, 21)),
    )
    wanted = key_of(entry("", hlo=noise.long_fusion(21, 30_000)))
    explained = wait_until(
        lambda: (found := ns.post("explain", keys=[wanted]))["unindexed"] == 0 and found, "the index"
    )
    assert "stored 20" in explained["results"][0]["summary"]


def test_metrics_stay_small_and_whole_up_to_the_limit_on_namespaces():
    with Server(max_namespaces=131) as server:  # The namespace `default` always exists.
        sizes = []
        for numbers in (range(100), range(100, 130)):
            for number in numbers:
                server.namespace(f"n{number}").write(entry("a"))
            sizes.append(len(server.http.get("/metrics").text))
        assert (sizes[1] - sizes[0]) / 30 < 300
        assert server.namespace("n129").results(entry("a")) == [gemm(1)]
        assert (server.metric("writes_total"), server.metric("hits_total")) == (130, 1)
        assert "TUNECACHE_MAX_NAMESPACES" in server.namespace("more").write(entry("a"), status=507)["detail"]
        server.namespace("more").post("links", 507, model="m", kernels=[])


def test_every_route_that_has_a_class_exists(small):
    paths = small.http.get("/openapi.json").json()["paths"].values()
    routes = {operation["operationId"] for methods in paths for operation in methods.values()}
    assert CLASS_OF_ROUTE.keys() - routes == {audit.undo_form.__name__, conflicts.promote_form.__name__}
