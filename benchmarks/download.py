"""Compares downloading artifacts with nginx serving the same files."""

import hashlib
import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from statistics import median

from benchmarks import baselines, timing
from benchmarks.results import Comparison, Result, at_least, at_most
from benchmarks.stack import Stack
from tests.support.server import Namespace
from tunecache.client import artifacts
from tunecache.client.api import ApiClient
from tunecache.core.artifacts import ArtifactKey, Upload

_MB = 1_000_000
_SETS = {"100 artifacts of 1 MB": (100, _MB), "one artifact of 200 MB": (1, 200 * _MB)}
_ROUNDS = 3


def measure(stack: Stack) -> Iterator[Result]:
    ns = stack.server.namespace()
    peaks = []
    for name, (count, size) in _SETS.items():
        blobs = [os.urandom(size) for _ in range(count)]
        files = {_store(stack, ns, blob): blob for blob in blobs}
        with baselines.static_files(files, sendfile=True) as nginx:
            sides = {}
            for origin in (stack.server.url, nginx.url):
                command = ["curl", "--silent", "--fail", "--header", f"Authorization: Bearer {stack.token}"]
                urls = [origin + path for path in files]
                assert subprocess.check_output([*command, *urls]) == b"".join(blobs)
                sides[origin] = partial(_megabytes_a_second, command, urls, size)
            ours, theirs = map(median, timing.alternate(sides, _ROUNDS).values())
        yield Comparison(f"download {name}", "nginx, the same files", "MB/s", ours, theirs, at_least(0.3))
        peaks.append(stack.peak_mib())
    small, large = _SETS
    yield Comparison(f"serve {large}", small, "MiB at the peak", peaks[1], peaks[0], at_most(1.2))


def _store(stack: Stack, ns: Namespace, blob: bytes) -> str:
    """Upload an artifact, and return the path from which it is downloaded."""
    (file := stack.folder / "blob").write_bytes(blob)
    sha256 = hashlib.sha256(blob).hexdigest()
    key = ArtifactKey("benchmark", sha256)
    upload = Upload(
        key=key,
        variant="",
        name="random bytes",
        device="cpu",
        sha256=sha256,
        size=len(blob),
        build_seconds=1,
        dependencies=[],
        labels={},
        since_epoch=ns.write()["epoch"],
    )
    with closing(ApiClient(stack.server.url, namespace=ns.name, token=stack.server.token)) as api:
        assert artifacts.upload(api, upload, file, lambda: None) == "stored"
        (artifact,) = artifacts.find(api, [key]).artifacts[key]
    return f"{ns.path}/artifacts/{artifact.id}/blob"


def _megabytes_a_second(command: Sequence[str], urls: Sequence[str], size: int) -> float:
    arguments = [argument for url in urls for argument in ("--output", os.devnull, url)]
    milliseconds = timing.milliseconds(
        lambda: subprocess.check_output([*command, "--write-out", "%{size_download} ", *arguments]),
        lambda sizes: list(map(int, sizes.split())) == [size] * len(urls),
    )
    return size * len(urls) / _MB / (milliseconds / 1000)
