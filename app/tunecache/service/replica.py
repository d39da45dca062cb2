"""One server process's services and background tasks, which start and stop together."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from tunecache.core.errors import UnavailableError
from tunecache.service import retention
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
from tunecache.store.database import Database
from tunecache.store.tiers.memory import MemoryTier
from tunecache.store.tiers.redis import RedisTier

_SAVE_SECONDS = 1
_MAINTENANCE_SECONDS = 60


@dataclass(frozen=True, slots=True, kw_only=True)
class Replica:
    """The services of one server process. Routes and pages reach storage only through these services."""

    settings: Settings
    database: Database  # Tests inspect the tables through this. Routes and pages must not use it.
    health: HealthService
    audit: AuditService
    devices: DeviceService

    # auth/
    authenticator: Authenticator
    rate_limiter: RateLimiter
    last_use: LastUseRecorder
    sessions: SessionService
    tokens: TokenService

    # entries/
    reads: ReadService
    writes: WriteService
    listing: ListingService
    invalidation: InvalidationService
    undo: UndoService
    conflicts: ConflictService
    claims: ClaimService

    # sync/
    changes: ChangeService
    snapshots: SnapshotService
    exports: ExportService

    # statistics/
    recorder: StatsRecorder
    statistics: StatsService
    misses: MissService
    metrics: MetricsService

    # jobs/
    job_reports: JobReportService
    jobs: JobService

    # explain/
    explanations: ExplainService
    families: FamilyService
    links: LinkService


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
        recorder = StatsRecorder(database)
        stack.push_async_callback(_save_if_possible, recorder)
        await stack.enter_async_context(repeating(recorder.save_traffic, _SAVE_SECONDS))
        for task in (
            retention.purge_entries,
            retention.purge_records,
            purge_counted_ranks,
            indexer.index_batch,
        ):
            await stack.enter_async_context(repeating(partial(task, database), _MAINTENANCE_SECONDS))
        last_use = LastUseRecorder(database)
        for step in (last_use.save, partial(purge_jobs, database, settings)):
            await stack.enter_async_context(repeating(step, _MAINTENANCE_SECONDS))
        memory = MemoryTier(settings.memory_bytes)
        reads = ReadService(database, coherence, memory, redis)
        authenticator = Authenticator(database, coherence, settings.admin_token)
        rate_limiter = RateLimiter(settings.token_requests_per_second)
        yield Replica(
            settings=settings,
            database=database,
            health=HealthService(database, coherence, redis),
            audit=AuditService(database),
            devices=DeviceService(database),
            authenticator=authenticator,
            rate_limiter=rate_limiter,
            last_use=last_use,
            sessions=SessionService(database, authenticator, rate_limiter),
            tokens=TokenService(database, coherence, authenticator),
            reads=reads,
            writes=WriteService(database, coherence, recorder, settings),
            listing=ListingService(database),
            invalidation=InvalidationService(database, coherence),
            undo=UndoService(database, coherence),
            conflicts=ConflictService(database, coherence, recorder),
            claims=ClaimService(database, reads, settings),
            changes=ChangeService(database, SharedPages(memory, redis)),
            snapshots=SnapshotService(database, settings.snapshot_seconds),
            exports=ExportService(database),
            recorder=recorder,
            statistics=StatsService(database),
            misses=MissService(database),
            metrics=MetricsService(database, recorder),
            job_reports=JobReportService(database, recorder, settings),
            jobs=JobService(database, settings.job_lost_seconds),
            explanations=ExplainService(database),
            families=FamilyService(database),
            links=LinkService(database, settings.max_namespaces),
        )


async def _save_if_possible(recorder: StatsRecorder) -> None:
    with suppress(UnavailableError):
        await recorder.save()
