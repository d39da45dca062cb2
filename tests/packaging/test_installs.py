"""Tests of the project as a new user installs it, outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.artifacts import ArtifactClient, blob_files
from tests.support.machine import without_details
from tests.support.plugin_steps import PROGRAM
from tests.support.processes import ROOT
from tests.support.samples import entry, gemm
from tests.support.server import Server, environment
from tunecache.formats import pull_marks

pytestmark = pytest.mark.packaging


def shell(script, cwd, **settings):
    done = subprocess.run(
        ["bash", "-ec", script], cwd=cwd, env=environment(**settings), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module", params=["wheel", "git"])
def venv(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    source = f"git+file://{ROOT}"
    if request.param == "wheel":
        # This builds the wheel from the source distribution, so it checks that both are complete.
        subprocess.run(
            [sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True, capture_output=True
        )
        (source,) = folder.glob("*.whl")
    shell(
        f"'{sys.executable}' -m venv .venv && .venv/bin/pip install -c '{ROOT}/constraints.txt' '{source}'",
        folder,
    )
    return folder / ".venv"


def test_quick_start_works_as_typed(venv, new_storage, tmp_path):
    readme = (ROOT / "README.md").read_text()
    serve, with_curl, with_cli = re.findall(r"```sh\n(.*?)```", readme, re.S)
    (documented,) = re.findall(r"```json\n(.*?)\n```", readme, re.S)
    assert serve == "make serve\n"
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / ".venv").symlink_to(venv)
    with Server(command=[venv / "bin/tunecache"], **{**new_storage(), "admin_token": None}) as server:
        output = shell(with_curl.replace("http://127.0.0.1:8731", server.url), tmp_path)
        assert re.sub(r'"epoch":"\w+"', '"epoch":"…"', output).rstrip().endswith(documented)
        assert json.loads(documented)["results"][0]["result"] in shell(with_cli, tmp_path, url=server.url)
        pulled = (tmp_path / "results.pb").read_bytes()
        assert pulled.startswith(server.namespace("default").export()[0])
        assert pull_marks.epoch_in(pulled) in output
        for page in ("/", "/docs"):
            html = server.http.get(page).raise_for_status().text
            for asset in re.findall(r'"(/static/[^"]+)"', html):
                assert server.http.get(asset).status_code == 200


def test_install_turns_plugins_on_as_python_starts(venv, tmp_path):
    (tmp_path / "helion.py").touch()
    assert "the helion plugin is off" in shell(
        f"'{venv}/bin/python' -c 'import helion' 2>&1", tmp_path, plugins="all"
    )


def test_dockerfile_and_compose_commands_work_outside_docker(postgres, redis, tmp_path):
    dockerfile = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    context = tmp_path / "src"
    prefix = str(tmp_path / "opt")
    context.mkdir()
    for name in re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text()):
        copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
        copy(ROOT / name, context / name)
    install = re.search(r"(?m)^RUN python (.*)", dockerfile)[1].replace("/opt/tunecache", prefix)
    shell(f"'{sys.executable}' {install}", context)
    shutil.rmtree(context)

    health, entry_point, command = (
        json.loads(array) for array in re.findall(r"(?:CMD|ENTRYPOINT) (\[.*\])", dockerfile)
    )
    service = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["tunecache"]
    compose_environment = service["environment"]
    (volume,) = re.findall(r"(?m)^VOLUME (.*)", dockerfile)
    assert service["volumes"] == [f"artifacts:{volume}"]
    assert all(":?" in compose_environment[secret] for secret in ("TUNECACHE_ADMIN_TOKEN", "PGPASSWORD"))
    local = {"admin_token": "secret", "database_url": postgres.new_database(), "redis_url": redis.url}
    local["artifact_url"] = tmp_path / Path(compose_environment["TUNECACHE_ARTIFACT_URL"]).relative_to(volume)
    assert {name for name in compose_environment if name.startswith("TUNECACHE_")} == {
        f"TUNECACHE_{name.upper()}" for name in local
    }
    assert command[0] == "serve"
    server = Server(*command[1:], command=[f"{prefix}/bin/{entry_point[0]}"], **local)

    def healthy():
        check = [argument.replace("8731", str(server.port)) for argument in health]
        return (
            subprocess.run(check, env={**os.environ, "PATH": f"{prefix}/bin"}, capture_output=True).returncode
            == 0
        )

    assert not healthy()
    with server:
        assert healthy()
        ns = server.namespace()
        ns.write(entry("a"))
        assert ns.results(entry("a")) == [gemm(1)]
        job = ArtifactClient(ns)
        assert (job.upload("step"), job.load("step"), len(blob_files(ns))) == ("stored", b"step", 1)
        check_jobset_of_the_jax_guide(prefix, server.namespace(), tmp_path)


def check_jobset_of_the_jax_guide(prefix, ns, folder):
    """Run the JobSet's commands. `prefix` stands for tunecache's image, and an empty venv for the job's."""
    (manifest,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/guides/jax.md").read_text(), re.S)
    pod = yaml.safe_load(manifest)["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"]
    (tools := folder / "tools").mkdir()
    shell(f"'{sys.executable}' -m venv --without-pip image", folder)
    (folder / "train.py").write_text(
        "import importlib.util, runpy, sys\n"
        "assert not any(map(importlib.util.find_spec, ['tunecache', 'httpx']))\n"
        f"sys.argv.append('put:kernel:8'); runpy.run_path({PROGRAM[1]!r})"
    )
    variables = environment(url=ns.server.url, token=ns.server.token, namespace=ns.name, dir=folder / "state")
    variables["PATH"] = f"{folder}/image/bin:{variables['PATH']}"
    for (container,) in (pod["initContainers"], pod["containers"]):
        command = [
            word.replace("/opt/tunecache", prefix).replace("/tools", str(tools))
            for word in container["command"]
        ]
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    assert without_details(done.stderr.splitlines()) == ["tunecache: 0 reused, 1 tuned and shared"]
