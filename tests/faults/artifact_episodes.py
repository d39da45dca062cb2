"""Clients that build and read artifacts while their choices are removed, in short episodes.

Each blob is uploaded only once, so its SHA-256 identifies the upload that it came from.
"""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.faults.episodes import BaseEpisode, repeat
from tests.faults.history import ARTIFACT_PREFIX
from tests.faults.recorder import PINNED_VERSION, digest_of
from tunecache.core.entries import Result
from tunecache.kinds.registry import config_id

_ENTRIES = tuple((number, PINNED_VERSION) for number in range(4))
_KEYS = [{"kind": "test-code", "key": f"{number:064x}"} for number in range(4)]


class ArtifactEpisode(BaseEpisode):
    """One episode with artifacts."""

    def __init__(self, recorder, replicas, name, stopping=None):
        super().__init__(recorder, replicas, f"{ARTIFACT_PREFIX}{name}", stopping)
        self._ids = {}  # This has each artifact that was ever found, by its SHA-256.

    def run(self):
        self._until_answered(self._send, self._recorder.write, _ENTRIES)
        with ThreadPoolExecutor(4) as pool:
            clients = (self._build, self._build, self._change, self._read)
            for running in [pool.submit(repeat, client, 5) for client in clients]:
                running.result()
        # Races rarely hit a given case, so each change is also made between two known uploads.
        for number, change in enumerate(self._changes(_ENTRIES[:1])):
            jobs = [self._begin_job(entries) for entries in (_ENTRIES[:2], _ENTRIES[1:], ())]
            uploads = [
                self._upload(key, f"early {number}", *job) for key, job in zip(_KEYS, jobs, strict=False)
            ]
            self._until_answered(self._find)
            self._until_answered(change)
            for key, job in zip(_KEYS, jobs, strict=False):
                self._upload(key, f"late {number}", *job)
            self._until_answered(self._find)
            for upload in uploads:
                if upload.details["sha256"] in self._ids:
                    self._download(upload.details["sha256"])

    # The racing clients

    def _build(self):
        job = self._begin_job(tuple(self._rng.sample(_ENTRIES, self._rng.randint(0, 2))))
        self._stopping.wait(self._rng.uniform(0, 0.1))
        self._upload(self._rng.choice(_KEYS), self._rng.choice("ab"), *job)

    def _change(self):
        self._stopping.wait(self._rng.uniform(0, 0.1))
        changes = self._changes((self._rng.choice(_ENTRIES),))
        self._until_answered(self._rng.choices(changes, weights=(4, 4, 1, 1))[0])

    def _read(self):
        self._stopping.wait(self._rng.uniform(0, 0.1))
        self._find()
        if self._ids:
            self._download(self._rng.choice(list(self._ids)))

    # The calls

    def _changes(self, entries):
        recorder = self._recorder
        # This writer has no entries, so that nothing but the rule for writers retires an artifact.
        by_writer = {"writer": "nobody"}
        return [
            partial(self._send, recorder.invalidate, entries),
            partial(self._send, recorder.write, entries, "replace"),
            partial(self._call, "writer invalidation", "invalidate", by_writer, lambda _: {}),
            lambda: self._send(recorder.bump, recorder.versions[self._namespace]),
        ]

    def _begin_job(self, entries):
        """Return the call that read the job's epoch, and the write that gave it the winners of `entries`."""
        return self._until_answered(self._find), self._until_answered(
            self._send, self._recorder.write, entries
        )

    def _upload(self, key, variant, epoch_read, choices):
        blob = self._recorder.new_results(1)[0].encode()
        details = {"sha256": _sha256(blob), "epoch_read": epoch_read, "choices": choices}
        description = key | {
            "variant": variant,
            "name": "graph",
            "device": "gpu",
            "sha256": details["sha256"],
            "size": len(blob),
            "build_seconds": 1,
            "since_epoch": epoch_read.details["epoch"],
            "dependencies": [
                {"digest": digest_of(entry), "config": config_id("xla", Result(winner, None))}
                for entry, winner in zip(choices.keys, choices.seen, strict=True)
            ],
        }
        body = json.dumps(description).encode() + b"\n" + blob
        return self._call(
            "upload", "artifacts", body, lambda response: {"details": details | response}, details=details
        )

    def _find(self):
        def read(response):
            ids = {artifact["sha256"]: artifact["id"] for artifact in response["artifacts"]}
            self._ids |= ids
            return {"details": {"epoch": response["epoch"], "served": set(ids)}}

        return self._call("find", "artifacts/lookup", {"keys": _KEYS}, read)

    def _download(self, sha256):
        def read(call, status, content):
            assert status == 404 or (status, _sha256(content)) == (200, sha256)
            return {"details": {"asked": sha256, "served": {sha256} if status == 200 else set()}}

        return self._send(
            self._recorder.call, "download", f"artifacts/{self._ids[sha256]}/blob", None, read, bytes
        )


def _sha256(blob):
    return hashlib.sha256(blob).hexdigest()
