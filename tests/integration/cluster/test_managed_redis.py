"""Redis as hosting services provide it: with TLS, ACLs, missing commands and a memory limit."""

import re

import pytest

from tests.support.certificates import self_signed
from tests.support.processes import ROOT, Redis, free_port, wait_until
from tests.support.samples import entry, gemm
from tests.support.server import Server, run


@pytest.fixture(scope="module")
def hosted(postgres):
    """A server with no memory tier, and a Redis that it reaches over TLS as the user `app`."""
    redis = Redis("--user", "app", "on", ">a#b?c", "~*", "+@all")
    certificate, key = self_signed(redis)
    port = free_port()
    redis.arguments += ("--tls-port", port, "--tls-auth-clients", "no")
    redis.arguments += ("--tls-cert-file", certificate, "--tls-key-file", key)
    url = f"rediss://app:a#b?c@127.0.0.1:{port}/0?ssl_ca_certs={certificate}"
    with redis:
        yield redis, {"database_url": postgres.new_database(), "redis_url": url, "memory_bytes": 0}


def documented_rules():
    (rules,) = re.findall(
        r"ACL SETUSER tunecache on >PASSWORD (.*)", (ROOT / "docs/reference/storage.md").read_text()
    )
    return rules


def wait_for_a_hit_in_redis(ns):
    def has_hit():
        assert ns.results(entry("a")) == [gemm(1)]
        return ns.server.metric("hits_total", namespace=ns.name, tier="redis") > before

    before = ns.server.metric("hits_total", namespace=ns.name, tier="redis")
    wait_until(has_hit, "a hit in Redis")


@pytest.mark.parametrize("rules", ["~tunecache:* +@all -@dangerous", "~tunecache:* +@all -@scripting", None])
def test_redis_is_filled_and_read_under_acls(hosted, rules):
    redis, settings = hosted
    rules = rules or documented_rules()
    redis.client.execute_command("ACL", "SETUSER", "app", "resetkeys", "-@all", *rules.split())
    with Server(**settings) as server:
        ns = server.namespace()
        ns.write(entry("a"))
        wait_for_a_hit_in_redis(ns)
        assert server.http.get("/readyz").json()["redis"] == "up"


def test_full_redis_that_may_not_evict_is_still_read(postgres):
    with (
        Redis("--rename-command", "EVAL", "", "--rename-command", "INFO", "") as redis,
        Server(database_url=postgres.new_database(), redis_url=redis.url, memory_bytes=0) as server,
    ):
        ns = server.namespace()
        ns.write(entry("a"), entry("b"))
        wait_for_a_hit_in_redis(ns)
        redis.client.config_set("maxmemory-policy", "noeviction", "maxmemory", 1)
        wait_until(lambda: ns.results(entry("b")) and "refuses writes" in server.log(), "a refused write")
        wait_for_a_hit_in_redis(ns)
        (about_memory,) = (line for line in server.log().splitlines() if "maxmemory" in line)
        assert "serves only what it has" in about_memory


def test_unknown_option_in_the_url_is_refused_at_the_start(redis):
    refusal = run("serve", "--port", free_port(), redis_url=f"{redis.url}?family=6", status=1).stderr
    assert "TUNECACHE_REDIS_URL: the option 'family' is unknown" in refusal
