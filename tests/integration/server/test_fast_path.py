"""The fast paths give the same responses as the regular path."""

import json
import re
import socket
import sys
from pathlib import Path

from tests.support.processes import wait_until
from tests.support.samples import entry, fingerprint_entry, gemm
from tests.support.server import Server, bearer


def command(path):
    return sys.executable, Path(__file__).with_name("single_path.py"), path


def test_get_from_memory_responds_and_counts_as_the_regular_path_does(postgres):
    settings = {"database_url": postgres.new_database(), "admin_token": "secret"}
    with Server(**settings) as fast, Server(**settings, command=command("regular_only")) as regular:
        ns = fast.namespace("default")
        own, foreign = fast.new_token("read", "default"), fast.new_token("read", "other")
        entries = [entry('"é\n\U0001f600'), fingerprint_entry(1)]
        digests = [outcome["digest"] for outcome in ns.write(*entries, labels={"a": "ü"})["results"]] + [
            "m" * 43
        ]
        ns.post("invalidate", version="unused")
        hits = 0
        for digest in digests:
            for method, ending, headers in [
                *[("GET", "", {})] * 2,
                ("GET", "?unread=1", bearer(own)),
                ("GET", "", {"Authorization": f"bearer {own['token']}"}),
                ("GET", "", [("Authorization", "Bearer wrong"), ("Authorization", "Bearer secret")]),
                ("GET", "", bearer(foreign)),
                ("GET", "", {"Authorization": "Basic  secret"}),
                ("GET", "%0A", {}),
                ("POST", "", {}),
                ("HEAD", "", {}),
            ]:
                headers = [*dict(headers).items()] if isinstance(headers, dict) else headers
                first, second = (
                    server.http.request(
                        method,
                        f"{ns.path}/entries/{digest}{ending}",
                        headers=[*headers, ("X-Request-Id", "7")],
                    )
                    for server in (fast, regular)
                )
                for response in (first, second):
                    del response.headers["date"]
                assert (first.status_code, first.headers, first.content) == (
                    second.status_code,
                    second.headers,
                    second.content,
                )
                hits += 2 * (first.status_code == 200)
        assert hits == 16
        wait_until(
            lambda: fast.metric("requests_total", route="get_entry", status="200") == hits, "the counts"
        )
        assert ns.get("stats")["tiers"] == {"memory": 12, "database": 4, "redis": 0, "local": 0}
        assert ns.get(f"entries/{digests[0]}") == ns.get("entries")["entries"][0]


def test_direct_calls_respond_as_the_regular_path_does(postgres):
    def responses(**settings):
        with Server(
            database_url=postgres.new_database(), admin_token="secret", quotas="*=2", **settings
        ) as server:
            tokens = [
                server.new_token(role, ns, name=role + ns)
                for role, ns in (("read", "a"), ("write", "a"), ("write", "b"))
            ]
            server.namespace("default").post("invalidate", version="unused")
            bodies = [
                *(
                    {"entries": entries}
                    for entries in ([entry("a")], [entry("a", 2)], [entry("b"), entry("c")], [{}])
                ),
                *(
                    {"keys": keys}
                    for keys in ([{"digest": "a" * 43}], [{"device": "gpu", "hlo": "hlo a", "version": 45}])
                ),
                {"entries": [entry("a", 3)], "replace": True},
            ]
            seen = []
            for path in ("a/entries", "a/lookup", "-/lookup", "a/lookup/", "a/lookup?x=1"):
                for headers in (*map(bearer, tokens), {}, {"Authorization": ""}):
                    for body in bodies:
                        response = server.http.post(f"/v1/namespaces/{path}", json=body, headers=headers)
                        text = re.sub(r'"epoch":"\w+"', "", response.text)
                        seen.append((response.status_code, sorted(response.headers.keys()), text))
            stats = server.namespace("a").get("stats")
            return seen, [stats[name] for name in ("hits", "misses", "writes", "conflicts", "refused")]

    fast = responses()
    assert fast == responses(command=command("regular_only"))
    assert {status for status, _, _ in fast[0]} >= {200, 401, 403, 422, 507}


def test_fast_paths_keep_web_pages_out_of_a_server_with_no_token(embedded):
    ns = embedded.namespace()
    route = f"entries/{ns.write(entry('a'))['results'][0]['digest']}"
    ns.post("invalidate", version="unused")
    for headers, status in (
        ({}, 200),
        ({}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Origin": "null"}, 403),
    ):
        ns.request("GET", route, status, headers=headers)
        ns.request("POST", "entries", status, json={"entries": []}, headers=headers)


def test_debug_logging_keeps_the_fast_paths_on_and_logs_their_requests():
    with Server(command=command("fast_only"), log_level="debug") as server:
        ns = server.namespace("default")
        route = f"entries/{ns.write(entry('a'))['results'][0]['digest']}"
        assert ns.results(entry("a")) == [gemm(1)]
        ns.request("GET", route, 418)  # The entry is not in memory yet, so this takes the regular path.
        ns.request("GET", route, params={"regular": 1})
        ns.request("GET", route, headers={"X-Request-Id": "from-memory"})
        server.stop()
        lines = [json.loads(line) for line in server.log().splitlines()]
    assert {"write_entries", "lookup"} <= {line.get("route") for line in lines}
    (logged,) = [line for line in lines if line.get("request_id") == "from-memory"]
    expected = {
        "level": "debug",
        "route": "get_entry",
        "namespace": "default",
        "status": 200,
        "caller": "anonymous",
    }
    assert logged.items() >= expected.items()


def test_request_that_leaves_a_fast_path_counts_once_against_the_rate_limit():
    # At this rate, the burst allowance is two requests.
    with Server(admin_token="secret", token_requests_per_second=0.4) as server:
        ns = server.namespace("default")
        headers = bearer(server.new_token("read", "other"))
        ns.post("invalidate", version="unused")  # This returns once the replica has the token in memory.
        for _ in range(2):
            ns.request("POST", "lookup", 403, json={"keys": []}, headers=headers)
        wait_until(
            lambda: ns.request("POST", "lookup", None, json={"keys": []}, headers=headers).status_code == 429,
            "the rate limit",
        )


def test_pipelined_and_unusual_requests_get_the_same_responses_in_order(postgres):
    settings = {"database_url": postgres.new_database(), "path_prefix": "/cache"}
    with Server(**settings) as fast, Server(**settings, command=command("regular_only")) as regular:
        ns = fast.namespace("default")
        paths = [f"{ns.path}/entries/{result['digest']}" for result in ns.write(*map(entry, "ab"))["results"]]
        ns.post("invalidate", version="unused")
        for path in paths:
            fast.http.get(path)
        host = "HTTP/1.1\r\nHost: localhost\r\nX-Request-Id: 7\r\n"
        requests = [
            f"GET {paths[0]} {host}\r\n",
            f"GET /cache{paths[1]} {host}\r\n",
            f'POST {ns.path}/lookup {host}Content-Length: 11\r\n\r\n{{"keys":[]}}',
            f"GET {paths[0]} {host}\r\n",
            f"GET {paths[1]} {host}Content-Length: 3\r\n\r\nabc",
            f"GET /cache/cache{paths[0]} {host}\r\n",
            f"GET {paths[0]} {host}Connection: close\r\n\r\n",
        ]

        def exchange(server):
            with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
                connection.sendall("".join(requests).encode())
                return re.sub(rb"date: .*", b"", connection.makefile("rb").read())

        assert exchange(fast) == exchange(regular)
        assert re.findall(rb"HTTP/1.1 (\d+)", exchange(fast)) == [*[b"200"] * 5, b"404", b"200"]
