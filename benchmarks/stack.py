"""The system under test: one server process with auth on, Postgres with fsync on, and Redis."""

import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

import tunecache
from benchmarks import corpus, resources
from tests.support.processes import Postgres, Redis, sql
from tests.support.server import Namespace, Server


@dataclass(frozen=True, slots=True)
class Storage:
    """A Postgres database, and a Redis."""

    database_url: str
    redis: Redis


@dataclass(frozen=True, slots=True)
class Stack:
    """A running server, with its storage, a write token and a temporary folder."""

    storage: Storage
    server: Server  # Its `http` client sends the admin token.
    token: str  # A write token, such as a build machine would hold.
    folder: Path

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"}

    def client(self, ns: Namespace) -> tunecache.Client:
        return tunecache.Client(self.server.url, namespace=ns.name, token=self.token)

    def upload(self, ns: Namespace, content: bytes) -> httpx.Response:
        return ns.request("POST", "import", content=content, headers=self.headers, timeout=600)

    def namespace_with(self, samples: list[corpus.Sample]) -> Namespace:
        ns = self.server.namespace()
        assert self.upload(ns, corpus.text_file(samples)).json()["counts"]["stored"] == len(samples)
        return ns

    def peak_mib(self) -> float:
        return resources.peak_mib(self.server)


@contextmanager
def storage() -> Iterator[Storage]:
    # The write-ahead log has room for a million rows, so that no checkpoint starts in the middle of a round.
    with Postgres(fsync="on", max_connections=200, max_wal_size="4GB") as postgres, Redis() as redis:
        yield Storage(postgres.new_database(), redis)


@contextmanager
def new_database(stores: Storage) -> Iterator[Storage]:
    name = f"benchmark_{secrets.token_hex(8)}"
    sql(stores.database_url, f"CREATE DATABASE {name}")
    yield Storage(f"{stores.database_url.rpartition('/')[0]}/{name}", stores.redis)
    sql(stores.database_url, f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def serving(stores: Storage) -> Iterator[Stack]:
    """Start a new server, so that its peak memory and its memory cache belong to one benchmark."""
    with (
        tempfile.TemporaryDirectory(prefix="tunecache-bench-") as folder,
        tempfile.TemporaryDirectory(prefix="tunecache-bench-") as blobs,
        Server(
            database_url=stores.database_url,
            redis_url=stores.redis.url,
            artifact_url=blobs,
            admin_token=secrets.token_hex(32),
            max_keys=200_000,  # A file of 100 MB has more entries than the default allows.
        ) as server,
    ):
        token = server.new_token("write")["token"]
        yield Stack(storage=stores, server=server, token=token, folder=Path(folder))
        server.stop()  # A killed server would keep its lease, and the next bump would wait for it to expire.
