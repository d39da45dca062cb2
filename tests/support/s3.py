"""Starts a real S3 server, SeaweedFS, which listens on the loopback address only."""

import json
import os
import uuid
from pathlib import Path

import httpx
from obstore.exceptions import BaseError
from obstore.store import S3Store

from tests.support.processes import Process, find_program, free_port

_BUCKET, _KEY_ID, _SECRET = "tunecache", "test-key", "test-secret"


def use_bucket_at(port, monkeypatch):
    """Give the servers that start from now on an endpoint and keys, so that they look for no others."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", _KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", _SECRET)


class S3Server(Process):
    """SeaweedFS's master, volume server, filer and S3 gateway, in one process."""

    def __init__(self):
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        names = ("master.port", "volume.port", "filer.port")
        self._ports = {name: free_port() for name in names} | {"s3.port": self.port}
        self._ports |= {f"{name}.grpc": free_port() for name in self._ports}
        credentials = [{"accessKey": _KEY_ID, "secretKey": _SECRET}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def start(self):
        options = {
            **self._ports,
            "dir": self.folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",  # This saves the wait for an election.
            "volume.minFreeSpace": "100MiB",
            "filer.localSocket": self.folder / "filer.sock",
            "s3": "true",
            "s3.config": self.folder / "s3.json",
            "s3.localSocket": self.folder / "s3.sock",
            "s3.port.iceberg": 0,
        }
        command = [find_program("weed"), "server", *(f"-{name}={value}" for name, value in options.items())]
        self.spawn(command, {"HOME": str(self.folder), "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"})
        return self.wait_ready(self._stores_objects)

    def kill(self):
        super().kill()
        # No option moves these sockets into the server's folder.
        for part in ("master", "volume", "filer", "s3"):
            Path(f"/tmp/seaweedfs-{part}-grpc-{self._ports[f'{part}.port.grpc']}.sock").unlink(
                missing_ok=True
            )

    def new_prefix(self):
        return Prefix(self, uuid.uuid4().hex)

    def _stores_objects(self):
        try:
            # A bucket is a folder of the filer. If it exists already, the request changes nothing.
            httpx.post(f"http://127.0.0.1:{self._ports['filer.port']}/buckets/{_BUCKET}/", trust_env=False)
            store = self.new_prefix().store
            # The first write creates the volume. The master then holds up writes until it has run for 15 s.
            return [store.put("probe", b"probe") for _ in range(2)]
        except (httpx.HTTPError, BaseError, FileNotFoundError):
            return False


class Prefix:
    """A part of the bucket, with its URL and a client."""

    def __init__(self, server, name):
        self.url = f"s3://{_BUCKET}/{name}"
        self.store = S3Store(
            _BUCKET,
            prefix=name,
            endpoint=server.url,
            region="us-east-1",
            access_key_id=_KEY_ID,
            secret_access_key=_SECRET,
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )

    def sizes(self):
        """Return the size of each object by its path."""
        return {listed["path"]: listed["size"] for listed in self.store.list().collect()}
