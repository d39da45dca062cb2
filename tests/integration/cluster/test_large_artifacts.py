"""Transfers take bounded memory and space, and leave the rest of the server to lookups."""

import hashlib
import random
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from tests.support.artifacts import ArtifactClient, artifact_server, blob_files, upload_body
from tests.support.processes import sql, wait_until
from tests.support.samples import entry, gemm
from tunecache.client import artifacts
from tunecache.core.limits import MIB


def test_gigabyte_goes_up_and_down_in_little_memory(tmp_path, record_property):
    path = tmp_path / "blob"
    with path.open("w+b") as file:
        file.truncate(1024 * MIB)
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    # With this option the server is a new process, whose memory owes nothing to the tests.
    with artifact_server("--workers", 1) as server:
        job = ArtifactClient(server.namespace())
        upload = job.describe("large", b"", sha256=sha256, size=1024 * MIB)
        assert artifacts.upload(job.api, upload, path, lambda: None) == "stored"
        with path.open("wb") as file:
            path.unlink()
            assert artifacts.download(job.api, job.find("large")[0], file, lambda: None)
        status = Path(f"/proc/{server.process.pid}/status").read_text()
    peak_mib = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) >> 10
    record_property("peak_mib", peak_mib)
    assert peak_mib < 300


def test_concurrent_uploads_to_two_replicas_stay_within_the_limit(postgres, tmp_path):
    limit = 100_000
    settings = {"database_url": postgres.new_database(), "artifact_url": tmp_path, "artifact_bytes": limit}
    with artifact_server(**settings) as first, artifact_server(**settings) as second:
        spaces = [first.namespace("one"), first.namespace("two")]
        jobs = [ArtifactClient(ns.on(server)) for ns in spaces for server in (first, second)]
        # Few contents and names make the uploads meet each other's blobs, evictions and deletions.
        contents = [random.Random(seed).randbytes(5000 + 1000 * seed) for seed in range(20)]

        def work(seed):
            rng, job = random.Random(seed), jobs[seed % len(jobs)]
            for _ in range(30):
                number = rng.randrange(2 * len(contents))
                assert job.upload(str(number), contents[number // 2]) in ("stored", "exists")
                assert job.load(str(number)) in (contents[number // 2], None)
                assert sum(listed["size"] for listed in job.api.list_artifacts({})["artifacts"]) <= limit

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
        retired = "SELECT 1 FROM artifacts WHERE code_epoch IS NULL"
        wait_until(lambda: not sql(settings["database_url"], retired), "the clean-up")
        for ns in spaces:
            listed, totals = ns.get("artifacts")["artifacts"], ns.get("artifacts/totals")
            assert limit - len(contents[-1]) < totals["bytes"] == sum(row["size"] for row in listed)
            assert all(ArtifactClient(ns).load(row["name"]) for row in listed)
            assert 0 < sum(path.stat().st_size for path in blob_files(ns)) <= totals["bytes"]
        assert "lost or altered" not in first.log() + second.log()


def test_stalled_transfers_fill_their_own_share_and_hold_up_nothing_else(new_storage, tmp_path):
    # A token gets 9 of the 12 transfers, which is more than their connections or those of lookups.
    with artifact_server(**new_storage(), artifact_url=tmp_path, max_requests=24) as server:
        ns = server.namespace()
        job = ArtifactClient(ns)
        job.upload("large", bytes(32 * MIB))
        job.upload("small")
        large, small = (f"artifacts/{job.find(name)[0].id}/blob" for name in ("large", "small"))
        headers = f"HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {server.token}\r\n"
        body = upload_body(job.describe("stalled", bytes(8 * MIB)), bytes(8 * MIB))
        upload = f"POST {ns.path}/artifacts {headers}Content-Length: {len(body)}\r\n\r\n".encode() + body[:-1]
        with ExitStack() as stalled:
            for number in range(9):
                connection = stalled.enter_context(socket.create_connection(("127.0.0.1", server.port), 60))
                if number % 2:
                    connection.sendall(upload)
                else:
                    connection.sendall(f"GET {ns.path}/{large} {headers}\r\n".encode())
                    assert connection.recv(12) == b"HTTP/1.1 200"
            assert "for transfers" in ns.request("GET", small, 429).text
            ns.write(entry("a"))
            assert ns.results(entry("a")) == [gemm(1)] and job.find("small") and server.is_ready()
            assert ns.post("invalidate", kind="xla")["invalidated"] == 1
            if url := server.settings.get("database_url"):
                held = (
                    "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND state ~ 'idle in'"
                )
                wait_until(lambda: not sql(url, held), "a moment without a transaction")
        wait_until(lambda: ns.request("GET", small, None).status_code == 200, "the shares to be given back")
        wait_until(lambda: len(blob_files(ns)) == 2, "the interrupted uploads to be dropped")
        assert not job.find("stalled")
