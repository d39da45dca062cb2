"""Starts the processes of one run."""

import secrets
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tests.faults.link import Link
from tests.support.processes import Postgres, Redis, free_port
from tests.support.server import Server

LEASE_SECONDS = 1


@dataclass
class Fleet:
    """The cluster under test: Postgres, Redis, three replicas and a spare."""

    postgres: Postgres  # A failover replaces it.
    standby_port: int  # The replicas that use no link have both ports in their URL.
    redis: Redis
    postgres_link: Link
    redis_link: Link
    replicas: list  # The first reaches Postgres and Redis through the links.
    spare: Server  # It runs only during the faults that add a replica.
    processes: ExitStack


@contextmanager
def running_fleet(command):
    with ExitStack() as stack:
        postgres, redis = stack.enter_context(Postgres()), stack.enter_context(Redis())
        postgres_link = stack.enter_context(Link(postgres.port))
        redis_link = stack.enter_context(Link(redis.port))
        token = secrets.token_hex(16)
        blobs = stack.enter_context(tempfile.TemporaryDirectory(prefix="tunecache-test-"))

        standby_port = free_port()

        def replica(to_postgres, to_redis):
            ports = [to_postgres.port, *([standby_port] if to_postgres is postgres else [])]
            hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
            server = Server(
                command=command,
                database_url=f"postgresql://test@{hosts}/postgres",
                redis_url=f"redis://127.0.0.1:{to_redis.port}/0",
                artifact_url=blobs,
                admin_token=token,
                lease_seconds=LEASE_SECONDS,
            )
            server.faults_expected = True  # The report shows its log next to the history.
            (server.folder / "log").touch()  # It is read on exit, even if the server never ran.
            return stack.push(server)

        replicas = [replica(postgres_link, redis_link), replica(postgres, redis), replica(postgres, redis)]
        spare = replica(postgres, redis)
        for server in replicas:
            server.launch()
        for server in replicas:
            server.wait_ready(server.is_ready)
        yield Fleet(
            postgres=postgres,
            redis=redis,
            postgres_link=postgres_link,
            redis_link=redis_link,
            replicas=replicas,
            spare=spare,
            standby_port=standby_port,
            processes=stack,
        )
