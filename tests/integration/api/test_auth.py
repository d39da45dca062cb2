import httpx
import pytest

from tests.support.server import Server, run


def test_uptime_check_may_use_head_without_a_token():
    with Server(admin_token="secret") as server, httpx.Client(base_url=server.url) as anonymous:
        assert [anonymous.head(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]


def test_every_data_route_needs_the_token():
    with Server(admin_token="secret") as server, httpx.Client(base_url=server.url) as anonymous:
        paths = anonymous.get("/openapi.json").json()["paths"]
        assert {path for path in paths if not path.startswith("/v1/")} == {"/healthz", "/readyz", "/metrics"}
        for path, methods in paths.items():
            for method in methods:
                ids = {"job_id": "a", "other_id": "b", "artifact_id": "c" * 24}
                url = path.format(ns="default", digest="a" * 43, name="ci", **ids)
                for header in (b"", b"Bearer secre", b"Basic secret", b"Bearer \xe9"):
                    response = anonymous.request(method, url, headers={"Authorization": header})
                    assert response.status_code == (200 if path.endswith("z") else 401), (method, path)
                assert server.http.request(method, url).status_code in (200, 404, 422)
        # Only the request with the token bumped it, and then undid the bump.
        assert [event["action"] for event in server.http.get("/v1/audit").json()["events"]] == [
            "undo",
            "bump",
        ]
        assert "TUNECACHE_TOKEN" in run("ls", url=server.url, status=1).stderr
        assert "secret" not in server.log()


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://pages.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "rebound.example"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
        {"Host": "[oops"},
    ],
    ids=str,
)
def test_web_page_cannot_bump_a_server_that_has_no_token(embedded, headers):
    ns = embedded.namespace()
    ns.write()
    ns.request("POST", "bump", 403, headers=headers)
    assert ns.request("POST", "bump", headers={"Origin": embedded.url}).json()["version"] == 23


def test_server_with_no_token_binds_to_loopback_only(tmp_path):
    message = run("serve", "--host", "0.0.0.0", cwd=tmp_path, status=1).stderr
    assert "--allow-unauthenticated" in message
    assert list(tmp_path.iterdir()) == []


def test_open_server_accepts_any_host_name_but_still_rejects_web_pages():
    with Server("--allow-unauthenticated") as server:
        ns = server.namespace("default")
        ns.request("GET", "", headers={"Host": "cache.example"})
        ns.request("POST", "bump", 403, headers={"Host": "cache.example", "Origin": "http://cache.example"})
