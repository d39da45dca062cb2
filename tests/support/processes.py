"""Starts real Postgres, Redis and PgBouncer processes that belong to one test run."""

import asyncio
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import asyncpg
import pytest
import redis

ROOT = Path(__file__).parents[2]
_reservations = []


def which(name):
    """Return the path of a program, looking also where Debian and install-test-servers put it."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [os.environ["PATH"], *debian, "/usr/sbin", ROOT / ".tools/servers/bin"]
    return shutil.which(name, path=os.pathsep.join(map(str, folders)))


def needs(program):
    """Return a mark that skips a test if `program` is missing. In CI the test is never skipped."""
    return pytest.mark.skipif(
        not (which(program) or os.environ.get("CI")), reason=f"{program} is not installed"
    )


def find_program(name):
    path = which(name)
    assert path, f"{name} is not installed. Run scripts/install-test-servers."
    return path


def free_port():
    """Return a free port. It stays bound, which keeps it from others but lets a server listen on it."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    _reservations.append(reservation)
    return reservation.getsockname()[1]


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.03)
    return value


class Process:
    """A program in a process group of its own, with its output in a file."""

    def __init__(self, *, unprivileged=False):
        self.folder = Path(tempfile.mkdtemp(prefix="tunecache-test-"))
        self.port = free_port()
        self.process = None
        self.as_user = {}
        # Postgres and PgBouncer refuse to run as root.
        if unprivileged and os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self.as_user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def spawn(self, command, env=None):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self.as_user,
            )

    def wait_ready(self, is_ready):
        def ready():
            assert self.process.poll() is None, self.log()
            return is_ready()

        wait_until(ready, f"{type(self).__name__} to start")
        return self

    def log(self):
        return (self.folder / "log").read_text()

    def signal(self, number):
        os.killpg(self.process.pid, number)

    def kill(self):
        if self.process and self.process.poll() is None:
            self.signal(signal.SIGKILL)
            self.process.wait()

    @contextmanager
    def paused(self):
        self.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.signal(signal.SIGCONT)


def sql(url, statement, *arguments):
    async def run():
        connection = await asyncpg.connect(url, statement_cache_size=0)
        try:
            return await connection.fetch(statement, *arguments)
        finally:
            await connection.close()

    return asyncio.run(run())


def _accepts_queries(url):
    try:
        return sql(url, "SELECT 1")
    except (OSError, asyncpg.PostgresError):
        return False


class Postgres(Process):
    """A Postgres server with a new, empty data directory."""

    def __init__(self, *, standby_of=None, **settings):
        super().__init__(unprivileged=True)
        self.settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", **settings}
        self.bin = Path(find_program("initdb")).resolve().parent
        if standby_of:
            backup = [
                self.bin / "pg_basebackup",
                "-D",
                "data",
                "-d",
                standby_of.url(),
                "-R",
                "-N",
                "-c",
                "fast",
            ]
            subprocess.run(backup, cwd=self.folder, check=True, capture_output=True, **self.as_user)
            return
        initdb = [self.bin / "initdb", "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale"]
        subprocess.run(
            [*initdb, "--no-sync"], cwd=self.folder, check=True, capture_output=True, **self.as_user
        )

    def url(self, database="postgres"):
        return f"postgresql://test@127.0.0.1:{self.port}/{database}"

    def start(self):
        settings = [f"--{name}={value}" for name, value in self.settings.items()]
        self.spawn([self.bin / "postgres", "-D", "data", "-p", self.port, *settings])
        return self.wait_ready(lambda: _accepts_queries(self.url()))

    def configure(self, name, value):
        """Change a setting of the running server."""
        sql(self.url(), f"ALTER SYSTEM SET {name} = '{value}'")
        sql(self.url(), "SELECT pg_reload_conf()")
        wait_until(lambda: sql(self.url(), f"SHOW {name}")[0][0] == value, f"{name} to change")

    def wait_for_standby(self):
        """From now on, acknowledge a commit only once the standby has it."""
        self.configure("synchronous_standby_names", "*")
        in_sync = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync' AND state = 'streaming'"
        wait_until(lambda: sql(self.url(), in_sync), "the standby to catch up")
        # The standby has everything that was committed earlier once it has this.
        sql(self.url(), "SELECT pg_logical_emit_message(true, 'test', '')")

    def fail_over_to(self, standby):
        """Crash, promote the standby, and come back read-only, with the data that this server had."""
        self.kill()
        standby.configure("synchronous_standby_names", "")
        assert sql(standby.url(), "SELECT pg_promote()")[0][0]
        (self.folder / "data/standby.signal").touch()
        self.start()

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        sql(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)

    def kill(self):
        """Simulate a crash. Every process quits at once, and the next start recovers from the log."""
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()

    def signal(self, number):
        # Each backend leads a process group of its own.
        self.process.send_signal(number)
        children = subprocess.run(
            [find_program("pgrep"), "-P", str(self.process.pid)], capture_output=True, text=True
        )
        for child in children.stdout.split():
            with suppress(ProcessLookupError):
                os.kill(int(child), number)


class PgBouncer(Process):
    """A PgBouncer in transaction mode, in front of a `Postgres`."""

    def __init__(self, postgres):
        super().__init__(unprivileged=True)
        (self.folder / "users").write_text('"test" ""\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 3\n"
            "server_round_robin = 1\n"
        )

    def url(self, database="postgres"):
        return f"postgresql://test@127.0.0.1:{self.port}/{database}"

    def start(self):
        self.spawn([find_program("pgbouncer"), "pgbouncer.ini"])
        return self.wait_ready(lambda: _accepts_queries(self.url()))


class Redis(Process):
    """A Redis server, which can be a node of a Redis Cluster."""

    def __init__(self, *arguments, clustered=False):
        super().__init__()
        self.arguments = arguments
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url, socket_timeout=5, retry=None)
        self.bus_port = free_port() if clustered else None

    def start(self):
        cluster = ["--cluster-enabled", "yes", "--cluster-port", self.bus_port] if self.bus_port else []
        self.spawn(
            [
                find_program("redis-server"),
                "--bind",
                "127.0.0.1",
                "--port",
                self.port,
                "--save",
                "",
                *cluster,
                *self.arguments,
            ]
        )
        return self.wait_ready(self._responds_to_ping)

    def _responds_to_ping(self):
        try:
            return self.client.ping()
        except redis.RedisError:
            return False


def join_cluster(nodes):
    addresses = [f"127.0.0.1:{node.port}" for node in nodes]
    create = [find_program("redis-cli"), "--cluster", "create", *addresses, "--cluster-yes"]
    subprocess.run(create, check=True, capture_output=True, timeout=60)
    wait_until(
        lambda: all(node.client.execute_command("CLUSTER INFO")["cluster_state"] == "ok" for node in nodes),
        "the cluster to form",
    )
