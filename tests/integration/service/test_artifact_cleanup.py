"""The clean-up deletes what no artifact needs, and nothing else."""

import hashlib
import os
import time

import pytest
from sqlalchemy import func, select

from tests.support import inside
from tests.support.artifacts import artifact_key
from tunecache.core.artifacts import Dependency, Upload
from tunecache.core.entries import EntryFilter
from tunecache.core.tokens import ADMIN
from tunecache.kinds.registry import config_id
from tunecache.service.artifacts.cleanup import Cleanup
from tunecache.service.settings import Settings
from tunecache.store import blobs, tables

pytestmark = pytest.mark.anyio


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "blobs"


@pytest.fixture
def settings(settings, folder):
    return Settings(database_url=settings.database_url, admin_token="secret", artifact_url=str(folder))


def cleanup_of(replica, folder, limit_bytes=1000):
    return Cleanup(replica.database, blobs.BlobStore(folder), replica.recorder, limit_bytes)


async def finish(step):
    while await step():
        pass


async def upload(replica, name, content, dependencies=(), device="gpu"):
    async def chunks():
        yield content

    described = Upload(
        key=artifact_key(name),
        variant="",
        name=name,
        device=device,
        sha256=hashlib.sha256(content).hexdigest(),
        size=len(content),
        build_seconds=1,
        dependencies=dependencies,
        labels={},
        since_epoch=(await replica.artifacts.find("default", [], None, ADMIN)).epoch,
    )
    assert await replica.transfers.upload("default", described, chunks(), "test") == "stored"


def contents(folder):
    return sorted(path.read_bytes() for path in folder.rglob("*") if path.is_file())


async def row_counts(replica):
    async with replica.database.connect() as connection:
        return [
            await connection.scalar(select(func.count()).select_from(table))
            for table in (tables.artifacts, tables.artifact_dependencies, tables.artifact_totals)
        ]


async def test_blob_is_deleted_with_the_last_artifact_that_has_it(replica, folder):
    cleanup = cleanup_of(replica, folder)
    write = inside.write(inside.keys("a"))
    await replica.writes.store("default", write)
    (submission,) = write.submissions
    choice = Dependency(submission.key.digest, config_id("xla", submission.result))
    await upload(replica, "tuned", b"shared", [choice])
    await upload(replica, "twin", b"shared", device="other")
    await upload(replica, "kept", b"kept")
    assert await row_counts(replica) == [3, 1, 1]

    await inside.invalidate(replica, EntryFilter(digests=[choice.digest]))
    await finish(cleanup.delete_retired)
    assert (contents(folder), await row_counts(replica)) == ([b"kept", b"shared"], [2, 0, 1])
    await inside.invalidate(replica, EntryFilter(devices=["other"]))
    await finish(cleanup.delete_retired)
    assert contents(folder) == [b"kept"]

    # The same content arrives again before the retired copy has been deleted.
    await inside.bump(replica)
    await upload(replica, "kept", b"kept")
    await finish(cleanup.delete_retired)
    assert (contents(folder), await row_counts(replica)) == ([b"kept"], [1, 0, 1])
    (found,) = (await replica.artifacts.page("default", None, EntryFilter(), before=None, limit=9)).artifacts
    _, chunks = await replica.transfers.download("default", found.id)
    assert [chunk async for chunk in chunks] == [b"kept"]


async def test_lowered_limit_evicts_without_an_upload(replica, folder):
    for name in ("first", "second", "third"):
        await upload(replica, name, name.encode())
    await replica.artifacts.find("default", [artifact_key("first")], None, ADMIN)
    await replica.artifact_use.save()
    cleanup = cleanup_of(replica, folder, limit_bytes=10)
    await finish(cleanup.apply_limit)
    await finish(cleanup.delete_retired)
    assert contents(folder) == [b"first", b"third"]


async def test_only_old_blobs_without_an_artifact_count_as_abandoned(replica, folder):
    def add(name, content):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)

    await upload(replica, "a", b"in use")
    add(blobs.new_name("default", "a" * 64), b"abandoned")
    add(blobs.new_name("default", "b" * 64) + "#1", b"half written")
    add("default/aa/notes", b"someone else's")
    add("default/aa/notes#1", b"someone else's too")
    two_days_ago = time.time() - 2 * 24 * 3600
    for path in folder.glob("*/*/*"):
        os.utime(path, (two_days_ago, two_days_ago))
    add(blobs.new_name("default", "c" * 64), b"not committed yet")
    add(blobs.new_name("default", "d" * 64) + "#1", b"being written")
    await finish(cleanup_of(replica, folder).delete_abandoned)
    kept = [b"being written", b"in use", b"not committed yet", b"someone else's", b"someone else's too"]
    assert contents(folder) == kept
