"""Two replicas on Postgres keep their artifacts in a real S3 server."""

import json
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from types import SimpleNamespace

import pytest

from tests.faults.link import Link
from tests.support.artifacts import ArtifactClient, artifact_server
from tests.support.processes import needs, wait_until
from tests.support.s3 import S3Server, use_bucket_at
from tests.support.samples import entry, gemm
from tests.support.server import run
from tests.support.stack import LoadBalancer
from tunecache.core.artifacts import MAX_ARTIFACT_BYTES
from tunecache.core.errors import TunecacheError
from tunecache.core.limits import MIB

pytestmark = needs("weed")
LIMIT = 16 * MIB


@pytest.fixture(scope="module")
def fleet(postgres):
    """The replicas reach the bucket through `link`. The tests' own client reaches it directly."""
    with S3Server() as s3, Link(s3.port) as link, pytest.MonkeyPatch.context() as patch:
        use_bucket_at(link.port, patch)
        bucket = s3.new_prefix()
        settings = {
            "database_url": postgres.new_database(),
            "artifact_url": bucket.url,
            "artifact_bytes": LIMIT,
        }
        with artifact_server(**settings) as first, artifact_server(**settings) as second:
            yield SimpleNamespace(s3=s3, link=link, bucket=bucket, replicas=(first, second))


def two_jobs(fleet):
    """Return a new namespace, and a job on each replica."""
    ns = fleet.replicas[0].namespace()
    return ns, *(ArtifactClient(ns.on(replica)) for replica in fleet.replicas)


def blobs(bucket, ns):
    return {path: size for path, size in bucket.sizes().items() if path.startswith(f"{ns.name}/")}


def test_artifacts_cross_replicas_and_leave_the_bucket_when_they_are_evicted_or_bumped(fleet):
    ns, builder, reader = two_jobs(fleet)
    # A blob of more than 5 MiB is uploaded in parts.
    old, new = (random.Random(size).randbytes(size) for size in (11 * MIB + 1, 6 * MIB))
    assert (builder.upload("old", old), builder.upload("small")) == ("stored", "stored")
    assert (reader.load("old") == old, reader.load("small"), reader.upload("old", old)) == (
        True,
        b"small",
        "exists",
    )
    assert sorted(blobs(fleet.bucket, ns).values()) == [5, len(old)]

    with pytest.raises(TunecacheError, match="Nothing was stored"):
        builder.upload("wrong", new, sha256="0" * 64)
    assert len(blobs(fleet.bucket, ns)) == 2

    assert reader.upload("new", new) == "stored"
    assert (builder.load("old"), builder.load("new") == new) == (None, True)
    wait_until(lambda: sorted(blobs(fleet.bucket, ns).values()) == [5, len(new)], "the eviction")

    (found,) = reader.find("new")
    ns.post("bump")
    assert (reader.find("new"), reader.download(found), reader.upload("late")) == ([], None, "outdated")
    wait_until(lambda: not blobs(fleet.bucket, ns), "the bumped blobs to be deleted")


@pytest.mark.parametrize("damage", ["lost", "altered", "truncated"])
def test_damaged_blob_is_a_miss_and_is_replaced(fleet, damage):
    ns, builder, reader = two_jobs(fleet)
    ns.write(entry("a"))
    builder.upload("step")
    (path,) = blobs(fleet.bucket, ns)
    if damage == "lost":
        fleet.bucket.store.delete(path)
    else:
        fleet.bucket.store.put(path, b"stop" if damage == "altered" else b"st")
    assert (reader.load("step"), ns.results(entry("a"))) == (None, [gemm(1)])
    assert (reader.upload("step"), builder.load("step")) == ("stored", b"step")


@pytest.mark.parametrize("outage", ["down", "frozen"])
def test_entries_are_served_while_the_bucket_is_not(fleet, outage):
    ns, builder, reader = two_jobs(fleet)
    builder.upload("step")
    (found,) = reader.find("step")
    with ThreadPoolExecutor(9) as pool, fleet.link.cut() if outage == "down" else fleet.s3.paused():
        downloads = [pool.submit(ns.request, "GET", f"artifacts/{found.id}/blob", 424) for _ in range(8)]
        listing = pool.submit(ns.cli, "artifacts")
        for number in range(20):
            ns.write(entry(number))
            assert (ns.results(entry(number)), builder.find("step")) == ([gemm(1)], [found])
        assert all(replica.is_ready() for replica in fleet.replicas)
        if outage == "down":
            with pytest.raises(TunecacheError, match="cannot use its storage"):
                builder.upload("other")
        for download in downloads:
            assert "cannot use its storage" in download.result().text
        assert "Check TUNECACHE_ARTIFACT_URL" in listing.result().stderr
    # An outage must not be taken for the loss of a blob.
    assert (reader.load("step"), builder.upload("other")) == (b"step", "stored")


def test_deployed_nginx_streams_uploads_of_the_largest_size(fleet):
    with LoadBalancer(fleet.replicas) as nginx, nginx.http:
        ns = nginx.namespace()
        job, content = ArtifactClient(ns), bytes(6 * MIB)
        assert (job.upload("step", content), job.load("step") == content) == ("stored", True)

        # Only a replica can give this answer, and it comes although the blob is never sent.
        fields = {"kind": "code", "key": "0" * 64, "sha256": "0" * 64, "name": "big", "device": "gpu"}
        fields |= {"size": MAX_ARTIFACT_BYTES, "build_seconds": 1, "since_epoch": job.since_epoch}
        line = json.dumps(fields).encode() + b"\n"
        headers = {"Authorization": f"Bearer {nginx.token}", "Content-Length": len(line) + MAX_ARTIFACT_BYTES}
        with closing(HTTPConnection("127.0.0.1", nginx.port, timeout=60)) as connection:
            connection.request("POST", f"{ns.path}/artifacts", line, headers)
            assert json.load(connection.getresponse()) == {"status": "too_large"}


def test_after_a_restore_all_code_is_built_again_whatever_the_bucket_holds(fleet, postgres, tmp_path):
    url, restored, dump = postgres.new_database(), postgres.new_database(), tmp_path / "tunecache.dump"
    bucket = fleet.s3.new_prefix()
    with artifact_server(database_url=url, artifact_url=bucket.url) as server:
        ns = server.namespace("default")
        ns.write(entry("a"))
        early = ArtifactClient(ns)
        early.upload("faulty")
        subprocess.run([postgres.bin / "pg_dump", "--format=custom", "--file", dump, url], check=True)
        (faulty,) = early.find("faulty")
        (faulty_path,) = blobs(bucket, ns)
        early.upload("newer")
        (newer,) = early.find("newer")

        server.stop()
        subprocess.run(
            [postgres.bin / "pg_restore", "--exit-on-error", "--dbname", restored, dump], check=True
        )
        run("migrate", "--after-restore", database_url=restored)
        server.settings["database_url"] = restored
        server.start()

        job = ArtifactClient(ns)
        assert (job.lookup("faulty", "newer").artifacts, job.download(faulty), job.download(newer)) == (
            {},
            None,
            None,
        )
        assert (early.upload("late"), ns.results(entry("a"))) == ("outdated", [gemm(1)])
        assert (job.upload("newer"), job.upload("faulty", b"mended")) == ("stored", "stored")
        wait_until(lambda: faulty_path not in bucket.sizes(), "the retired blob to be deleted")
        assert (job.load("newer"), job.load("faulty")) == (b"newer", b"mended")
