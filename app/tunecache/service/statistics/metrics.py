"""Reads the fleet-wide totals, which are the same whichever replica is asked."""

from dataclasses import dataclass

from tunecache.core.namespaces import Namespace
from tunecache.core.statistics import Counts
from tunecache.core.tokens import Token
from tunecache.service.statistics.recorder import StatsRecorder
from tunecache.store.database import Database
from tunecache.store.queries import artifacts, entries, leases, namespaces, statistics
from tunecache.store.queries.statistics import RequestBucket


@dataclass(frozen=True, slots=True)
class Totals:
    """The all-time counters and current sizes that are exported as metrics."""

    namespaces: list[Namespace]
    entries: dict[str, int]
    artifacts: dict[str, artifacts.Totals]
    counts: dict[tuple[str, str], Counts]  # The key is (namespace, kind).
    requests: dict[RequestBucket, tuple[int, int]]  # The value is (requests, total microseconds).
    processes: int


class MetricsService:
    """Reads the totals that Prometheus scrapes."""

    def __init__(self, database: Database, recorder: StatsRecorder) -> None:
        self._database = database
        self._recorder = recorder

    async def totals(self, caller: Token) -> Totals:
        """Return the totals of the namespaces that `caller` may see.

        A namespace that does not exist is left out, so that a lookup cannot add a time series.
        """
        await self._recorder.save()
        async with self._database.snapshot() as connection:
            all_namespaces = await namespaces.list_all(connection)
            visible = {
                namespace.name: namespace for namespace in all_namespaces if caller.covers(namespace.name)
            }
            all_counts = await statistics.all_time(connection)
            return Totals(
                namespaces=list(visible.values()),
                entries=await entries.totals(connection, list(visible)),
                artifacts=await artifacts.totals(connection, list(visible)),
                counts={
                    (namespace_name, kind): counts
                    for (namespace_name, kind), counts in all_counts.items()
                    if namespace_name in visible
                },
                requests=await statistics.requests(connection),
                processes=1 if self._database.embedded else await leases.count(connection),
            )
