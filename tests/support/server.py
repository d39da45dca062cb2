"""Starts a real tunecache server, and calls it through HTTP and through the command line."""

import json
import os
import subprocess
import sys
import uuid

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support import forks
from tests.support.processes import Process

# Set TEST_COMMAND to the path of an installed `tunecache` to test that one instead.
_MODULE = (sys.executable, "-m", "tunecache")
COMMAND = (os.environ["TEST_COMMAND"],) if "TEST_COMMAND" in os.environ else _MODULE
_NEED_A_NEW_PROCESS = {"run", "doctor", "demo", "--workers"}


def environment(**settings):
    """Return this process's environment, with only the given TUNECACHE_ settings."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TUNECACHE_")}
    variables = {
        f"TUNECACHE_{name.upper()}": str(value) for name, value in settings.items() if value is not None
    }
    return inherited | variables


def _can_fork(command, arguments):
    is_in_a_test = "PYTEST_CURRENT_TEST" in os.environ  # The benchmarks measure whole processes.
    return is_in_a_test and command == _MODULE and _NEED_A_NEW_PROCESS.isdisjoint(arguments)


def run(*arguments, command=COMMAND, cwd=None, input="", status=0, **settings):
    """Run a tunecache command, and check its exit status and that it printed no traceback."""
    arguments = [*map(str, arguments)]
    options = {"cwd": cwd, "env": environment(**settings), "timeout": 300}
    if not input and _can_fork(command, arguments):
        done = forks.run(arguments, **options)
    else:
        done = subprocess.run([*command, *arguments], input=input, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def bearer(token):
    return {"Authorization": f"Bearer {token['token']}"}


class Server(Process):
    """A `tunecache serve` process. Keyword arguments become its TUNECACHE_ settings."""

    faults_expected = False  # Unless this is set, a traceback in the server's log fails the test.

    def __init__(self, *arguments, command=COMMAND, **settings):
        super().__init__()
        self.command, self.arguments, self.settings = command, arguments, settings
        self.url = f"http://127.0.0.1:{self.port}"
        self.token = settings.get("admin_token")
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120, verify=False)

    def launch(self):
        arguments = [*map(str, ("serve", "--port", self.port, *self.arguments))]
        variables = environment(**self.settings)
        # A server that the test will break may get a signal while it starts, when a fork has no group yet.
        if not self.faults_expected and _can_fork(self.command, arguments):
            (log := self.folder / "log").touch()
            self.process = forks.Fork(arguments, cwd=self.folder, env=variables, outputs=[log, log])
        else:
            self.spawn([*self.command, *arguments], variables)

    def start(self):
        self.launch()
        return self.wait_ready(self.is_ready)

    def is_ready(self):
        try:
            return self.http.get("/readyz").status_code == 200
        except httpx.TransportError:
            return False

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    def namespace(self, name=None):
        return Namespace(self, name or f"test-{uuid.uuid4().hex[:12]}")

    def new_token(self, role, namespace="*", **fields):
        """Create a token. The response has its name in `name` and its secret in `token`."""
        body = {"name": f"{role}-{uuid.uuid4().hex[:8]}", "role": role, "namespace": namespace, **fields}
        return self.http.post("/v1/tokens", json=body).raise_for_status().json()

    def metric(self, name, **labels):
        """Return the sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.http.get("/metrics").raise_for_status().text)
        samples = [
            sample for family in families for sample in family.samples if sample.name == f"tunecache_{name}"
        ]
        assert samples, name
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def __exit__(self, *_):
        log = self.log()
        self.http.close()
        super().__exit__()
        assert "Traceback" not in log or self.faults_expected, log


class Namespace:
    """One namespace of a `Server`, with methods that send requests and check their status."""

    def __init__(self, server, name):
        self.server, self.name = server, name
        self.path = f"/v1/namespaces/{name}"

    def on(self, server):
        return Namespace(server, self.name)

    def request(self, method, route, status=200, **options):
        response = self.server.http.request(method, f"{self.path}/{route}".rstrip("/"), **options)
        assert status is None or response.status_code == status, response.text
        return response

    def get(self, route="", status=200, **params):
        return self.request("GET", route, status, params=params).json()

    def post(self, route, status=200, **body):
        return self.request("POST", route, status, content=json.dumps(body)).json()

    def write(self, *entries, status=200, **options):
        return self.post("entries", status, entries=entries, **options)

    def statuses(self, *entries, **options):
        return [result["status"] for result in self.write(*entries, **options)["results"]]

    def results(self, *keys):
        """Look up the keys, and return each one's result, or None for a miss."""
        keys = [{name: value for name, value in key.items() if not name.startswith("result")} for key in keys]
        return [
            result.get("result", result.get("result_base64"))
            for result in self.post("lookup", keys=keys)["results"]
        ]

    def upload(self, content, status=200, **params):
        return self.request("POST", "import", status, content=content, params=params).json()

    def export(self, **params):
        response = self.request("GET", "export", params=params)
        return response.content, json.loads(response.headers["tunecache-export"])

    def cli(self, *arguments, **options):
        server = self.server
        return run(
            *arguments,
            command=server.command,
            **{"url": server.url, "token": server.token, "namespace": self.name, **options},
        )

    def cli_json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json").stdout)
