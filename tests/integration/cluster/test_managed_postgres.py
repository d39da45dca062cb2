"""Postgres as hosting services provide it: their URLs, their limits and their failovers."""

import asyncio
import json
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import asyncpg
import pytest

from tests.support.certificates import self_signed
from tests.support.processes import PgBouncer, Postgres, sql, wait_until
from tests.support.samples import entry, gemm
from tests.support.server import Server, run
from tunecache.core.errors import InvalidInputError
from tunecache.store import engines


@pytest.fixture(scope="module")
def hosted():
    """A Postgres that wants TLS and a password from the role `app`."""
    postgres = Postgres()
    postgres.certificate, key = self_signed(postgres)
    postgres.settings |= {"ssl": "on", "ssl_cert_file": postgres.certificate, "ssl_key_file": key}
    rules = "hostssl all app 127.0.0.1/32 scram-sha-256\nhost all test 127.0.0.1/32 trust\n"
    (postgres.folder / "data/pg_hba.conf").write_text(rules)
    with postgres:
        sql(postgres.url(), "CREATE ROLE app LOGIN SUPERUSER PASSWORD 'a#b?c'")
        yield postgres


def query(url, statement):
    async def ask():
        connection = await engines.locate(url).connect()
        try:
            return await connection.fetchval(statement)
        finally:
            await connection.close()

    return asyncio.run(ask())


def causes(server):
    return [json.loads(line).get("cause", "") for line in server.log().splitlines()]


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1:{port}/postgres?sslmode=require&channel_binding=prefer&gssencmode=disable",
        "127.0.0.1:{port}/postgres?keepalives=1&keepalives_idle=30&tcp_user_timeout=1000&connect_timeout=10",
        "127.0.0.1:{port}/postgres?sslrootcert=system",
        "127.0.0.1:{port}/postgres?sslmode=verify-full&sslrootcert={certificate}&target_session_attrs=any",
        "127.0.0.1:{port}/postgres?ssl=true&application_name=mine&client_encoding=auto",
        "db.invalid:{port}/postgres?hostaddr=127.0.0.1&sslmode=require",
        "?host=127.0.0.1&port={port}&dbname=postgres&options=-c%20search_path%3Dpublic",
    ],
)
def test_url_that_psql_accepts_connects_over_tls(hosted, monkeypatch, address):
    monkeypatch.setenv("SSL_CERT_FILE", str(hosted.certificate))
    url = "postgresql://app:a#b?c@" + address.format(port=hosted.port, certificate=hosted.certificate)
    assert query(url, "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()") is True


def test_system_roots_refuse_a_certificate_that_they_did_not_sign(hosted):
    url = f"postgresql://app:a#b?c@127.0.0.1:{hosted.port}/postgres?sslrootcert=system"
    assert "certificate verify failed" in run("migrate", database_url=url, status=1).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("sslmode=require&channel_binding=require", "channel_binding, .* use sslmode=verify-full"),
        ("require_auth=scram-sha-256", "require_auth, .* use sslmode=verify-full"),
        ("gssencmode=require", "gssencmode, .* use sslmode=verify-full"),
        ("sslmode=require&sslrootcert=system", "needs sslmode=verify-full"),
        ("sslmode=verify-full&hostaddr=127.0.0.1", "hostaddr, .* /etc/hosts"),
        ("target_session_attrs=standby", "selects a standby"),
    ],
)
def test_security_option_that_cannot_be_enforced_is_refused_by_name(hosted, options, message):
    with pytest.raises(InvalidInputError, match=message):
        query(f"{hosted.url()}?{options}", "SELECT 1")


def test_missing_certificate_file_is_named(hosted):
    with pytest.raises(ConnectionError, match=r"/absent\.pem does not exist"):
        query(f"{hosted.url()}?sslmode=verify-ca&sslrootcert=/absent.pem", "SELECT 1")


def test_silent_first_host_does_not_hide_the_second(postgres):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hosts = f"127.0.0.1:{silent.getsockname()[1]},127.0.0.1:{postgres.port}"
        assert query(f"postgresql://test@{hosts}/postgres?connect_timeout=1", "SELECT 1") == 1


@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "pgbouncer"])
def test_replica_is_unready_while_its_connections_are_read_only_and_then_recovers(pooled):
    with (
        Postgres() as postgres,
        PgBouncer(postgres) as bouncer,
        Server(database_url=(bouncer if pooled else postgres).url()) as server,
    ):
        ns = server.namespace()
        ns.write(entry("a"))
        postgres.configure("default_transaction_read_only", "on")
        wait_until(lambda: not server.is_ready(), "the replica to notice")
        assert "read-only" in server.http.get("/readyz").json()["detail"]
        ns.write(entry("b"), status=503)
        # A node that takes no writes may be behind, so it is not even asked for a miss.
        ns.post("lookup", 503, keys=[{"digest": "m" * 43}])
        wait_until(lambda: any("read-only" in cause for cause in causes(server)), "the log line")
        postgres.configure("default_transaction_read_only", "off")
        wait_until(server.is_ready, "the replica to recover")
        assert ns.statuses(entry("a"), entry("b")) == ["exists", "stored"]


def test_full_disk_and_too_many_connections_are_named(postgres):
    url = postgres.new_database()
    sql(url, "CREATE ROLE limited LOGIN")
    sql(url, "GRANT ALL ON SCHEMA public TO limited")
    with Server(database_url=url.replace("test@", "limited@")) as server:
        ns = server.namespace()
        ns.write(entry("a"))
        # A test cannot fill a disk, so a trigger raises the error that Postgres raises then.
        body = "BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END"
        sql(url, f"CREATE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS $${body}$$")
        sql(url, "CREATE TRIGGER no_space BEFORE INSERT ON entries EXECUTE FUNCTION no_space()")
        assert "its disk is full" in ns.write(entry("b"), status=503)["detail"]
        wait_until(lambda: "DiskFullError: No space left on device" in causes(server), "the log line")

        sql(url, "ALTER ROLE limited CONNECTION LIMIT 0")
        assert "too many connections" in ns.get("export", 503)["detail"]
        wait_until(
            lambda: any("too many connections for role" in cause for cause in causes(server)), "the log"
        )
        assert ns.results(entry("a")) == [gemm(1)]


def test_mistake_on_sqlite_is_an_internal_error_with_its_cause():
    with Server() as server:
        server.faults_expected = True
        with closing(sqlite3.connect(server.folder / "tunecache.db", timeout=60)) as database:
            database.execute("ALTER TABLE snapshots RENAME TO gone")
        server.namespace().post("snapshots", 500, name="job")
        wait_until(
            lambda: any("no such table: snapshots" in cause for cause in causes(server)), "the log line"
        )


def test_replica_waits_for_a_migration_despite_short_timeouts(postgres):
    url = postgres.new_database()
    database = url.rpartition("/")[2]
    waited = (
        "SELECT 1 FROM pg_stat_activity WHERE datname = $1 AND wait_event = 'advisory' "
        "AND clock_timestamp() - query_start > interval '1 s'"
    )

    async def migrate_behind_another_replica():
        other = await asyncpg.connect(url)
        await other.execute(f"SELECT pg_advisory_lock({int.from_bytes(b'tunecach')})")
        for name in ("statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout"):
            await other.execute(f"ALTER DATABASE {database} SET {name} = '500ms'")
        with ThreadPoolExecutor() as pool:
            migration = pool.submit(run, "migrate", database_url=url)
            await asyncio.to_thread(
                wait_until, lambda: migration.done() or sql(postgres.url(), waited, database), "the wait"
            )
            await other.close()
            migration.result()

    asyncio.run(migrate_behind_another_replica())
    assert sql(url, "SELECT count(*) FROM entries")[0][0] == 0
