import gzip
import resource
import select
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.processes import wait_until
from tests.support.samples import entry, gemm, text_file
from tests.support.server import Server

MIB = 1 << 20


def begin_upload(server, sent, length, route="import"):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    head = (
        f"POST /v1/namespaces/default/{route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
    )
    connection.sendall(head.encode() + sent)
    return connection


def peak_mib(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def test_request_past_the_limit_is_refused_without_waiting_for_the_others():
    with Server(max_requests=4) as server:
        ns = server.namespace("default")
        with ExitStack() as held:
            uploads = [held.enter_context(begin_upload(server, b"", 100, "entries")) for _ in range(5)]
            (refused,) = select.select(uploads, [], [], 60)[0]
            assert refused.recv(12) == b"HTTP/1.1 503"
            rejection = ns.request("POST", "entries", 503, json={"entries": [entry("a")]})
            assert (rejection.headers["Retry-After"], "overloaded" in rejection.text) == ("1", True)
            assert server.http.get("/healthz").status_code == 200
        wait_until(lambda: ns.request("GET", "", None).status_code == 200, "capacity to be released")
        assert ns.results(entry("a")) == [None]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_uploads_over_the_memory_budget_are_refused_while_lookups_continue():
    with Server(max_body_bytes=8 * MIB) as server, ExitStack() as held:
        ns, before = server.namespace("default"), peak_mib(server)
        ns.write(entry("a"))
        uploads = [held.enter_context(begin_upload(server, b" " * (7 * MIB), 8 * MIB)) for _ in range(40)]
        assert uploads[-1].recv(12) == b"HTTP/1.1 503"
        assert ns.results(entry("a")) == [gemm(1)]
        assert peak_mib(server) - before < 60  # The uploads sent 280 MiB.
        held.close()
        file = text_file(gemm(2)) + b" " * (7 * MIB)
        wait_until(
            lambda: ns.request("POST", "import", None, content=file).status_code == 200,
            "capacity to be released",
        )


@pytest.mark.skipif(sys.platform != "linux", reason="caps another process's memory")
@pytest.mark.cluster
def test_bodies_that_would_expand_are_refused_under_a_memory_cap():
    mebibyte, deep = gzip.compress(b" " * MIB), 5_000_000
    nested = b""
    for _ in range(300):
        nested = b"\x22" + bytes([len(nested) & 127 | 128, len(nested) >> 7]) + nested
    bodies = [
        ("import", mebibyte * 10_000),
        ("lookup", mebibyte * 10_000),
        ("import", gzip.compress(mebibyte * 10_000)),
        ("import", gzip.compress(b"results { result { " + b"a { " * deep)),
        ("import", gzip.compress(b"version: 3\n" + b"results {}" * deep)),
        ("import", gzip.compress(b"version: 3\nresults { result { a: [" + b"1," * 10 * deep + b"1] } }")),
        ("import", gzip.compress(b"\x08\x03" + b"\x22\x00" * 10 * deep)),
        ("import", b"\x08\x03" + nested),
        ("entries", gzip.compress(b"[" * 20 * deep)),
        ("entries", gzip.compress(b'{"entries": [' + b"{}," * 5 * deep)),
        ("jobs", gzip.compress(b'{"rank_id": "' + b"a" * 20 * deep + b'"}')),
    ]
    with Server() as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (1024 * MIB, 1024 * MIB))
        ns = server.namespace("default")
        for index, (route, body) in enumerate(bodies):
            assert ns.request("POST", route, None, content=body).status_code in (413, 422), index
        with ThreadPoolExecutor(16) as pool:
            responses = pool.map(
                lambda _: ns.request("POST", "import", None, content=bodies[0][1]), range(16)
            )
        assert {response.status_code for response in responses} <= {413, 503}
        assert ns.statuses(entry("a")) == ["stored"]
