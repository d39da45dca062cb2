"""What a noisy neighbour does to a server. The fault run, the tests and the benchmark share these."""

import gzip
import itertools
import json
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps

from tests.support.jobs import counts_of, kernel
from tests.support.samples import entry, gemm

MIB = 1 << 20
NAMESPACE = "/v1/namespaces/noisy"


class Neighbour:
    """One tenant, with a write token and a read token. `scale` shrinks the data, but not the concurrency."""

    def __init__(self, server, scale=1.0):
        self.server, self.scale = server, scale
        self.writer, self.reader = (server.new_token(role)["token"] for role in ("write", "read"))
        self.stopping = threading.Event()
        self.statuses = []  # There is one item for each request, which is None if no response was read.
        self.numbers = itertools.count()

    def scaled(self, count):
        return max(1, round(count * self.scale))

    def open(self, method, path, body=b"", *, token=None, missing_bytes=0):
        """Send a request, and return its socket without reading from it."""
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        authorization = f"Authorization: Bearer {token}\r\n" if token else ""
        head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{authorization}"
        connection = socket.socket()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
        connection.settimeout(120)
        connection.connect(("127.0.0.1", self.server.port))
        self.statuses.append(None)
        with suppress(ConnectionError):  # The server may refuse a request before its end.
            connection.sendall(f"{head}Content-Length: {len(body) + missing_bytes}\r\n\r\n".encode() + body)
        return connection

    def call(self, method, path, body=b"", *, token=None):
        """Send a request and read the response, but hang up once the noise is to stop."""
        with self.open(method, path, body, token=token or self.writer) as connection:
            connection.settimeout(0.1)
            status = None
            while not self.stopping.is_set():
                try:
                    data = connection.recv(MIB)
                except TimeoutError:
                    continue
                except ConnectionError:
                    break
                if not data:
                    break
                status = status or int(data[9:12])
        self.statuses[self.statuses.index(None)] = status or 0
        return status

    def store(self, path, entries, per_request):
        for start in range(0, len(entries), per_request):
            body = {"entries": entries[start : start + per_request]}
            assert self.call("POST", f"{path}/entries", body) == 200

    def repeat(self, request, *, callers=1):
        """Have each caller repeat `request` until the noise stops. None of them heeds Retry-After."""

        def keep_calling(_):
            while not self.stopping.wait(0.05):
                request()

        with ThreadPoolExecutor(callers) as pool:
            list(pool.map(keep_calling, range(callers)))

    def hold(self, connections, action=None, seconds=1):
        """Keep the connections open until the noise stops, and apply `action` to each at intervals."""
        with ExitStack() as stack:
            held = list(map(stack.enter_context, connections))
            while not self.stopping.wait(seconds):
                for connection in held if action else ():
                    with suppress(OSError):
                        action(connection)


def _noise(steps):
    """Turn a generator, which prepares, yields and then makes noise, into a function that prepares."""

    @wraps(steps)
    def prepare(neighbour):
        running = steps(neighbour)
        next(running)
        return lambda: next(running, None)

    return prepare


def long_fusion(size, length):
    """Return a valid key of about `length` characters, which is similar to those of other sizes."""
    shape = f"f32[{size},128]{{1,0}}"
    steps = max(2, length // 65)
    lines = [f"  tmp_0 = {shape} parameter(0)"]
    for number in range(1, steps):
        root = "ROOT " if number == steps - 1 else ""
        operation = ("negate", "exponential", "sine")[number % 3]
        lines.append(f"  {root}tmp_{number} = {shape} {operation}({shape} tmp_{number - 1})")
    return "{\n" + "\n".join(lines) + "\n}"


def _key(hlo):
    return {"device": "gpu", "hlo": hlo, "version": 45}


def _incompressible(number, length):
    return f"hlo {number} {random.Random(number).randbytes(length // 2).hex()}"


def _store_large_keys(neighbour):
    path = f"{NAMESPACE}-large"
    if neighbour.call("GET", path) == 404:
        keys = [_key(_incompressible(number, 500_000)) for number in range(neighbour.scaled(500))]
        neighbour.store(path, [{**key, "result": gemm(1)} for key in keys], 10)
    return path


@_noise
def unfinished_sign_ins(neighbour):
    """530 unfinished sign-in forms, with no token"""
    yield
    forms = (neighbour.open("POST", "/sign-in", b"token=", missing_bytes=9000) for _ in range(530))
    neighbour.hold(forms, lambda connection: connection.send(b"a"))


@_noise
def wrong_tokens(neighbour):
    """16 callers that send wrong tokens"""
    yield
    neighbour.repeat(lambda: neighbour.call("GET", NAMESPACE, token=f"tc_{'a' * 43}"), callers=16)


@_noise
def explanations(neighbour):
    """8 explanations of 50 long keys"""
    path = f"{NAMESPACE}-similar"
    stored = [entry("", hlo=long_fusion(size, 16_000)) for size in range(2, 2 + neighbour.scaled(200), 2)]
    neighbour.store(path, stored, 20)
    body = json.dumps({"keys": [_key(long_fusion(size, 16_000)) for size in range(1, 101, 2)]}).encode()
    yield
    neighbour.repeat(lambda: neighbour.call("POST", f"{path}/explain", body), callers=8)


@_noise
def slow_exports(neighbour):
    """4 exports that are read at 50 KB/s"""
    path = _store_large_keys(neighbour)
    yield
    exports = (neighbour.open("GET", f"{path}/export?format=jsonl", token=neighbour.writer) for _ in range(4))

    def read_a_little(connection):
        connection.setblocking(False)
        connection.recv(5000)

    neighbour.hold(exports, read_a_little, seconds=0.1)


def doubling_module(levels=20, fusions=3):
    """Return a short module in which each computation calls the one before it twice."""
    parts = ["HloModule m", "c0 { p = f32[8] parameter(0) ROOT r = f32[8] negate(p) }"]
    for level in range(1, levels + 1):
        call = f"kind=kLoop, calls=c{level - 1}"
        parts.append(
            f"c{level} {{ p = f32[8] parameter(0) a = f32[8] fusion(p), {call} "
            f"ROOT b = f32[8] fusion(a), {call} }}"
        )
    calls = [f"f{n + 1} = f32[8] fusion(f{n}), kind=kLoop, calls=c{levels}" for n in range(fusions)]
    return "\n".join([*parts, "ENTRY e { f0 = f32[8] parameter(0)", *calls, "}"])


@_noise
def doubling_modules(neighbour):
    """6 calls of `/v1/keys` whose computations double at each level"""
    yield
    # The smaller module stays just below the limit on a key's text, so all of that text is hashed.
    bodies = itertools.cycle([{"module": doubling_module(levels)} for levels in (20, 11)])
    neighbour.repeat(lambda: neighbour.call("POST", "/v1/keys", next(bodies)), callers=6)


@_noise
def unfinished_gzip_bodies(neighbour):
    """3 unfinished gzip bodies of 130 KB"""
    body = gzip.compress(b" " * MIB) * 127
    yield
    path = f"{NAMESPACE}/import"
    neighbour.hold(
        neighbour.open("POST", path, body, token=neighbour.writer, missing_bytes=9) for _ in range(3)
    )


@_noise
def unread_lookups(neighbour):
    """12 unread lookups that name a 1 MB result 256 times"""
    key = {"kind": "x-large", "device": "gpu", "hlo": "large", "version": "1"}
    neighbour.store(NAMESPACE, [{**key, "result": json.dumps({"config": "a" * 1_000_000})}], 1)
    yield
    body = {"keys": [key] * 256}
    neighbour.hold(
        neighbour.open("POST", f"{NAMESPACE}/lookup", body, token=neighbour.reader) for _ in range(12)
    )


@_noise
def large_exports(neighbour):
    """exports and listings of 500 keys of 500 KB"""
    path = _store_large_keys(neighbour)
    routes = itertools.cycle(["export?format=jsonl", "entries?limit=1000"])
    yield
    neighbour.repeat(lambda: neighbour.call("GET", f"{path}/{next(routes)}"))


@_noise
def unknown_fields(neighbour):
    """bodies of 6 MB of unknown fields"""
    body = json.dumps({f"f{number}": 1 for number in range(480_000)}).encode()
    yield
    neighbour.repeat(lambda: neighbour.call("POST", f"{NAMESPACE}/entries", body))


@_noise
def job_reports(neighbour):
    """job reports of 1,000 misses, 50 at first"""
    neighbour.store(NAMESPACE, [entry("a")], 1)

    def report():
        number = next(neighbour.numbers)
        missed = [kernel(entry(f"{number} {index}"), "tuned") for index in range(neighbour.scaled(1000))]
        body = {"rank_id": f"rank-{number}", "number": 1, "counts": counts_of(missed), "kernels": missed}
        neighbour.call("POST", f"{NAMESPACE}/jobs", body, token=neighbour.reader)

    yield
    for _ in range(50):
        report()
    while not neighbour.stopping.wait(1):
        report()


@_noise
def long_keys_to_index(neighbour):
    """1,000 keys of 64 KB to index"""
    path = f"{NAMESPACE}-long"
    neighbour.store(
        path, [entry("", hlo=long_fusion(n + 1, 55_000)) for n in range(neighbour.scaled(1000))], 20
    )
    yield
    # An explanation makes the server index at once, and not at its next round.
    neighbour.repeat(lambda: neighbour.call("POST", f"{path}/explain", {"keys": [_key("hlo")]}))


@_noise
def many_namespaces(neighbour):
    """scrapes of `/metrics` with 2,000 namespaces"""
    for number in range(neighbour.scaled(2000)):
        neighbour.store(f"{NAMESPACE}-{number}", [entry("a")], 1)
    yield
    neighbour.repeat(lambda: neighbour.call("GET", "/metrics"))


@_noise
def long_misses(neighbour):
    """lookups of 400 new keys of 64 KB with new labels, by a read token"""
    text = _incompressible(0, 64_000)

    def look_up():
        number = next(neighbour.numbers)
        keys = [_key(f"{number} {index} {text}") for index in range(neighbour.scaled(400))]
        body = {"keys": keys, "labels": {f"label{number}-{index}": "x" for index in range(8)}}
        neighbour.call("POST", f"{NAMESPACE}/lookup", body, token=neighbour.reader)

    yield
    look_up()
    while not neighbour.stopping.wait(1):
        look_up()


NOISES = (
    unfinished_sign_ins,
    wrong_tokens,
    explanations,
    slow_exports,
    doubling_modules,
    unfinished_gzip_bodies,
    unread_lookups,
    large_exports,
    unknown_fields,
    job_reports,
    long_keys_to_index,
    many_namespaces,
    long_misses,
)


@contextmanager
def making(neighbour, noises):
    """Prepare the noises, and then make them all at once until the block exits."""
    neighbour.stopping.clear()
    prepared = [noise(neighbour) for noise in noises]
    neighbour.statuses.clear()
    with ThreadPoolExecutor(len(prepared)) as pool:
        running = [pool.submit(make) for make in prepared]
        try:
            yield
        finally:
            neighbour.stopping.set()
    for future in running:
        future.result()
