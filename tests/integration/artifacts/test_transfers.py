"""Uploads, downloads, limits and damaged blobs."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.support.artifacts import ArtifactClient, artifact_key, blob_files, token_for, upload_body
from tunecache.client import artifacts
from tunecache.core.artifacts import MAX_KEYS_PER_LOOKUP, MAX_VARIANTS, Found
from tunecache.core.errors import ForbiddenError, InvalidInputError
from tunecache.core.limits import MIB

# A blob of the second size is written to the store in parts.
SIZES = [100, 6 * MIB]


def content(size, seed=0):
    return random.Random(seed).randbytes(size)


def body(job, blob, **changes):
    return upload_body(job.describe("a", blob), blob, **changes)


@pytest.mark.parametrize("size", SIZES)
def test_first_upload_wins_and_comes_back_unchanged(ns, size):
    publisher, reader = (ArtifactClient(ns, token_for(ns, role)) for role in ("publish", "read"))
    assert publisher.upload("a", content(size)) == "stored"
    assert publisher.upload("a", content(size)) == publisher.upload("a", content(size, 1)) == "exists"
    assert reader.load("a") == content(size)
    assert len(blob_files(ns)) == 1
    assert not artifacts.find(reader.api, [artifact_key("a", "another-kind")]).artifacts


def test_only_a_publisher_or_an_admin_stores_code(ns, job):
    for role in ("read", "write"):
        client = ArtifactClient(ns, token_for(ns, role))
        assert client.lookup() == Found(job.since_epoch, "", is_enabled=True, can_publish=False, artifacts={})
        for size in SIZES:
            with pytest.raises(ForbiddenError, match="needs publish"):
                client.upload("a", content(size))
    assert job.lookup().can_publish and not job.find("a") and not blob_files(ns)


def test_namespaces_share_no_content(ns, job):
    other_ns = ns.server.namespace()
    assert other_ns.post("artifacts/lookup", keys=[])["epoch"] is None
    assert other_ns.request("POST", "artifacts", content=body(job, b"a")).json()["status"] == "outdated"
    other = ArtifactClient(other_ns)
    job.upload("a")
    assert not other.find("a") and other.download(job.find("a")[0]) is None
    other.upload("a")
    blob_files(other_ns)[0].unlink()
    assert (other.load("a"), job.load("a")) == (None, b"a")


def test_replacement_takes_the_place_of_only_the_artifact_that_it_names(job):
    job.upload("a")
    job.upload("b")
    (first,), (unrelated,) = job.find("a"), job.find("b")
    assert job.upload("a", b"second", replaces=unrelated.id) == "exists"
    assert job.upload("a", b"second", replaces=first.id) == "stored"
    assert job.upload("a", b"third", replaces=first.id) == "exists"
    assert (job.load("a"), job.load("b"), job.download(first)) == (b"second", b"b", None)


def test_key_keeps_its_most_recently_used_variants_and_lists_the_newest_first(job):
    for number in range(MAX_VARIANTS):
        job.upload("a", variant=str(number))
    oldest = job.find("a")[-1]
    job.upload("other")  # An upload saves the times of use.
    job.download(oldest)
    job.upload("a", variant="last")
    expected = ["last", *map(str, range(MAX_VARIANTS - 1, 1, -1)), "0"]
    assert [artifact.variant for artifact in job.find("a")] == expected


def test_lookup_of_many_keys_is_split(job):
    names = [str(number) for number in range(MAX_KEYS_PER_LOOKUP + 1)]
    for name in (names[0], names[-1]):
        job.upload(name)
    assert set(job.lookup(*names).artifacts) == {artifact_key(names[0]), artifact_key(names[-1])}


@pytest.mark.parametrize("size", SIZES)
def test_blob_that_differs_from_its_description_is_not_stored(ns, job, size):
    whole = body(job, content(size))
    for wrong in (whole[:-1], whole + b"x", whole[:-2] + b"xx"):
        assert "SHA-256" in ns.request("POST", "artifacts", 422, content=wrong).text
    assert not job.find("a") and not blob_files(ns)
    job.upload("same content", content(size))
    ns.request("POST", "artifacts", 422, content=whole[:-2] + b"xx")
    assert not job.find("a")


def test_bad_description_is_refused(ns, job):
    for changes in ({"kind": "../x"}, {"key": "a"}, {"variant": "\0"}, {"size": 0}, {"labels": {"": ""}}):
        ns.request("POST", "artifacts", 422, content=body(job, b"a", **changes))
    ns.request("POST", "artifacts", 422, content=b"[" * 100_000 + b"\n")
    ns.request("POST", "artifacts", 413, content=b" " * (5 * MIB))
    ns.request("POST", "artifacts", content=body(job, b"a", name="long " * 1000))
    assert len(ns.get("artifacts")["artifacts"][0]["name"]) == 256


def test_refusal_of_a_large_artifact_is_known_before_its_file_is_read(job, tmp_path):
    job.upload("a")
    upload = job.describe("b", bytes(MIB))
    refusals = {
        "exists": replace(upload, key=artifact_key("a")),
        "too_large": replace(upload, size=12 * MIB + 1),
        "outdated": replace(upload, since_epoch="unknown"),
    }
    for status, refused in refusals.items():
        assert artifacts.upload(job.api, refused, tmp_path / "missing", lambda: None) == status
    (tmp_path / "short").write_bytes(b"b")
    with pytest.raises(InvalidInputError, match="has 1 bytes"):
        artifacts.upload(job.api, upload, tmp_path / "short", lambda: None)


def test_upload_that_a_bump_overtakes_is_refused_and_leaves_no_blob(ns, job):
    whole = body(job, content(11 * MIB))

    def chunks():
        # The sockets cannot hold this much, so the server has accepted the upload and begun to read it.
        yield whole[:-1]
        ns.post("bump")
        yield whole[-1:]

    assert ns.request("POST", "artifacts", content=chunks()).json()["status"] == "outdated"
    assert not job.find("a") and not blob_files(ns)


DAMAGE = {
    "lost": lambda path: shutil.rmtree(path.parents[1]),
    "cut off": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "altered": lambda path: path.write_bytes(b"xx" + path.read_bytes()[2:]),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("is_read_first", [True, False])
def test_damaged_blob_is_a_miss_and_the_same_content_replaces_it(ns, job, damage, is_read_first):
    blob = content(MIB)
    assert job.upload("a", blob) == job.upload("twin", blob) == "stored"
    (path,) = blob_files(ns)
    DAMAGE[damage](path)
    if is_read_first:
        assert job.load("a") is None
        assert job.lookup("a", "twin").artifacts == {}
    assert job.upload("a", blob) == job.upload("twin", blob) == "stored"
    assert job.load("a") == job.load("twin") == blob
    assert ns.get("artifacts/totals")["bytes"] == 2 * MIB


def test_reader_that_expects_other_content_removes_nothing(job):
    job.upload("a")
    (artifact,) = job.find("a")
    assert job.download(replace(artifact, sha256="0" * 64)) is None
    assert job.load("a") == b"a"


def test_least_recently_used_artifacts_make_room(ns, job):
    for seed, name in enumerate("abc"):
        job.upload(name, content(4 * MIB, seed))
    job.find("a")
    assert job.upload("d") == "stored"
    assert [artifact["name"] for artifact in ns.get("artifacts")["artifacts"]] == ["d", "c", "a"]
    assert job.upload("whole", content(12 * MIB)) == "stored"
    totals = ns.get("artifacts/totals")
    assert (totals["artifacts"], totals["bytes"], totals["limit_bytes"]) == (1, 12 * MIB, 12 * MIB)


def test_one_of_concurrent_uploads_wins_and_the_others_leave_no_blob(ns, job):
    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(lambda seed: job.upload("a", content(1000, seed)), range(8)))
    assert sorted(statuses) == ["exists"] * 7 + ["stored"]
    assert job.load("a") == content(1000, statuses.index("stored")) and len(blob_files(ns)) == 1


def test_list_is_filtered_and_paged(ns, job):
    token = ns.server.new_token("publish", ns.name)
    job.upload("a", device="NVIDIA H100", labels={"team": "x"}, variant="v")
    job.upload("b", key=artifact_key("b", "prefetch-list"))
    ArtifactClient(ns, token["token"]).upload("c")

    def names(**query):
        return "".join(artifact["name"] for artifact in job.api.list_artifacts(query)["artifacts"])

    assert names(device="h100") == names(label="team=x") == "a"
    assert (names(kind="prefetch-list"), names(writer=token["name"]), names(limit=2)) == ("b", "c", "cb")
    page = ns.get("artifacts", cursor=ns.get("artifacts", limit=2)["next_cursor"])
    (listed,) = page["artifacts"]
    expected = {"variant": "v", "size": 1, "build_seconds": 1.5, "writer": "admin", "dependencies": 0}
    assert page["next_cursor"] is None and listed.items() >= expected.items()
