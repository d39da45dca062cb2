import subprocess
import sys

import pytest

from tests.support.processes import free_port
from tests.support.samples import CLASSIC, FINGERPRINT, entry, gemm
from tests.support.server import Server, run


def test_ls_pages_filters_and_names_devices(ns):
    ns.write(*map(entry, range(1500)))
    ns.cli("push", CLASSIC, FINGERPRINT)
    assert len(ns.cli_json("ls")["entries"]) == 1578
    assert len(ns.cli_json("ls", "--limit", 1001, "--since", "1h")["entries"]) == 1001
    rows = ns.cli("ls", "--kind", "xla-fingerprint").stdout.splitlines()[1:]
    assert (len(rows), all("  NVIDIA H100 80GB HBM3, DNN 9.10.0  " in row for row in rows)) == (20, True)
    assert "No entries match" in ns.cli("ls", "--until", "2020-01-01").stderr


@pytest.mark.parametrize("digest", ["-hcms" + "a" * 38, "--" + "a" * 41])
def test_digest_may_start_with_a_dash(ns, digest):
    ns.write({"digest": digest, "result": gemm(1)}, {"digest": digest, "result": gemm(2)})
    shown = ns.cli("show", digest).stdout
    assert f"result    {gemm(1)}" in shown
    assert f"conflict  {gemm(2)}" in shown
    assert ns.cli_json("invalidate", "--digest", digest, "--yes")["invalidated"] == 1
    assert "no entry" in ns.cli("show", digest, status=1).stderr


def test_users_text_cannot_drive_the_terminal(ns):
    (written,) = ns.write(entry("\x1b]0;x\x07", device="\x9b2J\n"), labels={"a": "\rb"})["results"]
    shown = ns.cli("ls").stdout + ns.cli("show", written["digest"]).stdout
    assert shown.replace("\n", "").isprintable()
    assert r"\x9b2J\n" in shown


@pytest.mark.parametrize(
    ("command", "plan"), [(["bump"], "from 22 to 23"), (["invalidate", "--version", 45], "2 entries")]
)
def test_destructive_command_shows_its_plan_and_asks(ns, command, plan):
    ns.write(entry("a"), entry("b"))
    for answer in ("", "n\n"):
        assert plan in ns.cli(*command, input=answer, status=1).stderr
    assert ns.results(entry("a")) == [gemm(1)]
    ns.cli(*command, input="y\n")
    assert ns.results(entry("a")) == [None]


def test_dry_run_and_a_refused_bump_change_nothing(ns):
    ns.write(entry("a"))
    assert "Would invalidate 1 entry" in ns.cli("invalidate", "--device", "gpu", "--dry-run").stdout
    assert "say what to invalidate" in ns.cli("invalidate", "--yes", status=1).stderr
    assert "higher" in ns.cli("bump", "--to", 22, "--yes", status=1).stderr
    assert ns.results(entry("a")) == [gemm(1)]
    assert ns.cli_json("bump", "--to", 30, "--yes")["version"] == 30


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (["ls"], {"url": "localhost:8731"}, "http://HOST:PORT"),
        (["ls"], {"namespace": "a/b"}, "must be 1 to 63"),
        (["ls", "--device", "\udcff"], {}, "not valid Unicode"),
        (["migrate"], {"database_url": "mysql://host/db"}, "postgresql://"),
        (["serve"], {"redis_url": "localhost"}, "TUNECACHE_REDIS_URL"),
        (["serve"], {"max_keys": "many"}, "TUNECACHE_MAX_KEYS"),
        (["serve", "--workers", 2], {}, "SQLite serves one process"),
    ],
    ids=str,
)
def test_bad_setting_is_explained(tmp_path, arguments, settings, message):
    assert message in run(*arguments, cwd=tmp_path, status=1, **settings).stderr


def test_unreachable_database_is_explained_without_its_password():
    refusal = run(
        "migrate", database_url=f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db", status=1
    ).stderr
    assert "cannot use the Postgres database db" in refusal
    assert "hunter2" not in refusal


def test_sqlite_file_serves_one_process_and_outlives_it():
    with Server() as server:
        ns = server.namespace()
        ns.write(entry("a"))
        assert "in use by another" in run("serve", "--port", free_port(), cwd=server.folder, status=1).stderr
        server.stop()
        assert ns.on(server.start()).results(entry("a")) == [gemm(1)]


def test_client_never_loads_the_server_side():
    probe = (
        "import sys, tunecache.cli.main, tunecache.agent.agent; tunecache.AsyncClient; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout
    assert "httpx" in loaded.split()
    assert not {"fastapi", "pydantic", "sqlalchemy", "redis"} & set(loaded.split())


@pytest.mark.parametrize(
    "arguments",
    [["push", ""], ["pull", ""], ["invalidate", "--version", 1, "--version", 45, "--yes"]],
    ids=str,
)
def test_ambiguous_command_line_is_refused(ns, tmp_path, arguments):
    ns.write(entry("a"))
    ns.cli(*arguments, cwd=tmp_path, status=2)
    assert (ns.results(entry("a")), list(tmp_path.iterdir())) == ([gemm(1)], [])


@pytest.mark.parametrize("line", ["ls >/dev/full", "push - <&-", "bump <&-"])
def test_broken_standard_stream_is_an_error_and_no_crash(ns, line):
    ns.write(entry("a"))
    assert (
        "Error"
        in run(
            command=["sh", "-c", f'unset PYTHONUNBUFFERED; "$@" {line}', "sh", *ns.server.command],
            url=ns.server.url,
            namespace=ns.name,
            status=1,
        ).stderr
    )


def test_port_in_use_is_explained(embedded, tmp_path):
    assert "--port" in run("serve", "--port", embedded.port, cwd=tmp_path, status=1).stderr


def test_database_url_may_have_psqls_parameters(postgres):
    url = postgres.new_database()
    run("migrate", database_url=f"{url}?sslmode=disable&connect_timeout=5")
    assert "sslmod" in run("migrate", database_url=f"{url}?sslmod=disable", status=1).stderr
