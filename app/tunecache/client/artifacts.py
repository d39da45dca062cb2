"""Looks up, downloads and uploads artifacts."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

from tunecache.client.api import ApiClient
from tunecache.client.connection import Stream
from tunecache.core.artifacts import MAX_KEYS_PER_LOOKUP, Artifact, ArtifactKey, Found, Upload, UploadStatus
from tunecache.core.errors import InvalidInputError, NotFoundError

_CHUNK_BYTES = 256 << 10
# Sending a blob of this size for nothing costs about as much as asking first.
_MAX_UNCHECKED_BYTES = 256 << 10


def find(api: ApiClient, keys: Iterable[ArtifactKey], snapshot: str | None = None) -> Found:
    """Look up any number of keys. With a snapshot, an artifact's dependencies must all be in it."""
    fields = [{"kind": kind, "key": key} for kind, key in dict.fromkeys(keys)]
    responses = [
        api.find_artifacts({"keys": fields[start : start + MAX_KEYS_PER_LOOKUP], "snapshot": snapshot})
        for start in range(0, len(fields) or 1, MAX_KEYS_PER_LOOKUP)
    ]
    last = responses[-1]
    artifacts = defaultdict(list)
    for response in responses:
        if response["epoch"] != last["epoch"]:
            continue  # These artifacts may have been retired since.
        for found in response["artifacts"]:
            artifacts[ArtifactKey(found["kind"], found["key"])].append(
                Artifact(
                    id=found["id"],
                    variant=found["variant"],
                    sha256=found["sha256"],
                    size=found["size"],
                    build_seconds=found["build_seconds"],
                    dependencies=tuple(found["dependencies"]),
                )
            )
    return Found(
        epoch=last["epoch"],
        code_epoch=last["code_epoch"],
        is_enabled=last["enabled"],
        can_publish=last["can_publish"],
        artifacts=dict(artifacts),
    )


def download(api: ApiClient, artifact: Artifact, file: IO[bytes], on_progress: Callable[[], None]) -> bool:
    """Replace the content of a seekable file with an artifact's blob.

    Return False if the artifact is no longer served, or if its blob is lost or altered. The file's content
    must then not be used.
    """

    def save(chunks: Iterator[bytes]) -> bool:
        file.seek(0)
        file.truncate()
        sha256 = hashlib.sha256()
        size = 0
        for chunk in chunks:
            size += len(chunk)
            if size > artifact.size:
                return False
            sha256.update(chunk)
            file.write(chunk)
            on_progress()
        file.flush()
        return (size, sha256.hexdigest()) == (artifact.size, artifact.sha256)

    try:
        return api.download_artifact(artifact.id, save)
    except NotFoundError:
        return False


def upload(api: ApiClient, upload: Upload, path: Path, on_progress: Callable[[], None]) -> UploadStatus:
    """Store the blob in a file as an artifact. A large one is sent only if the server would accept it."""
    description = {
        "kind": upload.key.kind,
        "key": upload.key.key,
        "variant": upload.variant,
        "name": upload.name,
        "device": upload.device,
        "sha256": upload.sha256,
        "size": upload.size,
        "build_seconds": upload.build_seconds,
        "dependencies": [dependency._asdict() for dependency in upload.dependencies],
        "labels": dict(upload.labels),
        "since_epoch": upload.since_epoch,
        "replaces": upload.replaces,
    }
    if upload.size > _MAX_UNCHECKED_BYTES and (refusal := api.check_artifact(description)["refusal"]):
        return refusal
    if (size := path.stat().st_size) != upload.size:
        raise InvalidInputError(f"{path} has {size:,} bytes, not {upload.size:,}. Nothing was stored.")
    line = json.dumps(description).encode() + b"\n"

    def chunks() -> Iterator[bytes]:
        with path.open("rb") as file:
            chunk = line + file.read(_CHUNK_BYTES)
            while chunk:
                yield chunk
                on_progress()
                chunk = file.read(_CHUNK_BYTES)

    return api.upload_artifact(Stream(len(line) + size, chunks))["status"]
