import json
import re
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support.processes import ROOT, Postgres, Process, find_program, wait_until
from tests.support.samples import entry
from tests.support.server import Server

RULES = ROOT / "deploy/alerts.yml"


class Prometheus(Process):
    def __init__(self, servers, token):
        super().__init__()
        job = {
            "job_name": "tunecache",
            "authorization": {"credentials": token},
            "static_configs": [{"targets": [f"127.0.0.1:{server.port}" for server in servers]}],
        }
        intervals = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config = {"global": intervals, "rule_files": [str(RULES)], "scrape_configs": [job]}
        (self.folder / "prometheus.yml").write_text(yaml.safe_dump(config))

    def start(self):
        options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        self.spawn([find_program("prometheus"), *options, f"--web.listen-address=127.0.0.1:{self.port}"])
        return self.wait_ready(lambda: "ready to receive" in self.log())

    def query(self, expression):
        response = httpx.get(
            f"http://127.0.0.1:{self.port}/api/v1/query", params={"query": expression}
        ).json()
        assert response["status"] == "success", response
        return response["data"]["result"]


def promtool(*arguments, **options):
    done = subprocess.run([find_program("promtool"), *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_fires_when_it_should():
    promtool("check", "rules", RULES)
    promtool("test", "rules", cases := Path(__file__).with_name("alerts_test.yml"))
    assert set(re.findall(r"Tunecache\w+", RULES.read_text())) == set(
        re.findall(r"Tunecache\w+", cases.read_text())
    )


@pytest.mark.cluster
def test_panels_and_alerts_work_on_a_live_scrape_of_several_workers(postgres, redis):
    settings = {"database_url": postgres.new_database(), "redis_url": redis.url, "admin_token": "secret"}
    with (
        Server("--workers", 2, **settings, quotas="*=1") as first,
        Server(**settings, quotas="*=1") as second,
        Prometheus([first, second], first.new_token("read")["token"]) as prometheus,
    ):
        ns = first.namespace("default")
        ns.write(entry("a"))
        wait_until(lambda: len(prometheus.query("tunecache_refused_total")) == 2, "a first scrape")
        for _ in range(40):  # Each request opens a new connection, which either worker may accept.
            ns.request(
                "POST",
                "lookup",
                json={"keys": [{"device": "gpu", "hlo": "hlo a", "version": 45}]},
                headers={"Connection": "close"},
            )
        ns.results(entry("b"))
        ns.write(entry("b"), status=507)
        ns.post("bump")
        wait_until(
            lambda: len(prometheus.query("sum by (instance) (tunecache_hits_total) == 40")) == 2, "the hits"
        )
        wait_until(lambda: prometheus.query('ALERTS{alertname="TunecacheQuotaRefusesWrites"}'), "the alert")
        promtool("check", "metrics", input=(scrape := first.http.get("/metrics").text))
        assert first.metric("processes") == 3
        assert "gpu" not in scrape
        for name in re.findall(r"tunecache_\w+", RULES.read_text()):
            assert prometheus.query(name), name
        panels = json.loads((ROOT / "deploy/grafana.json").read_text())
        queries = [target for panel in panels["panels"] for target in panel["targets"]] + panels[
            "annotations"
        ]["list"]
        for query in queries:
            expression = query["expr"].replace("$namespace", ".+").replace("$__rate_interval", "5m")
            wait_until(lambda expression=expression: prometheus.query(expression), expression)


def test_metrics_show_an_outage_and_counts_from_it_are_saved_afterwards():
    with Postgres() as postgres, Server(database_url=postgres.url()) as server:
        ns = server.namespace("default")
        ns.write(entry("a"))
        ns.results(entry("a"))
        postgres.kill()
        for _ in range(3):
            ns.results(entry("a"))
            assert server.metric("database_up") == 0
        postgres.start()
        assert (server.metric("database_up"), server.metric("hits_total")) == (1, 4)


def test_log_is_json_with_request_ids_and_no_secrets(postgres):
    url = postgres.new_database().replace("test@", "test:database-secret@")
    with Server(database_url=url, admin_token="admin-secret") as server:
        ns = server.namespace("default")
        given = ns.request("POST", "bump", headers={"X-Request-Id": "build-7"}).headers["X-Request-Id"]
        wrong = {"Authorization": "Bearer wrong-secret", "X-Request-Id": 'not "fit"'}
        made = ns.request("GET", "entries/path-secret", 401, params={"token": "query-secret"}, headers=wrong)
        ns.results(entry("a"))
        server.stop()
        lines = [json.loads(line) for line in server.log().splitlines()]
        assert all({"time", "level", "message"} <= line.keys() for line in lines)
        requests = [
            (line["request_id"], line["route"], line["status"], line.get("caller"))
            for line in lines
            if line["message"] == "request"
        ]
        assert given == "build-7"
        assert requests == [
            (given, "bump", 200, "admin"),
            (made.headers["X-Request-Id"], "get_entry", 401, None),
        ]
        assert "secret" not in server.log() and "fit" not in server.log()
