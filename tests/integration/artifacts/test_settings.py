"""When artifacts are on, and what an unusable blob store affects."""

import pytest

from tests.support.artifacts import ArtifactClient, artifact_server, blob_files
from tests.support.samples import entry, gemm
from tests.support.server import run
from tunecache.core.errors import BlobStoreError, InvalidInputError, PreconditionError
from tunecache.service.settings import Settings, load_settings


def test_server_that_loses_its_token_serves_nothing_but_still_reports_bumps():
    with artifact_server() as server:
        ns = server.namespace()
        job = ArtifactClient(ns)
        job.upload("a")
        (artifact,) = job.find("a")
        assert len(blob_files(ns)) == 1
        server.stop()
        del server.settings["admin_token"]
        server.start()
        found = job.lookup("a")
        assert (found.is_enabled, found.can_publish, found.artifacts) == (False, False, {})
        assert job.download(artifact) is None
        with pytest.raises(PreconditionError, match="Set TUNECACHE_ADMIN_TOKEN"):
            job.upload("b")
        totals = job.api.get_artifact_totals()
        assert not totals["enabled"] and "no tokens" in totals["reason"]
        ns.post("bump")
        assert job.lookup().code_epoch != found.code_epoch


def test_postgres_needs_a_place_for_blobs(tmp_path):
    settings = {"database_url": "postgresql://localhost/cache", "admin_token": "secret"}
    assert "TUNECACHE_ARTIFACT_URL" in Settings(**settings).artifacts_off_reason
    assert Settings(**settings).artifact_location is None
    for url in (str(tmp_path), tmp_path.as_uri()):
        assert Settings(**settings, artifact_url=url).artifact_location == tmp_path
    for url in ("s3://bucket", "gs://bucket/prefix", "az://container/a/b"):
        assert Settings(**settings, artifact_url=url).artifact_location == url


@pytest.mark.parametrize("url", ["https://bucket.example", "s3://", "s3://key:hidden@bucket", "memory:///"])
def test_bad_url_is_refused_without_being_quoted(monkeypatch, url):
    monkeypatch.setenv("TUNECACHE_ARTIFACT_URL", url)
    with pytest.raises(InvalidInputError, match="TUNECACHE_ARTIFACT_URL: must be a folder") as refusal:
        load_settings()
    assert "hidden" not in str(refusal.value)


def test_unusable_store_affects_only_transfers_and_a_restore_retires_everything(tmp_path):
    folder, aside = tmp_path / "blobs", tmp_path / "aside"
    with artifact_server(artifact_url=folder) as server:
        ns = server.namespace()
        job = ArtifactClient(ns)
        job.upload("a")
        server.stop()
        folder.rename(aside)
        folder.write_text("A file is in the way.")
        server.start()
        ns.write(entry("a"))
        assert ns.results(entry("a")) == [gemm(1)] and server.is_ready()
        for transfer in (job.load, job.upload):
            with pytest.raises(BlobStoreError, match="Check TUNECACHE_ARTIFACT_URL"):
                transfer("a")
        assert job.api.get_artifact_totals()["storage_error"] and str(folder) in server.log()
        folder.unlink()
        aside.rename(folder)
        assert job.load("a") == b"a" and job.api.get_artifact_totals()["storage_error"] is None

        server.stop()
        run("migrate", "--after-restore", cwd=server.folder)
        server.start()
        assert job.lookup().code_epoch and not job.find("a")
