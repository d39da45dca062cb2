"""An artifact is served only while its choices are the winners, and no invalidation matches it."""

import random
from datetime import UTC, datetime

import pytest

from tests.support.artifacts import ArtifactClient, token_for
from tests.support.json_results import best_config
from tests.support.processes import sql
from tunecache.core.artifacts import Dependency
from tunecache.core.entries import Result
from tunecache.core.keys import Key
from tunecache.kinds.registry import config_id


def entry(name, block=1, **fields):
    key = {"kind": "inductor", "device": "tuning GPU", "hlo": name, "version": "2.9"}
    return key | {"result": best_config(XBLOCK=block, **fields)}


def choice(name, block=1):
    digest = Key("tuning GPU", name, "2.9", "inductor").digest
    return Dependency(digest, config_id("inductor", Result(best_config(XBLOCK=block), None)))


def served(job, *names):
    return {name for name in names if job.find(name)}


def test_artifact_is_stored_only_if_each_of_its_choices_is_the_winner(ns, job):
    ns.write(entry("a", time_taken_ms=7), entry("b"))
    ns.write(entry("a", 2))
    for choices in ([choice("a", 2)], [choice("b"), choice("unknown")], [choice("a"), choice("a", 2)]):
        assert job.upload("graph", dependencies=choices) == "other_choices"
    assert job.upload("graph", dependencies=[choice("a"), choice("b"), choice("a")]) == "stored"
    assert job.find("graph")[0].dependencies == (choice("a").digest, choice("b").digest)
    assert ns.get("artifacts")["artifacts"][0]["dependencies"] == 2


def _promote(ns):
    ns.write(entry("a", 2))
    ns.post("promote", digest=choice("a").digest, id=Result(best_config(XBLOCK=2), None).id)


@pytest.mark.parametrize(
    "change",
    [
        lambda ns: ns.post("invalidate", digests=[choice("a").digest]),
        lambda ns: ns.write(entry("a", 2), replace=True),
        _promote,
    ],
    ids=["invalidate", "replace", "promote"],
)
def test_change_of_one_kernel_retires_just_the_code_that_contains_it(ns, job, change):
    ns.write(entry("a"), entry("b"))
    for name, kernels in {"both": "ab", "other": "b", "none": ""}.items():
        assert job.upload(name, dependencies=list(map(choice, kernels))) == "stored"
    before, (retired,) = job.lookup(), job.find("both")
    change(ns)
    assert served(job, "both", "other", "none") == {"other", "none"}
    assert job.download(retired) is None
    assert job.lookup().epoch != before.epoch and job.lookup().code_epoch == before.code_epoch == ""
    assert ns.get("artifacts/totals")["artifacts"] == 2
    assert job.upload("both", dependencies=[choice("a")]) == "other_choices"
    ns.write(entry("a", 2))
    assert job.upload("both", b"rebuilt", dependencies=[choice("a", 2)]) == "stored"
    assert job.load("both") == b"rebuilt"


def test_undo_retires_the_code_of_the_winners_that_it_displaces_and_brings_none_back(ns, job):
    ns.write(entry("a"))
    job.upload("old", dependencies=[choice("a")])
    ns.post("bump")
    later_job = ArtifactClient(ns)
    ns.write(entry("a", 2), entry("b"))
    later_job.upload("displaced", dependencies=[choice("a", 2)])
    later_job.upload("kept", dependencies=[choice("b")])
    code_epoch = job.lookup().code_epoch
    ns.post("undo")
    assert served(job, "old", "displaced", "kept") == {"kept"}
    assert job.lookup().code_epoch == code_epoch
    assert job.upload("old", dependencies=[choice("a")]) == "outdated"
    assert later_job.upload("old", dependencies=[choice("a")]) == "stored"


@pytest.mark.parametrize("new_storage", ["postgres"], indirect=True)
@pytest.mark.parametrize("statement", ["UPDATE entries SET invalidated_at = now()", "DELETE FROM entries"])
def test_read_itself_checks_the_dependencies(ns, job, statement):
    ns.write(entry(ns.name))
    job.upload("graph", dependencies=[choice(ns.name)])
    (artifact,) = job.find("graph")
    sql(ns.server.settings["database_url"], f"{statement} WHERE hlo = $1", ns.name)
    assert job.find("graph") == [] and job.download(artifact) is None


@pytest.mark.parametrize(
    ("route", "body"), [("bump", {}), ("invalidate", {"writer": "nobody", "kind": "triton"})], ids=str
)
def test_bump_and_invalidation_of_any_writer_retire_everything(ns, job, route, body):
    elsewhere = ArtifactClient(ns.server.namespace())
    for client in (job, elsewhere):
        client.upload("a")
    (artifact,) = job.find("a")
    seen = [job.lookup()]
    if body:
        assert ns.post(route, **body, dry_run=True)["artifacts"] == 1
        assert job.lookup() == seen[0]
    for expected in (1, 0):
        assert ns.post(route, **body).get("artifacts", expected) == expected
        seen.append(job.lookup())
    assert len({found.epoch for found in seen}) == len({found.code_epoch for found in seen}) == 3
    assert job.find("a") == [] and job.download(artifact) is None
    assert ns.get("artifacts")["artifacts"] == [] and ns.get("artifacts/totals")["bytes"] == 0
    assert job.upload("b") == "outdated"
    assert ArtifactClient(ns).upload("a") == "stored"
    assert job.load("a") == elsewhere.load("a") == b"a"


@pytest.mark.parametrize(
    ("conditions", "retired", "refused"),
    [
        ({"device": "H100"}, {"h100"}, {"h100"}),
        ({"labels": {"driver": "1"}}, {"h100", "a100"}, {"h100", "a100"}),
        ({"labels": {"driver": "1"}, "device": "NVIDIA A100"}, {"a100"}, {"a100"}),
        ({"since": None}, {"tuned"}, {"h100", "a100", "tuned"}),
        ({"kind": "inductor"}, {"tuned"}, set()),
        ({"version": "2.9", "device": "H100"}, set(), set()),
        ({"digests": [choice("b").digest], "labels": {"driver": "1"}}, set(), set()),
        ({"op_name": "layer"}, set(), set()),
    ],
    ids=lambda value: str(sorted(value) if isinstance(value, set) else value),
)
def test_invalidation_retires_and_refuses_what_it_matches(ns, job, conditions, retired, refused):
    fields = {
        "h100": {"device": "NVIDIA H100", "labels": {"driver": "1"}},
        "a100": {"device": "NVIDIA A100", "labels": {"driver": "1", "team": "x"}},
        "tuned": {"labels": {"driver": "2"}},
    }
    ns.write(entry("a"))
    job.upload("h100", **fields["h100"])
    job.upload("a100", **fields["a100"])
    if "since" in conditions:
        conditions = {"since": datetime.now(UTC).isoformat()}
    job.upload("tuned", **fields["tuned"], dependencies=[choice("a")])
    assert ns.post("invalidate", **conditions, dry_run=True)["artifacts"] == len(retired)
    assert served(job, *fields) == set(fields)
    outcome = ns.post("invalidate", **conditions, record_if_empty=not retired)
    assert outcome["artifacts"] == len(retired) and outcome["epoch"] != job.since_epoch
    assert served(job, *fields) == set(fields) - retired
    assert ns.get("artifacts/totals")["artifacts"] == 3 - len(retired)
    assert job.lookup().code_epoch == ""
    assert {name for name in fields if job.upload(f"late {name}", **fields[name]) == "outdated"} == refused


def test_device_of_an_artifact_does_not_hide_the_entries_of_that_model(ns, job):
    ns.write(entry("a") | {"device": "NVIDIA H100 PCIe"})
    job.upload("graph", device="NVIDIA H100")
    outcome = ns.post("invalidate", device="NVIDIA H100")
    assert (outcome["invalidated"], outcome["artifacts"]) == (1, 1)


def test_undone_invalidation_refuses_late_code_only_if_it_named_a_writer(ns, job):
    ns.write(entry("a"), labels={"driver": "1"})
    ns.post("invalidate", labels={"driver": "1"})
    ns.post("undo")
    assert job.upload("first", labels={"driver": "1"}) == "stored"
    ns.post("invalidate", writer="admin")
    ns.post("undo")
    assert job.upload("second") == job.upload("third", since_epoch="unknown") == "outdated"


def test_snapshot_has_only_the_code_whose_choices_are_in_it(ns, job):
    ns.write(entry("a"))
    ns.post("snapshots", name="job")
    ns.write(entry("b"))
    for name, kernels in {"inside": "a", "outside": "ab", "none": ""}.items():
        job.upload(name, dependencies=list(map(choice, kernels)))
    names = ("inside", "outside", "none")
    assert [bool(job.find(name, "job")) for name in names] == [True, False, True]
    assert [bool(job.find(name, "never pinned")) for name in names] == [False, False, True]
    ns.write(entry("a", 2), replace=True)
    assert job.upload("inside", dependencies=[choice("a", 2)]) == "stored"
    assert job.find("inside") and not job.find("inside", "job")


def test_random_history_serves_exactly_what_a_model_does(ns):
    rng = random.Random(27)
    job = ArtifactClient(ns, token_for(ns, "publish"))
    winners, stored = {}, {}
    names = [f"graph {number}" for number in range(5)]
    for _ in range(80):
        kernel, block, name = rng.choice("abc"), rng.choice([1, 2]), rng.choice(names)
        (action,) = rng.choices(["write", "upload", "replace", "invalidate", "bump"], [6, 12, 2, 2, 1])
        if action == "write":
            ns.write(entry(kernel, block))
            winners.setdefault(kernel, block)
        elif action == "upload":
            built_with = {other: winners[other] for other in winners if rng.random() < 0.5} | {kernel: block}
            status = job.upload(name, dependencies=[choice(*pair) for pair in built_with.items()])
            holds = built_with.items() <= winners.items()
            assert status == (("exists" if name in stored else "stored") if holds else "other_choices")
            if status == "stored":
                stored[name] = built_with
        elif action == "replace":
            ns.write(entry(kernel, block), replace=True)
            winners[kernel] = block
        elif action == "invalidate":
            ns.post("invalidate", digests=[choice(kernel).digest])
            winners.pop(kernel, None)
        else:
            job.since_epoch = ns.post("bump")["epoch"]
            winners.clear()
        stored = {name: choices for name, choices in stored.items() if choices.items() <= winners.items()}
        found = job.lookup(*names).artifacts
        assert {job.describe(name, b"").key for name in stored} == set(found)
    assert ns.get("artifacts/totals")["artifacts"] == len(stored)
