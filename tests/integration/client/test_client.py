import asyncio
import inspect
import pickle
import subprocess
import sys

import pytest

import tunecache
from tests.support.processes import free_port
from tests.support.proxy import faulty_proxy
from tests.support.samples import CLASSIC, gemm
from tests.support.server import Server
from tunecache import AsyncClient, Client, Key, Written

A, B = Key("gpu", "hlo a", 45), Key("gpu", "hlo b", "45")


class BlockingAsyncClient:
    """An AsyncClient that is called like a Client, so that one set of tests serves both."""

    def __init__(self, *arguments, **options):
        self._client = AsyncClient(*arguments, **options)

    def __getattr__(self, name):
        return lambda *arguments, **options: asyncio.run(getattr(self._client, name)(*arguments, **options))


@pytest.fixture(params=[Client, BlockingAsyncClient], ids=["blocking", "async"])
def connect(request):
    return request.param


@pytest.fixture
def ns(embedded):
    return embedded.namespace()


@pytest.fixture
def client(connect, ns):
    client = connect(ns.server.url, namespace=ns.name)
    yield client
    client.close()


def fail_if_called():
    raise AssertionError("tuned again")


def test_both_clients_have_the_same_methods():
    blocking, awaited = ({name for name in vars(cls) if name[0] != "_"} for cls in (Client, AsyncClient))
    assert (
        blocking
        == awaited
        == {"get", "get_many", "put", "put_many", "get_or_tune", "bump", "undo", "push", "pull", "close"}
    )
    assert all(inspect.iscoroutinefunction(getattr(AsyncClient, name)) for name in awaited)


def test_put_get_and_bump(client):
    unknown = b"2\x03\xf8\x07\x02"
    assert client.get(A) is None
    assert client.put(A, gemm(1)) == Written(A.digest, "stored", gemm(1))
    assert client.put_many({A: gemm(2), B: unknown}) == [
        Written(A.digest, "conflict", gemm(1)),
        Written(B.digest, "stored", unknown),
    ]
    assert client.get_many([B, A.digest, Key("gpu", "hlo a")]) == [unknown, gemm(1), None]
    assert client.put(A, gemm(2), replace=True).status == "replaced"
    assert client.bump() == 23
    assert client.get_many([A, B]) == [None, None]
    assert client.get_many([]) == client.put_many([]) == []


def test_push_and_pull(client, tmp_path):
    assert client.push(CLASSIC).counts["stored"] == 58
    pulled = client.pull(tmp_path / "a.pb", snapshot="job")
    assert (pulled.entries, pulled.left_out) == (58, {})
    client.bump()
    with pytest.raises(tunecache.PreconditionError):
        client.push(tmp_path / "a.pb", if_epoch=pulled.epoch)
    with pytest.raises(tunecache.SnapshotGoneError):
        client.pull(tmp_path / "a.pb", snapshot="job")


def test_large_work_is_checked_first_and_then_split(connect):
    with Server(max_keys=3, admin_token="secret") as server:
        client = connect(server.url, token="secret")
        pairs = [(Key("gpu", f"hlo {number}"), gemm(number + 1)) for number in range(10)]
        with pytest.raises(tunecache.InvalidInputError, match=r"results\[10\]: block_m is missing"):
            client.put_many([*pairs, (A, "triton {}")])
        assert client.get_many(dict(pairs)) == [None] * 10
        client.put_many(pairs)
        assert client.get_many(dict(pairs)) == [result for _, result in pairs]
        with pytest.raises(tunecache.AccessDeniedError):
            connect(server.url).get(A)


def test_get_or_tune_tunes_once_and_adopts_a_winner_that_overtook_it(client, ns):
    assert client.get_or_tune(A, lambda: gemm(1)) == client.get_or_tune(A, fail_if_called) == gemm(1)

    def overtaken():
        ns.write({"digest": B.digest, "result": gemm(7)})
        return gemm(2)

    assert client.get_or_tune(B, overtaken) == gemm(7)


@pytest.mark.parametrize(
    ("tune", "error"),
    [
        (lambda: 1 / 0, ZeroDivisionError),
        (lambda: "triton {}", tunecache.InvalidInputError),
        (lambda: None, TypeError),
    ],
)
def test_tuner_that_fails_gives_up_its_claim(client, ns, tune, error):
    with pytest.raises(error):
        client.get_or_tune(A, tune)
    assert (
        ns.post("lookup", keys=[{"digest": A.digest}], claim_seconds=1)["results"][0]["status"] == "claimed"
    )


def test_result_tuned_before_a_bump_is_tuned_again(client, ns):
    results = iter([gemm(1), gemm(2)])

    def tune():
        if (result := next(results)) == gemm(1):
            ns.post("bump")
        return result

    assert client.get_or_tune(A, tune) == client.get(A) == gemm(2)


def test_outage_is_an_error_but_get_or_tune_continues(connect, ns, caplog):
    down = connect(f"http://127.0.0.1:{free_port()}", timeout=0.5)
    with pytest.raises(tunecache.UnavailableError):
        down.get(A)
    assert down.get_or_tune(A, lambda: gemm(1)) == gemm(1)
    assert down.get_or_tune(B, lambda: gemm(2)) == gemm(2)
    assert caplog.text.count("without the cache") == 1  # The second call did not try.
    for status in (403, 500, 503):
        with faulty_proxy(
            ns.server, lambda path, status=status: status if "/entries" in path else None
        ) as url:
            assert connect(url, timeout=2).get_or_tune(
                Key("gpu", f"{ns.name} {status}"), lambda: gemm(1)
            ) == gemm(1)


def test_many_tasks_share_one_async_tuning(ns):
    tunings = []

    async def tune():
        tunings.append(await asyncio.to_thread(gemm, 5))
        return tunings[-1]

    async def main():
        async with AsyncClient(ns.server.url, namespace=ns.name) as client:
            return await asyncio.gather(*(client.get_or_tune(A, tune) for _ in range(40)))

    assert (asyncio.run(main()), tunings) == ([gemm(5)] * 40, [gemm(5)])


def test_settings_come_from_the_environment(ns, monkeypatch):
    monkeypatch.setenv("TUNECACHE_URL", ns.server.url)
    monkeypatch.setenv("TUNECACHE_NAMESPACE", ns.name)
    with Client() as client:
        client.put(A, gemm(1))
    assert ns.results({"digest": A.digest}) == [gemm(1)]


def test_type_checkers_see_both_clients(tmp_path):
    (tmp_path / "use.py").write_text(
        "import tunecache as t\n"
        "async def use(key: t.Key) -> None:\n"
        "    reveal_type(t.Client().get(key))\n"
        "    reveal_type((await t.AsyncClient().put(key, 'x', replace=True)).digest)\n"
        "    await t.AsyncClient().bump(too=1)\n"
    )
    check = [sys.executable, "-m", "mypy", "--strict", "use.py"]
    lines = subprocess.run(check, cwd=tmp_path, capture_output=True, text=True).stdout.replace(
        "builtins.", ""
    )
    assert '3: note: Revealed type is "str | bytes | None"' in lines
    assert '4: note: Revealed type is "str"' in lines
    assert '5: error: Unexpected keyword argument "too"' in lines


def test_client_can_be_sent_to_another_process(ns):
    with Client(ns.server.url, namespace=ns.name) as client:
        client.put(A, gemm(1))
        assert pickle.loads(pickle.dumps(client)).get(A) == gemm(1)


def test_argument_of_the_wrong_type_is_a_tunecache_error(client):
    with pytest.raises(tunecache.InvalidInputError, match="label n must be text"):
        client.put(A, gemm(1), labels={"n": 1})
    with pytest.raises(tunecache.InvalidInputError, match="result must be text or bytes, not dict"):
        client.put(A, {"gemm": 1})
    with pytest.raises(tunecache.InvalidInputError, match="timeout"):
        Client(timeout=None)
