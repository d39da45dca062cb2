"""The route that Prometheus scrapes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import attrgetter

from fastapi import APIRouter, Response
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from tunecache.api.auth import Reader
from tunecache.api.dependencies import ReplicaDep
from tunecache.core.errors import OverloadedError, UnavailableError
from tunecache.core.statistics import REASONS, TIERS
from tunecache.core.work import current_work
from tunecache.kinds import custom, registry
from tunecache.service import threads
from tunecache.service.settings import Settings
from tunecache.service.statistics.metrics import Totals
from tunecache.service.statistics.recorder import LATENCY_BUCKETS_MICROSECONDS

router = APIRouter(tags=["server"])

_MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_MAX_NAMESPACES_WITH_ZEROS = 100
_COUNTERS_BY_KIND = {
    "unrated_misses": "Misses of jobs that could not count their hits. They are included in the misses.",
    "timed_hits": "Hits whose entries say how long they took to tune. They are included in the hits.",
    "writes": "Entries that were stored or replaced.",
    "conflicts": "Submitted results whose config differed from the winner's.",
    "warm_hits": "Hits of cache-warming jobs. They are not included in the hits.",
    "warm_misses": "Misses of cache-warming jobs. They are not included in the misses.",
}
_COUNTERS_BY_NAMESPACE = {
    "pulled": "Entries sent by exports and changes. They are not counted as hits.",
    "refused": "Entries in writes that were rejected by the quota.",
    "artifacts_reused": "Compiles that an artifact replaced in jobs.",
    "artifacts_shared": "Artifacts that jobs built and shared.",
    "artifact_hits": "Keys that were looked up and had an artifact.",
    "artifact_misses": "Keys that were looked up and had no artifact.",
    "artifact_evictions": "Artifacts that were evicted to keep the namespace within its limit.",
}

_Samples = Iterable[tuple[Sequence[str], float]]


@dataclass(frozen=True, slots=True)
class _Collector:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


@router.get(
    "/metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
async def get_metrics(caller: Reader, replica: ReplicaDep) -> Response:
    """Get fleet-wide metrics in Prometheus's format, for the namespaces that the caller's token covers."""
    try:
        totals = await replica.metrics.totals(caller)
    except OverloadedError:
        raise
    except UnavailableError:
        totals = None
    families = [_gauge("database_up", "Whether this replica reaches the database.", [], [([], bool(totals))])]
    redis_status = await replica.health.redis_status()
    if redis_status != "not configured":
        up = redis_status == "up"
        families.append(_gauge("redis_up", "Whether this replica reaches Redis.", [], [([], up)]))
    text = await threads.run(_render, families, totals, replica.settings)
    current_work.get().hold(len(text))
    return Response(text, media_type=_MEDIA_TYPE)


def _render(families: list[Metric], totals: Totals | None, settings: Settings) -> bytes:
    if totals:
        families = [*families, *_traffic(totals), *_state(totals, settings), *_requests(totals)]
    return generate_latest(_Collector(families))


def _gauge(name: str, description: str, labels: Sequence[str], samples: _Samples) -> Metric:
    return _with_samples(GaugeMetricFamily(f"tunecache_{name}", description, labels=labels), samples)


def _counter(name: str, description: str, labels: Sequence[str], samples: _Samples) -> Metric:
    return _with_samples(CounterMetricFamily(f"tunecache_{name}", description, labels=labels), samples)


def _with_samples(family: GaugeMetricFamily | CounterMetricFamily, samples: _Samples) -> Metric:
    for values, number in samples:
        family.add_metric(values, number)
    return family


def _traffic(totals: Totals) -> Iterator[Metric]:
    # A series should start at 0, or Prometheus misses its first increase. That takes 8 KB for a namespace, so
    # only the oldest namespaces have it.
    oldest = sorted(totals.namespaces, key=attrgetter("id"))[:_MAX_NAMESPACES_WITH_ZEROS]
    with_zeros = {namespace.name for namespace in oldest}
    series = {
        (namespace.name, kind): Counter[str]()
        for namespace in oldest
        for kind in ("unknown", "custom", *registry.NAMES)
    }

    def counter(name: str, description: str, labels: Sequence[str], samples: _Samples) -> Metric:
        shown = [(values, number) for values, number in samples if number or values[0] in with_zeros]
        return _counter(name, description, labels, shown)

    for (namespace_name, kind), counts in totals.counts.items():
        # Custom kinds are counted together, so that a lookup cannot add a time series.
        label = "custom" if custom.NAME.fullmatch(kind) else kind or "unknown"
        series.setdefault((namespace_name, label), Counter()).update(counts.by_name)
    rows = [(*labels, counts) for labels, counts in series.items()]
    samples: _Samples
    for name, description, label, parts in (
        ("hits", "Keys that hit, by the tier that served them.", "tier", TIERS),
        ("misses", "Keys that missed, by reason.", "reason", REASONS),
    ):
        samples = [
            ([namespace, kind, part], counts[part]) for namespace, kind, counts in rows for part in parts
        ]
        yield counter(name, description, ["namespace", "kind", label], samples)
    for name, description in _COUNTERS_BY_KIND.items():
        samples = [([namespace, kind], counts[name]) for namespace, kind, counts in rows]
        yield counter(name, description, ["namespace", "kind"], samples)
    samples = [([namespace, kind], counts["saved_milliseconds"] / 1000) for namespace, kind, counts in rows]
    yield counter("saved_seconds", "The tuning time that hits have saved.", ["namespace", "kind"], samples)
    without_kind = [([namespace], counts) for namespace, kind, counts in rows if kind == "unknown"]
    for name, description in _COUNTERS_BY_NAMESPACE.items():
        samples = [(values, counts[name]) for values, counts in without_kind]
        yield counter(name, description, ["namespace"], samples)
    samples = [(values, counts["compile_saved_milliseconds"] / 1000) for values, counts in without_kind]
    yield counter(
        "compile_saved_seconds", "The compile time that artifacts have saved.", ["namespace"], samples
    )
    samples = [
        ([*values, direction], counts[name])
        for values, counts in without_kind
        for direction, name in (("up", "artifact_bytes_received"), ("down", "artifact_bytes_sent"))
    ]
    description = "The size of the artifacts that were stored, and of those whose download began."
    yield counter("artifact_transferred_bytes", description, ["namespace", "direction"], samples)


def _state(totals: Totals, settings: Settings) -> Iterator[Metric]:
    namespace_names = [namespace.name for namespace in totals.namespaces]
    entries = (
        ([namespace_name], totals.entries.get(namespace_name, 0)) for namespace_name in namespace_names
    )
    quotas = (
        ([namespace_name], quota)
        for namespace_name in namespace_names
        if (quota := settings.quota(namespace_name)) is not None
    )
    versions = (([namespace.name], namespace.version) for namespace in totals.namespaces)
    yield _gauge("entries", "Valid entries.", ["namespace"], entries)
    yield _gauge("quota_entries", "How many valid entries the namespace may hold.", ["namespace"], quotas)
    yield _gauge("version", "The namespace's version, which a bump raises.", ["namespace"], versions)
    counts = (([name], stored.artifacts) for name, stored in totals.artifacts.items())
    sizes = (([name], stored.bytes) for name, stored in totals.artifacts.items())
    yield _gauge("artifacts", "Stored artifacts.", ["namespace"], counts)
    yield _gauge("artifact_bytes", "The size of the stored artifacts.", ["namespace"], sizes)
    limit: _Samples = [([], settings.artifact_bytes)]
    yield _gauge("artifact_limit_bytes", "The size past which a namespace evicts artifacts.", [], limit)
    yield _gauge("processes", "Server processes that hold a lease.", [], [([], totals.processes)])


def _requests(totals: Totals) -> Iterator[Metric]:
    by_status = Counter[tuple[str, str]]()
    microseconds = Counter[str]()
    by_time = defaultdict[str, Counter[int]](Counter)
    for (route, status, up_to), (count, spent) in totals.requests.items():
        by_status[route, str(status)] += count
        by_time[route][up_to] += count
        microseconds[route] += spent
    yield _counter("requests", "HTTP requests.", ["route", "status"], by_status.items())
    times = HistogramMetricFamily(
        "tunecache_request_seconds", "The time taken to respond to a request.", labels=["route"]
    )
    bounds = [*(str(bound / 1e6) for bound in LATENCY_BUCKETS_MICROSECONDS[:-1]), "+Inf"]
    for route, counts in by_time.items():
        buckets = zip(
            bounds, accumulate(counts[bound] for bound in LATENCY_BUCKETS_MICROSECONDS), strict=True
        )
        times.add_metric([route], list(buckets), microseconds[route] / 1e6)
    yield times
