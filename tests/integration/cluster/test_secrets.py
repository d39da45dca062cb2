"""No log line, error or page may show a part of a password or a token, however awkward it is."""

import asyncio
import logging
import traceback
from urllib.parse import quote

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from tests.support.processes import Postgres, Redis, sql
from tests.support.server import Server
from tunecache import Client
from tunecache.core.errors import TunecacheError
from tunecache.service.migrations import migrate
from tunecache.service.settings import load_settings
from tunecache.store import engines
from tunecache.store.tiers.redis import RedisTier

# A secret is made of parts that occur in no message, joined by characters that mean something in a URL.
PARTS = ("Zq7x", "Wv9k", "48213")
separators = st.text("#?@/:&=%+ []\\'\"é,;", min_size=1, max_size=3) | st.sampled_from(
    ["%40", "%zz", "://", "?x="]
)
secrets = st.builds(
    lambda parts, between: "".join(map("".join, zip(parts, between, strict=True))),
    st.permutations(PARTS),
    st.tuples(separators, separators, st.just("") | separators),
)
reusing_fixtures = settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])


def assert_hidden(text):
    assert not [part for part in PARTS if part.lower() in text.lower()], text


def as_printed(error):
    return "".join(traceback.format_exception(error))


@pytest.fixture(scope="module")
def guarded_postgres():
    postgres = Postgres(password_encryption="md5")  # SCRAM is slow on purpose.
    rules = "host all test 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 md5\n"
    (postgres.folder / "data/pg_hba.conf").write_text(rules)
    with postgres:
        sql(postgres.url(), "CREATE ROLE app LOGIN")
        yield postgres


@reusing_fixtures
@given(password=secrets, ending=st.sampled_from(["", "?sslmode=disable", "?channel_binding=require"]))
@example(password="48213/Zq7x?x=Wv9k", ending="")
def test_wrong_database_password_is_never_shown(guarded_postgres, monkeypatch, password, ending):
    url = f"postgresql://app:{password}@127.0.0.1:{guarded_postgres.port}/postgres{ending}"
    monkeypatch.setenv("TUNECACHE_DATABASE_URL", url)
    with pytest.raises(
        TunecacheError, match=r"authentication failed|percent-encode|cannot enforce"
    ) as raised:
        asyncio.run(migrate(load_settings()))
    assert_hidden(as_printed(raised.value))


@reusing_fixtures
@given(password=secrets)
def test_right_database_password_works_encoded_and_mostly_as_it_is(guarded_postgres, password):
    async def connect(written, query=""):
        url = f"postgresql://app:{written}@127.0.0.1:{guarded_postgres.port}/postgres{query}"
        await (await engines.locate(url).connect()).close()

    sql(guarded_postgres.url(), f"ALTER ROLE app PASSWORD $quote${password}$quote$")
    asyncio.run(connect(quote(password, safe="")))
    if not {"/", "%"} & set(password):
        asyncio.run(connect(password))
    if not {"&", "%"} & set(password):
        asyncio.run(connect("", f"?password={password}"))
    sql(guarded_postgres.url(), "ALTER ROLE app PASSWORD 'another'")


@pytest.fixture(
    scope="module", params=[(), ("--rename-command", "HELLO", "", "--rename-command", "AUTH", "")]
)
def guarded_redis(request):
    """Redis quotes the arguments of a command that it does not know."""
    with Redis("--user", "app", "on", ">another", *request.param) as redis:
        yield redis


@reusing_fixtures
@given(password=secrets)
@example(password="48213#Zq7x")
def test_wrong_redis_password_is_never_shown(guarded_redis, monkeypatch, caplog, password):
    async def probe():
        tier = RedisTier(load_settings().redis_url)
        assert not await tier.is_up()
        await tier.close()

    caplog.clear()
    caplog.set_level(logging.DEBUG, "tunecache")
    monkeypatch.setenv("TUNECACHE_REDIS_URL", f"redis://app:{password}@127.0.0.1:{guarded_redis.port}/0")
    try:
        asyncio.run(probe())
        shown = caplog.text
    except TunecacheError as error:
        shown = as_printed(error)
    assert "Redis is unavailable" in shown or "percent-encode" in shown
    assert_hidden(shown)


def test_tokens_are_never_shown():
    with Server(admin_token="#?".join(PARTS), log_level="debug") as server:

        @settings(max_examples=40)
        @given(token=secrets)
        def send(token):
            header = {"Authorization": f"Bearer {token.strip()}".encode()}
            for response in (
                server.http.get("/v1/namespaces", headers=header),
                server.http.get("/", headers=header),
                server.http.get("/v1/limits", params={"token": token}),
                server.http.post("/sign-in", data={"token": token}),
                server.http.get("/"),
            ):
                assert_hidden(response.text + str(response.headers))
            for url, given_token in ((server.url, token), (server.url.replace("//", f"//me:{token}@"), None)):
                with (
                    pytest.raises(TunecacheError) as raised,
                    Client(url, token=given_token, timeout=1) as client,
                ):
                    client.get("m" * 43)
                assert_hidden(str(raised.value))

        send()
        assert_hidden(server.log())
