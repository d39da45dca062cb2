"""Looks up and lists artifacts. This reads only the database, and never waits for the blob store."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain

from tunecache.core.artifacts import ArtifactKey, Found
from tunecache.core.entries import EntryFilter
from tunecache.core.tokens import Token
from tunecache.service.artifacts.recent_use import RecentUse
from tunecache.service.devices import device_names
from tunecache.service.settings import Settings
from tunecache.service.statistics.recorder import StatsRecorder
from tunecache.store.database import SCAN_SECONDS, Database
from tunecache.store.queries import artifacts, namespaces
from tunecache.store.queries.artifacts import ListedArtifact, Totals


@dataclass(frozen=True, slots=True)
class ArtifactPage:
    """One page of a namespace's artifacts."""

    artifacts: Sequence[ListedArtifact]
    device_names: dict[str, str]
    next_before: int | None  # This is None on the last page.


class ArtifactService:
    """Says which artifacts a namespace has."""

    def __init__(
        self, database: Database, recent_use: RecentUse, recorder: StatsRecorder, settings: Settings
    ) -> None:
        self._database = database
        self._recent_use = recent_use
        self._recorder = recorder
        self.limit_bytes = settings.artifact_bytes
        self.off_reason = settings.artifacts_off_reason  # This is None if artifacts are on.

    async def find(
        self, namespace_name: str, keys: Collection[ArtifactKey], snapshot: str | None, caller: Token
    ) -> Found:
        is_enabled = self.off_reason is None
        async with self._database.connect() as connection:
            namespace, found = await artifacts.find(
                connection, namespace_name, keys if is_enabled else (), snapshot
            )
        # A lookup counts as a use, since a machine that has a copy does not download it again.
        for artifact in chain(*found.values()):
            self._recent_use.note(namespace_name, artifact.id)
        if is_enabled and namespace:
            misses = len(set(keys)) - len(found)
            self._recorder.artifacts(namespace_name, artifact_hits=len(found), artifact_misses=misses)
        return Found(
            epoch=namespace.epoch if namespace else None,
            code_epoch=namespace.code_epoch if namespace else "",
            is_enabled=is_enabled,
            can_publish=is_enabled and caller.has("publish"),
            artifacts=found,
        )

    async def page(
        self,
        namespace_name: str,
        kind: str | None,
        entry_filter: EntryFilter,
        *,
        before: int | None,
        limit: int,
    ) -> ArtifactPage:
        """List artifacts, the newest first."""
        async with self._database.connect(SCAN_SECONDS) as connection:
            namespace = await namespaces.find(connection, namespace_name)
            if namespace is None:
                return ArtifactPage([], {}, None)
            rows = await artifacts.page(
                connection, namespace, kind, entry_filter, before=before, limit=limit + 1
            )
            shown = rows[:limit]
            names = await device_names(connection, namespace_name, {row.device for row in shown})
        return ArtifactPage(shown, names, shown[-1].number if len(rows) > limit else None)

    async def totals(self, namespace_names: Sequence[str]) -> dict[str, Totals]:
        """Return each namespace's totals, which takes one row for each."""
        async with self._database.connect() as connection:
            return await artifacts.totals(connection, namespace_names)
