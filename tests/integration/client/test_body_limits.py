"""Large calls through a gateway that limits the size of a request."""

import json

import pytest

import tunecache
from tests.support.machine import Machine, pretend_xla
from tests.support.nginx import Nginx
from tests.support.processes import needs, wait_until
from tests.support.proxy import faulty_proxy, once
from tests.support.samples import gemm
from tests.support.server import Server
from tunecache import Client, Key


@pytest.fixture
def ns(embedded):
    return embedded.namespace()


@pytest.fixture(scope="module")
def nginx(embedded):
    """It has nginx's default limit of 1 MB, and logs the status of each request."""

    def configure(port):
        return (
            "log_format statuses $status;"
            f"server {{ listen 127.0.0.1:{port}; access_log statuses.log statuses;"
            f"location / {{ proxy_pass {embedded.url}; }} }}"
        )

    with Nginx(configure) as running:
        yield running


def large_keys(count, size=10_000):
    return [Key("gpu", f"{number} {'x' * size}", 45) for number in range(count)]


@needs("nginx")
def test_calls_are_split_for_nginx_and_the_size_is_remembered(ns, nginx):
    keys = large_keys(300)
    results = [gemm(number + 1) for number in range(300)]
    log = nginx.folder / "statuses.log"
    with Client(nginx.url, namespace=ns.name) as client:
        written = client.put_many(zip(keys, results, strict=True))
        assert [(entry.digest, entry.status) for entry in written] == [(key.digest, "stored") for key in keys]
        refusals = log.read_text().count("413")
        assert client.get_many(keys) == results
        assert log.read_text().count("413") == refusals > 0
    with Client(nginx.url, namespace=ns.name) as client:
        assert client.get_many(keys) == results


@needs("nginx")
def test_push_and_replace_work_through_nginx(ns, nginx, tmp_path):
    keys = large_keys(250)
    lines = [json.dumps({"device": "gpu", "hlo": key.hlo, "version": 45, "result": gemm(1)}) for key in keys]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    pushed = ns.cli_json("push", tmp_path / "a.jsonl", "--url", nginx.url)
    assert pushed["counts"]["stored"] == 250
    with Client(nginx.url, namespace=ns.name) as client:
        written = client.put_many(dict.fromkeys(keys, gemm(2)), replace=True, if_epoch=pushed["epoch"])
    assert [entry.status for entry in written] == ["replaced"] * 250


@needs("nginx")
def test_entry_that_nginx_refuses_is_not_called_too_large_for_the_server(ns, nginx):
    keys = [*large_keys(3), Key("gpu", '"' * 600_000, 45)]  # Escaping doubles its size.
    with Client(nginx.url, namespace=ns.name) as client:
        with pytest.raises(tunecache.TunecacheError, match=r"after 3 of 4 .*client_max_body_size") as caught:
            client.put_many(dict.fromkeys(keys, gemm(1)))
        assert (type(caught.value).__name__, caught.value.status) == ("GatewayError", 413)
        assert client.get_many(keys[:3]) == [gemm(1)] * 3
        assert client.get_or_tune(keys[3], lambda: gemm(2)) == gemm(2)


def test_calls_are_split_for_a_gateway_that_closes_the_connection(ns):
    keys = large_keys(30)
    with (
        faulty_proxy(ns.server, lambda path: None, max_body_bytes=100_000) as url,
        Client(url, namespace=ns.name, timeout=4) as client,
    ):
        client.put_many(dict.fromkeys(keys, gemm(1)))
        assert client.get_many(keys) == [gemm(1)] * 30
        with pytest.raises(tunecache.TunecacheError, match="closes the connection") as caught:
            client.put(*large_keys(1, 200_000), gemm(1))
        assert caught.value.status == 413


def test_calls_are_split_when_the_limits_of_the_server_were_lowered(ns):
    keys = large_keys(20, 100)
    with Server(max_keys=3, max_item_bytes=1000) as strict:
        # The client learns the limits of one replica, and its other requests reach a stricter one.
        class Replicas:
            http = ns.server.http

        def route(path):
            Replicas.http = ns.server.http if path == "/v1/limits" else strict.http

        with faulty_proxy(Replicas, route) as url, Client(url) as client:
            client.put_many(dict.fromkeys(keys, gemm(1)))
            assert client.get_many(keys) == [gemm(1)] * 20
            with pytest.raises(tunecache.TooLargeError, match="after 20 of 21"):
                client.put_many(dict.fromkeys([*keys, *large_keys(1, 2000)], gemm(1)))
            assert client.get_or_tune(*large_keys(1, 2000), lambda: gemm(2)) == gemm(2)


def test_job_report_that_a_gateway_refuses_is_sent_again_with_its_counts_whole(ns, tmp_path):
    with faulty_proxy(ns.server, once("/jobs", 413)) as url:
        completed = Machine(ns, tmp_path).run("--url", url, "--", *pretend_xla())
    assert not completed.warnings
    wait_until(lambda: ns.get("stats")["misses"] == 58, "the report to be counted")
