import gzip
import json
import socket

import pytest

from tests.support.samples import TRITON, entry, fingerprint_entry, gemm, text_file
from tests.support.server import Server


@pytest.fixture(scope="module")
def strict():
    with Server(max_body_bytes=100_000, max_keys=10, max_item_bytes=500) as running:
        yield running


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"entries": [entry("a"), entry("\0")]}, "entries[1]: hlo holds a NUL"),
        ({"entries": [entry("a", device="\0")]}, "entries[0]: device holds a NUL"),
        ({"entries": [entry("\ud800")]}, "Invalid JSON"),
        ({"entries": [entry("a", device="it's")]}, "entries[0]: device contains a single quote"),
        ({"entries": [entry("a", device="x" * 3000)]}, "device is longer than 1,024 bytes"),
        ({"entries": [entry("a", device=None)]}, "the key has no device"),
        ({"entries": [entry("a", version=0)]}, "from 1 to 2147483647"),
        ({"entries": [entry("a", version=2**31)]}, "from 1 to 2147483647"),
        ({"entries": [entry("a", version=True)]}, "entries[0].version: must be a whole number"),
        ({"entries": [entry("a", kind="cuda")]}, "kind is 'cuda'"),
        ({"entries": [entry("a", hol="x")]}, "entries[0].hol: there is no such field"),
        ({"entries": [entry("a", digest="a" * 43)]}, "either a digest or a key"),
        ({"entries": [{"digest": "../x", "result": gemm(1)}]}, "not a digest"),
        ({"entries": [entry("a", result=None)]}, "either result or result_base64"),
        ({"entries": [entry("a", result=None, result_base64="é")]}, "not base64"),
        ({"entries": [entry("a", result="gemm {")]}, "never closed"),
        ({"entries": [fingerprint_entry(1, device="../..")]}, "16 lower-case hex digits"),
        ({"entries": [fingerprint_entry(1, version=None)]}, "needs a version"),
        ({"entries": [entry("a")], "labels": {"a": "\0"}}, "label a holds a NUL"),
        ({"entries": [entry("a")], "labels": {'a"b': "x"}}, "must be 1 to 63 letters"),
        ({"entries": [entry("a")], "toolchain": "\0"}, "toolchain holds a NUL"),
        ({"entries": [entry("a")], "replace": "no"}, "replace: Input should be a valid boolean"),
        ({}, "entries: Field required"),
        ([], "body: Input should be an object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_write_is_a_problem_document_and_stores_nothing(ns, body, message):
    response = ns.request("POST", "entries", 422, content=json.dumps(body))
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == 422
    assert message in response.json()["detail"]
    ns.get("", 404)


@pytest.mark.parametrize(
    "value", ["\0", "\ud800", "a=\0", "' OR 1=1 --", "%", "9" * 30, "0001-01-01T00:00+05:00", ""], ids=ascii
)
def test_odd_text_anywhere_is_never_a_500_and_matches_nothing(ns, value):
    ns.write(entry("a"))
    quoted = "".join(f"%{byte:02x}" for byte in value.encode(errors="surrogatepass"))
    filters = ("device", "version", "kind", "writer", "label", "since", "until")
    paths = [f"entries?{name}={quoted}" for name in (*filters, "digest", "cursor", "limit")]
    paths += [f"export?{name}={quoted}" for name in (*filters, "toolchain", "invalidated_since")]
    for path in paths:
        assert ns.request("GET", path, None).status_code in (200, 422), path
    # nginx itself answers 400 to a NUL in a path.
    assert ns.request("GET", f"entries/{quoted}x", None).status_code in (400, 422)
    assert ns.server.http.get(f"/v1/namespaces/{quoted}x").status_code in (400, 404, 422)
    bodies = [{name: value} for name in ("device", "version", "kind", "writer", "until")]
    for body in [*bodies, {"labels": {"a": value}}, {"digests": [value]}, {"writer": "x", "reason": value}]:
        assert ns.request("POST", "invalidate", None, content=json.dumps(body)).status_code in (200, 422), (
            body
        )
    assert ns.results(entry("a")) == [gemm(1)]


def test_bad_import_names_the_line_and_entry_and_stores_nothing(ns):
    problem = ns.upload(text_file(gemm(1), TRITON.replace("64", "48")), status=422)
    assert problem["detail"] == "body:14: entry 2: block_m is 48, but Triton tiles must be powers of two."
    assert "cut short" in ns.upload(gzip.compress(text_file(gemm(1)))[:-4], status=422)["detail"]
    assert "--data-binary" in ns.request("POST", "import", 422, files={"file": text_file(gemm(1))}).text
    ns.get("", 404)


@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda text: text.encode("utf-8-sig"),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_json_is_accepted_with_a_byte_order_mark_or_gzipped_under_any_content_type(ns, encode):
    body = encode(json.dumps({"entries": [entry("\u2200")]}, ensure_ascii=False))
    ns.request(
        "POST", "entries", content=(bytes([byte]) for byte in body), headers={"Content-Type": "text/html"}
    )
    assert ns.results(entry("\u2200")) == [gemm(1)]


def test_limits_are_settings_and_exact(strict):
    ns = strict.namespace()
    assert strict.http.get("/v1/limits").json()["max_keys"] == 10
    ns.write(*map(entry, range(10)), labels={"a": "b"})
    ns.write(entry("", hlo="x" * 497))
    ns.write(*map(entry, range(11)), status=413)
    ns.post("lookup", 413, keys=[{"digest": "a" * 43}] * 11)
    ns.upload(text_file(*[gemm(1)] * 11), status=413)
    assert "the key is 501 bytes" in ns.write(entry("", hlo="x" * 498), status=413)["detail"]
    assert (
        "the result is"
        in ns.write(entry("a", result=f'other {{ name: "{"x" * 500}" }}'), status=413)["detail"]
    )
    ns.write(entry("a", result="a {" * 101), status=413)


@pytest.mark.parametrize(
    ("route", "header", "sent"),
    [
        ("import", b"Content-Length: 100001", b""),
        ("import", b"Transfer-Encoding: chunked", b"fffff\r\n" + b" " * 100_001),
        ("import", b"Content-Length: 90000", gzip.compress(b" " * 10_000_000)),
        ("lookup", b"Content-Length: 90000", b'{"keys": ' + b"[" * 101),
        ("lookup", b"Content-Length: 90000", b'{"keys": [' + b"{}," * 20),
        ("lookup", b"Content-Length: 90000", b'{"keys": [' + b"0," * 1000),
    ],
    ids=["declared size", "size", "gzip", "nesting", "keys", "values"],
)
def test_limit_is_enforced_before_the_body_has_ended(strict, route, header, sent):
    with socket.create_connection(("127.0.0.1", strict.port), timeout=20) as connection:
        start = f"POST /v1/namespaces/default/{route} HTTP/1.1\r\nHost: localhost\r\n".encode()
        connection.sendall(start + header + b"\r\n\r\n" + sent)
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_upload_that_is_cut_off_stores_nothing(ns):
    file, token = text_file(gemm(1)), f"Authorization: Bearer {ns.server.token}"
    with socket.create_connection(("127.0.0.1", ns.server.port), timeout=20) as connection:
        head = f"POST {ns.path}/import HTTP/1.1\r\nHost: localhost\r\n{token}\r\nContent-Length: 9999\r\n\r\n"
        connection.sendall(head.encode() + file)
        connection.shutdown(socket.SHUT_WR)
        connection.recv(1)
    ns.get("", 404)
