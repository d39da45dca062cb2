"""Changes that are not safe to repeat blindly are reported truthfully after a retry."""

import json

import pytest

import tunecache
from tests.support.proxy import faulty_proxy, once
from tests.support.samples import entry, gemm
from tests.support.server import Server, bearer
from tunecache import Client, Key

A, B, C = (Key("gpu", f"hlo {name}", 45) for name in "abc")


@pytest.fixture(scope="module")
def server():
    with Server(admin_token="secret", max_keys=3) as running:
        yield running


@pytest.fixture
def ns(server):
    return server.namespace()


def connect(ns, url=None):
    return Client(url or ns.server.url, namespace=ns.name, token="secret")


def between_tries(route, first_fault, action):
    """Fail the first request to `route` with `first_fault`, and call `action` just before the second."""
    tries = []

    def fault_for(path):
        if route not in path:
            return None
        tries.append(path)
        if len(tries) == 2:
            action()
        return first_fault if len(tries) == 1 else None

    return fault_for


@pytest.mark.parametrize("conditional", [True, False])
def test_replace_whose_response_was_lost_reports_what_it_did(ns, conditional):
    others = [Key("gpu", f"other {number}", 45) for number in range(2)]
    connect(ns).put_many(dict.fromkeys([A, B, *others], gemm(1)))
    results = {A: gemm(2), B: gemm(1), C: gemm(3), **dict.fromkeys(others, gemm(4))}
    with faulty_proxy(ns.server, once("/entries", "lose", None, "lose")) as url:
        if_epoch = ns.get()["epoch"] if conditional else None
        written = connect(ns, url).put_many(results, replace=True, if_epoch=if_epoch)
    assert [result.status for result in written] == ["replaced", "exists", "stored", "replaced", "replaced"]
    assert [result.result for result in written] == connect(ns).get_many(results) == list(results.values())


def test_replace_with_a_stale_epoch_is_still_refused_after_a_retry(ns):
    connect(ns).put(A, gemm(1))
    stale = ns.get()["epoch"]
    connect(ns).put(A, gemm(2), replace=True)
    with faulty_proxy(ns.server, once("/entries", "lose")) as url, pytest.raises(tunecache.PreconditionError):
        connect(ns, url).put(A, gemm(2), replace=True, if_epoch=stale)


@pytest.mark.parametrize("conditional", [True, False])
def test_retried_replace_does_not_undo_a_bump(ns, conditional):
    connect(ns).put(A, gemm(1))
    if_epoch = ns.get()["epoch"] if conditional else None
    with faulty_proxy(ns.server, between_tries("/entries", "lose", lambda: ns.post("bump"))) as url:
        assert connect(ns, url).put(A, gemm(2), replace=True, if_epoch=if_epoch).status == "replaced"
    assert connect(ns).get(A) is None


def test_replace_that_first_arrives_after_a_bump_is_refused(ns):
    connect(ns).put(A, gemm(1))
    with (
        faulty_proxy(ns.server, between_tries("/entries", 503, lambda: ns.post("bump"))) as url,
        pytest.raises(tunecache.PreconditionError, match="nothing was stored"),
    ):
        connect(ns, url).put(A, gemm(2), replace=True, if_epoch=ns.get()["epoch"])
    assert connect(ns).get(A) is None


def test_retried_replace_does_not_overwrite_a_later_one(ns):
    connect(ns).put(A, gemm(1))
    fault_for = between_tries("/entries", "lose", lambda: connect(ns).put(A, gemm(3), replace=True))
    with faulty_proxy(ns.server, fault_for) as url:
        assert connect(ns, url).put(A, gemm(2), replace=True).result == gemm(2)
    assert connect(ns).get(A) == gemm(3)


def test_large_replace_is_not_split_after_two_lost_responses(ns):
    keys = [Key("gpu", name * 20_000, 45) for name in "abc"]
    connect(ns).put_many(dict.fromkeys(keys, gemm(1)))
    with faulty_proxy(ns.server, once("/entries", "lose", "lose")) as url:
        results = dict.fromkeys(keys, gemm(2))
        written = connect(ns, url).put_many(results, replace=True, if_epoch=ns.get()["epoch"])
    assert [result.status for result in written] == ["replaced"] * 3


def test_rest_of_a_retried_replace_is_refused_after_an_invalidation(ns):
    last = Key("gpu", "last", 45)
    connect(ns).put_many(dict.fromkeys([A, B, C, last], gemm(1)))
    fault_for = between_tries("/entries", "lose", lambda: ns.post("invalidate", digests=[last.digest]))
    with (
        faulty_proxy(ns.server, fault_for) as url,
        pytest.raises(tunecache.PreconditionError, match="after 3 of 4"),
    ):
        results = dict.fromkeys([A, B, C, last], gemm(2))
        connect(ns, url).put_many(results, replace=True, if_epoch=ns.get()["epoch"])
    assert connect(ns).get_many([A, last]) == [gemm(2), None]


@pytest.mark.parametrize("arguments", [{"if_version": 0}, {"to": 0}])
def test_bump_with_a_zero_is_refused(ns, arguments):
    ns.write(entry("a"))
    with pytest.raises(tunecache.InvalidInputError):
        connect(ns).bump(**arguments)
    assert ns.get()["version"] == 22


def test_empty_epoch_and_version_zero_are_not_taken_for_absent(ns, tmp_path):
    client = connect(ns)
    client.put(A, gemm(1))
    for replace in (False, True):
        with pytest.raises(tunecache.PreconditionError):
            client.put(B, gemm(1), if_epoch="", replace=replace)
    assert client.pull(tmp_path / "a.pb", version=0).entries == 0
    assert (
        "takes no filter" in ns.cli("conflicts", "--promote", A.digest, "1", "--writer", "", status=2).stderr
    )


def test_bump_from_an_old_version_is_still_refused_after_a_retry(ns):
    ns.write(entry("a"))
    ns.post("bump")
    with faulty_proxy(ns.server, once("/bump", 503)) as url, pytest.raises(tunecache.PreconditionError):
        connect(ns, url).bump(if_version=22)


def test_retried_bump_does_not_take_another_bump_for_its_own(ns):
    ns.write(entry("a"))
    fault_for = between_tries("/bump", 503, lambda: ns.post("bump", reason="theirs"))
    with faulty_proxy(ns.server, fault_for) as url, pytest.raises(tunecache.PreconditionError):
        connect(ns, url).bump(if_version=22, reason="ours")


def test_invalidate_whose_response_was_lost_reports_its_count(ns):
    ns.write(entry("a"), entry("b"))

    # The command counts first and then invalidates. Each of the two requests loses one answer.
    with faulty_proxy(ns.server, once("/invalidate", "lose", None, "lose")) as url:
        done = ns.cli("invalidate", "--kind", "xla", "--yes", "--url", url)
    assert "Invalidated 2 entries" in done.stdout
    assert "had to be repeated" in done.stderr


def test_token_whose_response_was_lost_is_made_once_and_its_secret_shown(ns):
    with faulty_proxy(ns.server, once("/tokens", "lose", "cut")) as url:
        secret = ns.cli("token", "create", ns.name, "--expires", "1d", "--url", url).stdout.strip()
    ns.request("GET", "entries", headers=bearer({"token": secret}))
    events = ns.server.http.get("/v1/audit", params={"namespace": ns.name}).json()["events"]
    assert [event["action"] for event in events] == ["token_create"]
    with faulty_proxy(ns.server, once("/tokens", "lose")) as url:
        assert "there is a token named" in ns.cli("token", "create", ns.name, "--url", url, status=1).stderr
    ns.request("GET", "entries", headers=bearer({"token": secret}))


def test_idempotency_key_gives_a_secret_only_to_a_repeat_of_the_same_request(ns):
    def create(headers=None, **fields):
        query = {"idempotency_key": "k" * 32}
        return ns.server.http.post(
            "/v1/tokens", params=query, json={"name": ns.name, **fields}, headers=headers
        )

    assert create().json()["token"] == create().json()["token"]
    assert create(role="admin").status_code == 409
    assert create(bearer(ns.server.new_token("admin"))).status_code == 409
    ns.cli("token", "revoke", ns.name, "--yes")
    assert create().status_code == 409


def test_admin_that_revokes_its_own_token_is_told_so_after_a_lost_response(ns):
    admin = ns.server.new_token("admin")
    with faulty_proxy(ns.server, once("/revoke", "lose")) as url:
        proxied = ns.cli("token", "revoke", admin["name"], "--yes", "--json", url=url, token=admin["token"])
    assert json.loads(proxied.stdout)["state"] == "revoked"
