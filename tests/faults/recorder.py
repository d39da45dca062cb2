"""Makes calls and records them. It uses http.client, because httpx would take CPU time from the servers."""

import functools
import itertools
import json
import sys
import threading
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection, HTTPException

from tests.faults.history import ANSWERED, FIRST_VERSION, UNKNOWN, UNSENT, WRONG, Call
from tests.support.samples import gemm, text_file
from tunecache import Key

PINNED_VERSION = 45
_TIMEOUT_SECONDS = 3


class Recorder:
    """A client that records each of its calls in `history`.

    All threads share one recorder. A key is a (number, version or None) pair.
    """

    def __init__(self):
        self.history = []
        self.operations = 0
        self.versions = defaultdict(lambda: FIRST_VERSION)  # The client counts its own bumps.
        self._algorithms = itertools.count(1)
        self._idle = defaultdict(list)  # Maps each replica to its idle connections.
        self._lock = threading.Lock()

    def close(self):
        for connection in itertools.chain(*self._idle.values()):
            connection.close()

    def lookup(self, replica, namespace, keys):
        body = {"keys": list(map(key_fields, keys))}
        return self.call(replica, namespace, "lookup", "lookup", body, _read_results, keys=keys)

    def lookup_digests(self, replica, namespace, keys):
        """Look up keys that have versions, formatted as the Python client does it, for the fast path."""
        body = {"keys": [{"digest": digest_of(key)} for key in keys]}
        return self.call(replica, namespace, "lookup", "lookup", body, _read_results, keys=keys)

    def get(self, replica, namespace, key):
        return self.call(replica, namespace, "get", f"entries/{digest_of(key)}", None, _read_get, keys=(key,))

    def write(self, replica, namespace, keys, kind="write"):
        submitted = self.new_results(len(keys))
        body = {"entries": _entries(keys, submitted), "replace": kind == "replace"}
        return self.call(
            replica, namespace, kind, "entries", body, _read_write, keys=keys, submitted=submitted
        )

    def invalidate(self, replica, namespace, keys):
        body = {"digests": list(map(digest_of, keys))}
        return self.call(replica, namespace, "invalidate", "invalidate", body, _read_invalidate, keys=keys)

    def bump(self, replica, namespace, version):
        call = self.call(
            replica, namespace, "bump", "bump", {"if_version": version}, _read_bump, version=version
        )
        if call.outcome == ANSWERED:
            with self._lock:
                self.versions[namespace] = max(self.versions[namespace], version + 1)
        return call

    def abandon_upload(self, replica, namespace, route, size):
        """Disconnect one byte short of the declared length. The bytes that were sent are a valid body."""
        keys = tuple((number, PINNED_VERSION) for number in range(size))
        submitted = self.new_results(size)
        as_json = json.dumps({"entries": _entries(keys, submitted)}).encode()
        body = text_file(*submitted) if route == "import" else as_json
        index, call = self.begin(replica, namespace, "write", keys=keys, submitted=submitted)
        with closing(HTTPConnection("127.0.0.1", replica.port)) as connection:
            headers = _authorization(replica) | {"Content-Length": len(body) + 1}
            connection.request("POST", f"/v1/namespaces/{namespace}/{route}", body, headers)
        return self.finish(index, call, outcome=UNSENT, note=f"/{route}, truncated")

    def conclude(self, last_call, kind, **details):
        """Record what a series of calls has shown, under the times of the last one."""
        with self._lock:
            self.history.append(replace(last_call, kind=kind, seen=(), details=details))

    def new_results(self, count):
        with self._lock:
            return tuple(sys.intern(gemm(next(self._algorithms))) for _ in range(count))

    def begin(self, replica, namespace, kind, **fields):
        """Record a call before it is sent, so that a concurrent check knows about its possible effects."""
        with self._lock:
            call = Call(kind, time.monotonic(), namespace=namespace, replica=f":{replica.port}", **fields)
            self.history.append(call)
            return len(self.history) - 1, call

    def finish(self, index, call, **fields):
        with self._lock:
            self.history[index] = call = replace(call, end=time.monotonic(), **fields)
            self.operations += len(call.seen)
            return call

    def call(self, replica, namespace, kind, route, body, read, parse=json.loads, **fields):
        index, call = self.begin(replica, namespace, kind, **fields)
        try:
            status, content = self._exchange(replica, f"/v1/namespaces/{namespace}/{route}", body)
        except (OSError, HTTPException) as error:
            outcome = UNSENT if isinstance(error, ConnectionRefusedError) else UNKNOWN
            return self.finish(index, call, outcome=outcome, note=type(error).__name__)
        if status == 503:
            return self.finish(index, call, outcome=UNKNOWN, note="503")
        try:
            observed = read(call, status, parse(content))
        except (AssertionError, KeyError, ValueError):
            return self.finish(index, call, outcome=WRONG, note=f"{status} {content.decode()}")
        return self.finish(index, call, outcome=ANSWERED, note=str(status), **observed)

    def _exchange(self, replica, path, body):
        try:
            connection = self._idle[replica].pop()
        except IndexError:
            connection = HTTPConnection("127.0.0.1", replica.port, timeout=_TIMEOUT_SECONDS)
        try:
            content = json.dumps(body, separators=(",", ":")).encode() if isinstance(body, dict) else body
            connection.request("POST" if body else "GET", path, content, _authorization(replica))
            response = connection.getresponse()
            return response.status, response.read()
        except BaseException:
            connection.close()  # Its next request opens it again.
            raise
        finally:
            self._idle[replica].append(connection)


def _authorization(replica):
    return {"Authorization": f"Bearer {replica.token}"}


def key_fields(key):
    number, version = key
    fields = {"device": "gpu", "hlo": f"hlo {number}"}
    if version:
        fields["version"] = version
    return fields


def _entries(keys, results):
    return [key_fields(key) | {"result": result} for key, result in zip(keys, results, strict=True)]


@functools.lru_cache(1 << 16)
def digest_of(key):
    return Key(**key_fields(key)).digest


def _read_results(call, status, response_body):
    assert status == 200
    keys = replace(call, version=response_body["version"]).versioned_keys()
    assert [result["digest"] for result in response_body["results"]] == list(map(digest_of, keys))
    seen = (
        None if result["status"] == "miss" else sys.intern(result["result"])
        for result in response_body["results"]
    )
    return {"version": response_body["version"], "seen": tuple(seen)}


def _read_write(call, status, response_body):
    observed = _read_results(call, status, response_body)
    allowed = {("stored", True), ("replaced", True) if call.kind == "replace" else ("conflict", False)}
    for submitted, result in zip(call.submitted, response_body["results"], strict=True):
        assert (result["status"], result["result"] == submitted) in allowed
    return observed


def _read_get(call, status, response_body):
    if status == 404:
        return {"seen": (None,)}
    assert status == 200 and response_body["digest"] == digest_of(call.keys[0])
    # An agent uploads a result under its digest if XLA has not yet dumped the key.
    assert response_body["hlo"] is None or key_fields(call.keys[0]).items() <= response_body.items()
    return {"seen": (sys.intern(response_body["result"]),)}


def _read_invalidate(call, status, response_body):
    assert status == 200
    return {"version": response_body["version"]}


def _read_bump(call, status, response_body):
    """A 409 means that an earlier attempt succeeded. The server has then waited for the replicas too."""
    assert status == 409 or (status, response_body["version"]) == (200, call.version + 1)
    return {}
