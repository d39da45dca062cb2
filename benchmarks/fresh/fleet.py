"""The server that the machines of these benchmarks share, behind TLS, both near and far."""

import shutil
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.fresh.relay import relay
from tests.support.certificates import self_signed
from tests.support.server import Server

DISTANCE_MS = 20


@dataclass(frozen=True, slots=True)
class Fleet:
    """How machines reach a server, and the folder that holds their files."""

    server: Server
    url: str
    distant_url: str
    certificate: Path | None  # Without openssl there is none, and the URLs are of plain HTTP.
    publish_token: str
    read_token: str
    folder: Path


@contextmanager
def around(server: Server) -> Iterator[Fleet]:
    certificate, tls = None, None
    if shutil.which("openssl"):
        certificate, key = self_signed(server)
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(certificate, key)
    origin = f"{'https' if tls else 'http'}://127.0.0.1"
    with (
        relay(server.port, tls=tls) as port,
        relay(port, round_trip=DISTANCE_MS / 1000) as distant_port,
        tempfile.TemporaryDirectory(prefix="tunecache-bench-") as folder,
    ):
        yield Fleet(
            server=server,
            url=f"{origin}:{port}",
            distant_url=f"{origin}:{distant_port}",
            certificate=certificate,
            publish_token=server.new_token("publish")["token"],
            read_token=server.new_token("read")["token"],
            folder=Path(folder),
        )
