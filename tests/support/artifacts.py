"""Stores and loads artifacts through the real client. A SQLite server has them once it has a token."""

import hashlib
import io
import json
import tempfile
from pathlib import Path

from tests.support.server import Server
from tunecache.client import artifacts
from tunecache.client.api import ApiClient
from tunecache.core.artifacts import ArtifactKey, Upload


def artifact_server(*arguments, **settings):
    """Return a `Server` with tokens and artifacts, on SQLite unless the settings say otherwise."""
    return Server(*arguments, **{"admin_token": "secret", **settings})


def token_for(ns, role):
    """Return the secret of a new `read`, `write`, `publish` or `admin` token for a namespace."""
    return ns.server.new_token(role, ns.name)["token"]


def blob_files(ns):
    """Return the files that hold the namespace's blobs, if the server keeps them in a folder."""
    server = ns.server
    folder = Path(server.settings.get("artifact_url") or server.folder / "tunecache.db.artifacts")
    return sorted(folder.glob(f"{ns.name}/*/*"))


def artifact_key(name, kind="test-code"):
    return ArtifactKey(kind, hashlib.sha256(name.encode()).hexdigest())


def upload_body(upload, blob, **changes):
    """Return the body of a request that uploads a blob, with some of its description's fields changed."""
    names = ("name", "device", "sha256", "size", "build_seconds", "since_epoch")
    fields = upload.key._asdict() | {name: getattr(upload, name) for name in names}
    return json.dumps(fields | changes).encode() + b"\n" + blob


class ArtifactClient:
    """A job that began when this object was made. Its token is the server's admin token by default."""

    def __init__(self, ns, token=None):
        self.api = ApiClient(ns.server.url, namespace=ns.name, token=token or ns.server.token)
        self.since_epoch = self.lookup().epoch or ns.write()["epoch"]

    def lookup(self, *names, snapshot=None):
        return artifacts.find(self.api, [artifact_key(name) for name in names], snapshot)

    def find(self, name, snapshot=None):
        return list(self.lookup(name, snapshot=snapshot).artifacts.get(artifact_key(name), ()))

    def describe(self, name, content, **fields):
        defaults = {
            "key": artifact_key(name),
            "variant": "",
            "name": name,
            "device": "my GPU",
            "sha256": hashlib.sha256(content).hexdigest(),
            "size": len(content),
            "build_seconds": 1.5,
            "dependencies": (),
            "labels": {},
            "since_epoch": self.since_epoch,
        }
        return Upload(**defaults | fields)

    def upload(self, name, content=None, **fields):
        """Upload `content`, which is the name by default. `fields` are those of `Upload`."""
        content = content or name.encode()
        with tempfile.NamedTemporaryFile() as file:
            file.write(content)
            file.flush()
            upload = self.describe(name, content, **fields)
            return artifacts.upload(self.api, upload, Path(file.name), lambda: None)

    def download(self, artifact):
        """Return an artifact's content, or None for a miss."""
        file = io.BytesIO()
        return file.getvalue() if artifacts.download(self.api, artifact, file, lambda: None) else None

    def load(self, name):
        """Return the content of the key's newest artifact, or None for a miss."""
        found = self.find(name)
        return self.download(found[0]) if found else None
