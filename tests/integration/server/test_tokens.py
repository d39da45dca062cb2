import json
import re
import subprocess
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from tests.support.machine import Machine, pretend_xla
from tests.support.processes import wait_until
from tests.support.proxy import faulty_proxy
from tests.support.samples import entry, gemm
from tests.support.server import Server, bearer
from tunecache import Client, Key
from tunecache.dashboard import routes as dashboard

OPEN = {"/healthz", "/readyz", "/docs", "/static/{path:path}", "/sign-in", "/sign-out"}
NEEDS = {
    "write": {"POST /entries", "POST /import", "POST /release", "POST /links"},
    "publish": {"POST /artifacts", "POST /artifacts/check"},
    "admin": {
        *("POST /bump", "POST /invalidate", "POST /promote", "POST /undo", "GET /v1/audit"),
        *("GET /v1/tokens", "POST /v1/tokens", "POST /v1/tokens/{name}/revoke"),
        *("GET /audit", "POST /entries/{digest}/promote", "POST /entries/{digest}/dismiss", "POST /dismiss"),
        *("GET /audit/{audit_id}/undo", "POST /audit/{audit_id}/undo"),
    },
}
ROLES = ["read", "write", "publish", "admin"]


def test_every_route_and_page_admits_exactly_the_right_callers(authenticated):
    server = authenticated[0]
    ns = server.namespace()
    digest = ns.write(entry("a"))["results"][0]["digest"]
    holders = {role: server.new_token(role, ns.name) for role in ROLES}
    foreign, revoked = server.new_token("admin", "elsewhere"), server.new_token("admin")
    server.http.post(f"/v1/tokens/{revoked['name']}/revoke").raise_for_status()
    paths = server.http.get("/openapi.json").json()["paths"]
    api = [(method.upper(), path) for path, methods in paths.items() for method in methods]
    pages = [
        (method, route.path)
        for router in dashboard.ROUTERS
        for route in router.routes
        for method in route.methods
    ]
    assert len(api) > 25 and len(pages) > 12

    with httpx.Client(base_url=server.url) as client:
        for method, path in api + pages:
            url = path.replace(":path", "").format(
                job_id="a" * 20,
                other_id="b" * 20,
                artifact_id="c" * 24,
                ns=ns.name,
                digest=digest,
                name="nobody",
                audit_id=99999,
                path="icon.svg",
            )
            is_page = (method, path) in pages

            def status(headers, method=method, url=url, query={"namespace": ns.name} if is_page else {}):
                return client.request(method, url, params=query, headers=headers).status_code

            if path in OPEN:
                assert status({}) == {"POST /sign-in": 401, "POST /sign-out": 303}.get(
                    f"{method} {path}", 200
                )
                continue
            assert status({}) == (303 if is_page else 401), path
            for wrong in (
                bearer(revoked),
                {"Authorization": "Bearer secre"},
                {"Authorization": b"Bearer \xe9"},
            ):
                assert status(wrong) == 401, path
            if is_page or "{ns}" in path:
                assert status(bearer(foreign)) == 403, path
            name = f"{method} {path.removeprefix('/v1/namespaces/{ns}')}"
            needed = next((role for role in NEEDS if name in NEEDS[role]), "read")
            for role, token in holders.items():
                allowed = ROLES.index(role) >= ROLES.index(needed)
                accepted = (303,) if name == "POST /entries/{digest}/dismiss" else (200, 404, 422)
                assert status(bearer(token)) in (accepted if allowed else (403,)), (name, role)
    events = server.http.get("/v1/audit", params={"namespace": ns.name}).json()["events"]
    changes = [(event["action"], event["actor"]) for event in events if "token" not in event["action"]]
    assert changes == [(action, holders["admin"]["name"]) for action in ("undo", "bump")]


def test_token_of_one_namespace_sees_and_changes_nothing_of_another(authenticated):
    server = authenticated[0]
    own_namespace, other_namespace = server.namespace(), server.namespace()
    for ns in (own_namespace, other_namespace):
        ns.write(entry("a"))
        ns.post("bump")
    other = server.new_token("read", other_namespace.name)
    with httpx.Client(
        base_url=server.url, headers=bearer(server.new_token("admin", own_namespace.name))
    ) as admin:
        for path in ("/v1/namespaces", "/v1/tokens", "/v1/audit", "/metrics", "/", "/audit"):
            text = admin.get(path).raise_for_status().text
            assert own_namespace.name in text and other_namespace.name not in text, path
        assert admin.get("/v1/audit", params={"namespace": other_namespace.name}).status_code == 403
        assert admin.post(f"/v1/tokens/{other['name']}/revoke").status_code == 404
        for namespace, status in ((other_namespace.name, 403), ("*", 403), (own_namespace.name, 200)):
            assert (
                admin.post(
                    "/v1/tokens", json={"name": own_namespace.name, "namespace": namespace}
                ).status_code
                == status
            )


def test_only_an_admin_replaces(authenticated):
    ns = authenticated[0].namespace()
    ns.write(entry("a"))
    writer = bearer(ns.server.new_token("write"))
    ns.request("POST", "entries", 403, json={"entries": [entry("a", 2)], "replace": True}, headers=writer)
    ns.request("POST", "import", 403, params={"replace": True}, content=ns.export()[0], headers=writer)
    assert ns.results(entry("a")) == [gemm(1)]


def test_new_token_works_and_a_revoked_one_fails_on_every_replica_at_once(authenticated):
    ns = authenticated[0].namespace()
    route = f"entries/{ns.write(entry('a'))['results'][0]['digest']}"
    for round in range(6):
        creator, other = authenticated[round % 2], authenticated[1 - round % 2]
        token = creator.new_token("read", ns.name)
        ns.on(other).request("GET", route, headers=bearer(token))
        ns.post("invalidate", version="unused")  # This returns once both replicas hold the token in memory.
        with httpx.Client(base_url=other.url) as browser:
            browser.post("/sign-in", data={"token": token["token"]})
            assert browser.get("/").status_code == 200
            creator.http.post(f"/v1/tokens/{token['name']}/revoke").raise_for_status()
            for server in (other, creator):
                ns.on(server).request("GET", route, 401, headers=bearer(token))
            assert browser.get("/").status_code == 303


def test_replica_that_was_paused_during_a_revocation_rejects_the_token(postgres):
    settings = {"database_url": postgres.new_database(), "admin_token": "secret", "lease_seconds": 2}
    with Server(**settings) as first, Server(**settings) as sleeper:
        ns, token = sleeper.namespace("default"), first.new_token("read")
        route = f"entries/{ns.write(entry('a'))['results'][0]['digest']}"
        ns.post("invalidate", version="unused")
        ns.request("GET", route, headers=bearer(token))
        with sleeper.paused():
            first.http.post(f"/v1/tokens/{token['name']}/revoke").raise_for_status()
        ns.request("GET", route, 401, headers=bearer(token))


def test_token_expires_and_cannot_make_one_that_outlasts_it(authenticated):
    server = authenticated[0]
    hour = server.new_token("admin", expires_at=(datetime.now(UTC) + timedelta(hours=1)).isoformat())
    assert "outlast" in server.http.post("/v1/tokens", json={"name": "heir"}, headers=bearer(hour)).text
    brief = server.new_token("read", expires_at=(datetime.now(UTC) + timedelta(seconds=2)).isoformat())
    wait_until(lambda: "expired" in server.http.get("/v1/limits", headers=bearer(brief)).text, "it to expire")
    states = {token["name"]: token["state"] for token in server.http.get("/v1/tokens").json()["tokens"]}
    assert (states[hour["name"]], states[brief["name"]]) == ("active", "expired")


def test_tokens_from_the_command_line_are_shown_once_and_audited(new_storage, postgres):
    with Server(**new_storage() | {"admin_token": "our-admin-secret", "log_level": "debug"}) as server:
        ns = server.namespace("ci")
        secret = ns.cli(
            "token", "create", "farm", "--role", "write", "--expires", "90d", "--reason", "new"
        ).stdout.strip()
        assert "Revoke it" in ns.cli("token", "create", "farm", status=1).stderr
        assert "reserved" in ns.cli("token", "create", "admin", status=1).stderr
        with Client(server.url, namespace="ci", token=secret) as client:
            client.put(Key("gpu", "hlo a", 45), gemm(1), labels={"host": "faulty"})
        ns.write(entry("b"))
        assert re.search(r"farm +write +ci +active", ns.cli("token", "list").stdout)
        ns.cli("token", "revoke", "farm", status=1)
        ns.cli("token", "revoke", secret, "--yes", status=1)
        for _ in range(2):
            ns.cli("token", "revoke", "farm", "--reason", "leaked", "--yes")
        assert "token farm was revoked" in ns.cli("ls", token=secret, status=1).stderr
        assert "token farm was revoked" in server.log()
        ns.cli("token", "create", "wide", "--namespace", "ci", "--all-namespaces", status=2)
        ns.cli("invalidate", "--writer", "farm", "--reason", "faulty host", "--yes")
        assert ns.results(entry("a"), entry("b")) == [None, gemm(1)]
        ns.write(entry("b", 2), replace=True, reason="faster")
        ns.cli("bump", "--reason", "driver", "--yes")
        assert ns.cli("token", "create", "farm").stdout.strip() != secret

        first = server.http.get("/v1/audit", params={"limit": 2}).json()
        events = (
            first["events"]
            + server.http.get("/v1/audit", params={"cursor": first["next_cursor"]}).json()["events"]
        )
        assert [(event["action"], event["actor"], event["reason"]) for event in events[::-1]] == [
            ("token_create", "admin", "new"),
            ("token_revoke", "admin", "leaked"),
            ("invalidate", "admin", "faulty host"),
            ("replace", "admin", "faster"),
            ("bump", "admin", "driver"),
            ("token_create", "admin", None),
        ]
        assert events[3]["details"] == {"version": 22, "entries": 1, "filters": {"writer": "farm"}}
        assert ns.cli_json("audit")["events"] == events
        assert re.search(r"ci +admin +bump +driver +version 23", ns.cli("audit").stdout)
        kept = b"".join(path.read_bytes() for path in server.folder.iterdir() if path.is_file())
        if url := server.settings.get("database_url"):
            kept += subprocess.run([postgres.bin / "pg_dump", url], check=True, capture_output=True).stdout
        assert b"leaked" in kept
        assert secret[3:].encode() not in kept and b"our-admin-secret" not in kept


def test_server_without_authentication_creates_no_tokens(embedded):
    assert "TUNECACHE_ADMIN_TOKEN" in embedded.namespace().cli("token", "create", "ci", status=1).stderr


def test_read_token_makes_run_skip_the_upload_quietly_and_still_report(authenticated, tmp_path):
    ns, requested_paths = authenticated[0].namespace(), []
    token = ns.server.new_token("read", ns.name)["token"]
    with faulty_proxy(ns.server, requested_paths.append) as url:
        ran = Machine(ns, tmp_path).run(
            "--url", url, "--snapshot", "job", *pretend_xla(), env={"TUNECACHE_TOKEN": token}
        )
    assert ran.lines == ["tunecache: 0 reused, 58 tuned"]
    assert not [path for path in requested_paths if path.endswith("/entries")]
    wait_until(lambda: len(ns.get("misses")["misses"]) == 58, "the report to be counted")


def test_read_token_claims_nothing_and_tunes_for_itself(authenticated, caplog):
    ns = authenticated[0].namespace()

    def tune():
        (result,) = ns.post("lookup", keys=[{"device": "gpu", "hlo": "a"}], claim_seconds=5)["results"]
        assert result["status"] == "claimed"
        return gemm(4)

    with Client(ns.server.url, namespace=ns.name, token=ns.server.new_token("read")["token"]) as client:
        assert client.get_or_tune(Key("gpu", "a"), tune) == gemm(4)
    assert not caplog.records


def test_rate_limit_applies_to_one_token_and_no_other():
    with Server(admin_token="secret", token_requests_per_second=0.02) as server:
        ns, greedy, other = server.namespace("default"), server.new_token("read"), server.new_token("read")
        route = f"entries/{ns.write(entry('a'))['results'][0]['digest']}"
        ns.post("invalidate", version="unused")
        for _ in range(3):
            ns.get(route)
        ns.request("GET", route, headers=bearer(greedy))
        for refused in (route, "stats"):
            assert (
                1 < int(ns.request("GET", refused, 429, headers=bearer(greedy)).headers["Retry-After"]) <= 50
            )
        ns.request("GET", route, headers=bearer(other))


@pytest.mark.parametrize(
    "back", ["//other.example", "https://other.example", "/\\other.example", "/\r\nx: y"]
)
def test_sign_in_never_redirects_to_another_site(authenticated, back):
    response = httpx.post(f"{authenticated[0].url}/sign-in", data={"token": "secret", "next": back})
    assert response.headers["location"] == "/"
    assert "secret" not in response.headers["set-cookie"]


def test_session_works_only_for_dashboard_pages_and_ends_at_sign_out(authenticated):
    with httpx.Client(base_url=authenticated[0].url) as browser:
        browser.post("/sign-in", data={"token": "secret"})
        cookies = dict(browser.cookies)
        assert browser.post("/v1/namespaces/default/bump", content=json.dumps({})).status_code == 401
        for foreign in (
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "same-site"},
        ):
            assert browser.post(f"/entries/{'a' * 43}/promote", headers=foreign).status_code == 403
        assert httpx.get(authenticated[1].url, cookies=cookies).status_code == 200
        browser.post("/sign-out")
        assert httpx.get(authenticated[1].url, cookies=cookies).status_code == 303
