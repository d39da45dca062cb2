"""Follows the documented steps for restoring the database from a backup."""

import shutil
import subprocess

from tests.support.artifacts import ArtifactClient, artifact_server
from tests.support.machine import Machine
from tests.support.processes import wait_until
from tests.support.samples import cache_files, entry, gemm
from tests.support.server import Server, bearer, run


def test_after_a_restore_no_tier_or_client_serves_a_lost_entry(postgres, redis, tmp_path):
    url, restored, dump = postgres.new_database(), postgres.new_database(), tmp_path / "tunecache.dump"
    with Server(database_url=url, redis_url=redis.url, admin_token="secret") as server:
        ns, later = server.namespace("default"), server.namespace("made-after-the-dump")
        kept = ns.write(entry("kept"))["results"][0]["digest"]
        token = server.new_token("read")
        subprocess.run([postgres.bin / "pg_dump", "--format=custom", "--file", dump, url], check=True)

        lost_token, machines = server.new_token("read"), {}
        for namespace in (ns, later):
            written = namespace.write(entry("lost"))
            epoch, lost = written["epoch"], written["results"][0]["digest"]
            namespace.results(entry("lost"))
            namespace.get(f"entries/{lost}")
            wait_until(
                lambda pattern=f"*{epoch}*{lost}": len(redis.client.keys(pattern)) == 2, "Redis to fill"
            )
            machines[namespace.name] = Machine(namespace, tmp_path / namespace.name)
            assert f"{lost}.textproto" in machines[namespace.name].look("--snapshot", "job").found
            namespace.cli("pull", tmp_path / namespace.name / "pulled")
        old_epoch = ns.get()["epoch"]

        server.stop()
        assert "empty" in run("migrate", "--after-restore", database_url=restored, status=1).stderr
        subprocess.run(
            [postgres.bin / "pg_restore", "--exit-on-error", "--dbname", restored, dump], check=True
        )
        run("migrate", "--after-restore", database_url=restored)
        server.settings["database_url"] = restored
        server.start()

        # These take the sequence numbers that the lost entries had.
        new = ns.write(entry("new"), entry("newer"))["results"]
        expected = {
            ns: {f"{digest}.textproto" for digest in (kept, new[0]["digest"], new[1]["digest"])},
            later: set(),
        }
        for namespace, files in expected.items():
            assert namespace.results(entry("lost")) == [None]
            namespace.get(f"entries/{lost}", 404)
            assert machines[namespace.name].look().found.keys() == files
            namespace.cli("pull", tmp_path / namespace.name / "pulled")
            assert cache_files(tmp_path / namespace.name / "pulled").keys() == files
        assert ns.results(entry("kept")) == [gemm(1)]
        assert (len(ns.get("entries")["entries"]), server.metric("entries")) == (3, 3)
        ns.write(entry("lost"), if_epoch=old_epoch, status=409)
        ns.request("GET", "", 200, headers=bearer(token))
        ns.request("GET", "", 401, headers=bearer(lost_token))
        assert server.http.get("/v1/audit").json()["events"][0]["action"] == "restore"


def test_losing_every_blob_costs_only_compiles(tmp_path):
    with artifact_server(artifact_url=tmp_path / "blobs") as server:
        ns = server.namespace()
        ns.write(entry("kept"))
        job = ArtifactClient(ns)
        assert (job.upload("read first"), job.upload("built first")) == ("stored", "stored")
        shutil.rmtree(tmp_path / "blobs")
        assert (job.load("read first"), ns.results(entry("kept"))) == (None, [gemm(1)])
        assert ns.get("artifacts/totals")["storage_error"] is None
        for name in ("read first", "built first"):
            assert (job.upload(name), job.load(name)) == ("stored", name.encode())
