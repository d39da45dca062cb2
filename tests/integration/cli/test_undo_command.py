import asyncio

import pytest

from tests.support.proxy import faulty_proxy
from tests.support.samples import H100, entry, fingerprint_entry, gemm
from tunecache import AsyncClient, Client, PreconditionError, Undone


@pytest.fixture
def ns(embedded):
    return embedded.namespace()


def test_undo_shows_its_plan_and_asks_first(ns):
    ns.write(entry("a", device=H100), fingerprint_entry(1), entry("b", version=None))
    ns.post("bump", reason="a new\ndriver")
    ns.write(entry("a", 2, device=H100), entry("c", version=None))
    plan = ns.cli("undo", "--dry-run").stdout
    for text in (
        "(a new\\ndriver)",
        "3 entries will come back",
        "from version 23 to 22",
        "1 entry written since",
    ):
        assert text in plan
    assert plan.count("CUDA: 9.0") == 2
    assert plan in ns.cli("undo", input="n\n", status=1).stderr
    assert ns.get()["version"] == 23
    (row,) = [line for line in ns.cli("audit").stdout.splitlines() if ns.name in line]
    audit_id = row.split()[0]
    assert ns.cli("undo", audit_id, input="y\n").stdout == (
        f"Undid the bump with audit id {audit_id}, and brought back 3 entries. "
        f"Namespace {ns.name} is at version 22.\n"
    )
    assert "already been undone" in ns.cli("undo", "--yes", status=1).stderr


def test_undo_whose_response_is_lost_happens_once_and_reports_what_it_did(ns):
    for name in "ab":
        ns.write(entry(name))
        ns.post("invalidate", digests=[ns.write(entry(name))["results"][0]["digest"]])
    faults = [None, "lose"]
    with (
        faulty_proxy(ns.server, lambda path: faults.pop(0) if faults and "undo" in path else None) as url,
        Client(url, namespace=ns.name) as client,
    ):
        assert (client.undo().restored, faults) == (1, [])
    assert ns.results(entry("a"), entry("b")) == [None, gemm(1)]


def test_both_clients_undo(ns):
    ns.write(entry("a"))
    with Client(ns.server.url, namespace=ns.name) as client:
        client.bump()
        preview = client.undo(dry_run=True)
        assert preview == Undone(preview.audit_id, version=22, restored=1, displaced=0, still_invalid=0)

        async def undo():
            async with AsyncClient(ns.server.url, namespace=ns.name) as async_client:
                return await async_client.undo(preview.audit_id, reason="a mistake")

        assert (ns.results(entry("a")), asyncio.run(undo()), ns.results(entry("a"))) == (
            [None],
            preview,
            [gemm(1)],
        )
        with pytest.raises(PreconditionError):
            client.undo()
