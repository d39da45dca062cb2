"""Measures the first sync of a new machine, against downloading and unpacking an archive."""

import io
import itertools
import subprocess
import tarfile
from collections.abc import Iterator
from functools import partial
from statistics import median

from benchmarks import baselines, corpus, machines, resources, timing
from benchmarks.results import Comparison, Figure, Result, at_most
from benchmarks.stack import Stack
from tests.support.machine import Machine
from tests.support.server import Namespace

_ENTRIES = 10_000
_WORK = f"first sync of {_ENTRIES:,} entries"
_UNSHARED = "pages that are neither shared nor compressed"


def measure(stack: Stack) -> Iterator[Result]:
    samples = corpus.samples(_ENTRIES)
    ns = stack.namespace_with(samples)
    _, first_ms = _download(stack, ns, "gzip")
    sides = {encoding: partial(_download, stack, ns, encoding) for encoding in ("gzip", "identity")}
    ours, unshared = (
        [median(values) for values in zip(*rounds, strict=True)]
        for rounds in timing.alternate(sides, 7).values()
    )
    yield Comparison(_WORK, _UNSHARED, "KB", ours[0] / 1000, unshared[0] / 1000, at_most(0.2))
    yield Comparison(_WORK, _UNSHARED, "ms of server CPU", ours[1], unshared[1], at_most(0.25))
    yield Figure(f"server CPU to build the shared pages of {_ENTRIES:,} entries", f"{first_ms:,.0f} ms")
    yield _compare_with_archive(stack, ns, corpus.directory_files(samples))


def _download(stack: Stack, ns: Namespace, encoding: str) -> tuple[int, float]:
    """Fetch every change, and return the bytes on the wire and the server's milliseconds of CPU."""
    cpu_before = resources.cpu_seconds(stack.server)
    headers = stack.headers | {"Accept-Encoding": encoding}
    received = entries = 0
    page = {"more": True}
    while page["more"]:
        query = {"cursor": page["cursor"]} if "cursor" in page else {}
        response = ns.request("GET", "changes", params=query, headers=headers)
        page = response.json()
        received += response.num_bytes_downloaded
        entries += len(page["results"])
    assert entries == _ENTRIES
    return received, 1000 * (resources.cpu_seconds(stack.server) - cpu_before)


def _compare_with_archive(stack: Stack, ns: Namespace, files: dict[str, bytes]) -> Comparison:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    # No copy is deleted before the end, because ext4 is slow to create files where others were just deleted.
    folders = (stack.folder / f"machine-{number}" for number in itertools.count())

    def sync() -> float:
        machine = Machine(ns, next(folders))
        return timing.milliseconds(
            lambda: machines.finish(machines.start(stack, machine, "run", "--", "true")),
            lambda _: machines.cache_of(machine) == files,
        )

    def unpack(url: str) -> float:
        (folder := next(folders)).mkdir()
        command = ["sh", "-c", 'curl -sS "$0" | tar xz --no-same-owner', f"{url}/cache.tar.gz"]
        return timing.milliseconds(
            lambda: (machines.start_up(), subprocess.call(command, cwd=folder)),
            lambda statuses: statuses == (0, 0) and machines.files_in(folder) == files,
        )

    with baselines.static_files({"/cache.tar.gz": archive.getvalue()}) as nginx:
        rounds = timing.alternate({"sync": sync, "unpack": partial(unpack, nginx.url)}, 7)
    baseline = "Python and httpx start-up, then `curl` into `tar xz`"
    return Comparison(_WORK, baseline, "ms", *map(median, rounds.values()), at_most(1.5))
