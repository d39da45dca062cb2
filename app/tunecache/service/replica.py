"""One server process's services and background tasks, which start and stop together."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from tunecache.core.errors import UnavailableError
from tunecache.service import retention
from tunecache.service.artifacts.catalog import ArtifactService
from tunecache.service.artifacts.cleanup import Cleanup
from tunecache.service.artifacts.recent_use import RecentUse
from tunecache.service.artifacts.transfers import TransferService
from tunecache.service.audit import AuditService
from tunecache.service.auth.authenticator import Authenticator
from tunecache.service.auth.last_use import LastUseRecorder
from tunecache.service.auth.rate_limiter import RateLimiter
from tunecache.service.auth.sessions import SessionService
from tunecache.service.auth.tokens import TokenService
from tunecache.service.coherence import Coherence
from tunecache.service.devices import DeviceService
from tunecache.service.entries.claims import ClaimService
from tunecache.service.entries.conflicts import ConflictService
from tunecache.service.entries.invalidation import InvalidationService
from tunecache.service.entries.listing import ListingService
from tunecache.service.entries.reads import ReadService
from tunecache.service.entries.undo import UndoService
from tunecache.service.entries.writes import WriteService
from tunecache.service.explain import indexer
from tunecache.service.explain.explanations import ExplainService
from tunecache.service.explain.families import FamilyService
from tunecache.service.explain.links import LinkService
from tunecache.service.health import HealthService
from tunecache.service.jobs.records import JobService
from tunecache.service.jobs.reports import JobReportService
from tunecache.service.jobs.retention import purge_counted_ranks, purge_jobs
from tunecache.service.periodic import repeating
from tunecache.service.settings import Settings
from tunecache.service.statistics.metrics import MetricsService
from tunecache.service.statistics.misses import MissService
from tunecache.service.statistics.query import StatsService
from tunecache.service.statistics.recorder import StatsRecorder
from tunecache.service.sync.changes import ChangeService
from tunecache.service.sync.exports import ExportService
from tunecache.service.sync.shared_pages import SharedPages
from tunecache.service.sync.snapshots import SnapshotService
from tunecache.store.blobs import BlobStore
from tunecache.store.database import Database
from tunecache.store.tiers.memory import MemoryTier
from tunecache.store.tiers.redis import RedisTier

_SAVE_SECONDS = 1
_ARTIFACT_SECONDS = 5
_MAINTENANCE_SECONDS = 60
_BLOB_LISTING_SECONDS = 6 * 3600


class Replica:
    """The services of one server process. Routes and pages reach storage only through these services."""

    def __init__(
        self, settings: Settings, database: Database, coherence: Coherence, redis: RedisTier | None
    ) -> None:
        memory = MemoryTier(settings.memory_bytes)
        self.settings = settings
        self.database = database  # Tests inspect the tables through this. Routes and pages must not use it.
        self.health = HealthService(database, coherence, redis)
        self.audit = AuditService(database)
        self.devices = DeviceService(database)

        # auth/
        self.authenticator = Authenticator(database, coherence, settings.admin_token)
        self.rate_limiter = RateLimiter(settings.token_requests_per_second)
        self.last_use = LastUseRecorder(database)
        self.sessions = SessionService(database, self.authenticator, self.rate_limiter)
        self.tokens = TokenService(database, coherence, self.authenticator)

        # statistics/
        self.recorder = StatsRecorder(database)
        self.statistics = StatsService(database)
        self.misses = MissService(database)
        self.metrics = MetricsService(database, self.recorder)

        # entries/
        self.reads = ReadService(database, coherence, memory, redis)
        self.writes = WriteService(database, coherence, self.recorder, settings)
        self.listing = ListingService(database)
        self.invalidation = InvalidationService(database, coherence)
        self.undo = UndoService(database, coherence)
        self.conflicts = ConflictService(database, coherence, self.recorder)
        self.claims = ClaimService(database, self.reads, settings)

        # artifacts/
        store = BlobStore(location) if (location := settings.artifact_location) else None
        self.artifact_use = RecentUse(database)
        self.artifacts = ArtifactService(database, self.artifact_use, self.recorder, settings)
        self.transfers = TransferService(database, store, self.artifact_use, self.recorder, settings)
        self.artifact_cleanup = (
            Cleanup(database, store, self.recorder, settings.artifact_bytes) if store else None
        )

        # sync/
        self.changes = ChangeService(database, SharedPages(memory, redis))
        self.snapshots = SnapshotService(database, settings.snapshot_seconds)
        self.exports = ExportService(database)

        # jobs/
        self.job_reports = JobReportService(database, self.recorder, settings)
        self.jobs = JobService(database, settings.job_lost_seconds)

        # explain/
        self.explanations = ExplainService(database)
        self.families = FamilyService(database)
        self.links = LinkService(database, settings.max_namespaces)


@asynccontextmanager
async def open_replica(settings: Settings) -> AsyncIterator[Replica]:
    """Connect to storage and start the background tasks. On exit, stop them in reverse order."""
    async with AsyncExitStack() as stack:
        database = Database(settings.database_url)
        stack.push_async_callback(database.close)
        redis = RedisTier(settings.redis_url) if settings.redis_url else None
        if redis:
            stack.push_async_callback(redis.close)
        coherence = Coherence(database, settings.lease_seconds)
        await stack.enter_async_context(coherence.running())
        replica = Replica(settings, database, coherence, redis)
        stack.push_async_callback(_save_if_possible, replica.recorder)
        await stack.enter_async_context(repeating(replica.recorder.save_traffic, _SAVE_SECONDS))
        for step in (
            partial(retention.purge_entries, database),
            partial(retention.purge_records, database),
            partial(purge_counted_ranks, database),
            partial(indexer.index_batch, database),
            replica.last_use.save,
            partial(purge_jobs, database, settings),
        ):
            await stack.enter_async_context(repeating(step, _MAINTENANCE_SECONDS))
        if cleanup := replica.artifact_cleanup:
            await stack.enter_async_context(repeating(replica.artifact_use.save, _ARTIFACT_SECONDS))
            await stack.enter_async_context(repeating(cleanup.delete_retired, _ARTIFACT_SECONDS))
            await stack.enter_async_context(repeating(cleanup.apply_limit, _MAINTENANCE_SECONDS))
            await stack.enter_async_context(repeating(cleanup.delete_abandoned, _BLOB_LISTING_SECONDS))
        yield replica


async def _save_if_possible(recorder: StatsRecorder) -> None:
    with suppress(UnavailableError):
        await recorder.save()
