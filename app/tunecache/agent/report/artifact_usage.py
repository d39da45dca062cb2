"""Counts the compiled code that a job has reused, built and shared."""

import threading

from tunecache.core.artifacts import PREFETCH_LIST, Artifact, ArtifactKey, UploadStatus

COUNTS = (
    "artifacts_reused",
    "artifacts_built",
    "artifacts_shared",
    "artifact_bytes_downloaded",
    "artifact_bytes_uploaded",
    "compile_saved_seconds",
    "compile_seconds",
    "artifact_load_seconds",
)


class ArtifactUsage:
    """One job's counts. An artifact that several of its processes load counts once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: dict[str, float] = dict.fromkeys(COUNTS, 0)
        self._reused: set[str] = set()
        self.statuses: set[UploadStatus | None] = set()  # An upload that has failed has None.

    @property
    def has_lost_upload(self) -> bool:
        """Whether code is missing from the server for a reason that running the job again would remove."""
        return bool(self.statuses & {None, "outdated"})

    def counts(self) -> dict[str, float]:
        with self._lock:
            return {name: round(value, 3) for name, value in self._counts.items()}

    def add_reuse(self, artifact: Artifact, load_seconds: float) -> None:
        if artifact.id not in self._reused:
            self._reused.add(artifact.id)
            self._add(
                artifacts_reused=1,
                artifact_load_seconds=load_seconds,
                compile_saved_seconds=max(artifact.build_seconds - load_seconds, 0),
            )

    def add_build(self, seconds: float) -> None:
        self._add(artifacts_built=1, compile_seconds=seconds)

    def add_download(self, size: int) -> None:
        self._add(artifact_bytes_downloaded=size)

    def add_uploaded_bytes(self, size: int) -> None:
        self._add(artifact_bytes_uploaded=size)

    def add_upload(self, key: ArtifactKey, status: UploadStatus | None) -> None:
        if key.kind != PREFETCH_LIST:
            self.statuses.add(status)
            self._add(artifacts_shared=int(status in ("stored", "exists")))

    def _add(self, **amounts: float) -> None:
        with self._lock:
            for name, amount in amounts.items():
                self._counts[name] += amount
