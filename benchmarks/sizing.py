"""Measures what an entry costs in disk, memory and CPU."""

from collections.abc import Callable, Iterator
from statistics import mean, median

from benchmarks import corpus, resources
from benchmarks.results import Comparison, Figure, Result, at_most
from benchmarks.stack import Stack, serving
from tests.support.follower import follow
from tests.support.jobs import report_job
from tests.support.processes import sql, wait_until
from tests.support.server import Namespace
from tunecache import Key

_ENTRIES = 10_000
_WARM_UP_KEYS = 100
_REQUESTS = 300


def measure(stack: Stack) -> Iterator[Result]:
    samples = corpus.samples(_ENTRIES)
    redis = stack.storage.redis.client
    keys = [sample.key for sample in samples]
    results = [sample.result for sample in samples]
    digests = [key.digest for key in keys]
    ns, imported = stack.server.namespace(), stack.server.namespace()
    content = corpus.text_file(samples)
    key_bytes = sum(len(key.device) + len(key.hlo) for key in keys) / _ENTRIES
    yield Figure(
        "mean key and result", f"{key_bytes:,.0f} and {sum(map(len, results)) / _ENTRIES:,.0f} bytes"
    )

    def cpu_to_look_up(target: Stack, requested: list[str] | list[Key]) -> float:
        with target.client(ns) as client:
            return _cpu_per_entry(target, lambda: client.get_many(requested) == results)

    def put() -> bool:
        with stack.client(ns) as client:
            written = client.put_many(zip(keys, results, strict=True))
        return all(outcome.status == "stored" for outcome in written)

    cpu = {
        "entry written in batches of 1,000": _cpu_per_entry(stack, put),
        "entry imported": _cpu_per_entry(stack, lambda: stack.upload(imported, content).is_success),
    }

    def cpu_on_a_new_replica(*, with_empty_redis: bool) -> float:
        """Look up every key on a server that has none in memory, but has served another namespace."""
        with serving(stack.storage) as replica:
            replica.client(other).get_many(digests[:_WARM_UP_KEYS])
            if with_empty_redis:
                wait_until(lambda: redis.dbsize() >= _WARM_UP_KEYS, "the warm-up to reach Redis")
                redis.flushall()
            cpu_before = resources.cpu_seconds(replica.server)
            with replica.client(ns) as client:
                assert client.get_many(digests) == results
            wait_until(lambda: redis.dbsize() >= _ENTRIES, "the results to be cached in Redis")
            return (resources.cpu_seconds(replica.server) - cpu_before) / _ENTRIES * 1e6

    redis.flushall()
    other = stack.namespace_with(samples[:_WARM_UP_KEYS])
    for indexed in (ns, other, imported):
        while indexed.post("explain", keys=[])["unindexed"]:  # Otherwise a replica would do this meanwhile.
            pass
    rounds = [[cpu_on_a_new_replica(with_empty_redis=empty) for empty in (True, False)] for _ in range(3)]
    postgres_cpu, redis_cpu = map(median, zip(*rounds, strict=True))
    assert ns.get("stats")["tiers"] == {
        "database": 3 * _ENTRIES,
        "redis": 3 * _ENTRIES,
        "memory": 0,
        "local": 0,
    }
    yield Comparison(
        "a key found in Redis",
        "one found in Postgres",
        "µs of server CPU",
        redis_cpu,
        postgres_cpu,
        at_most(0.5),
    )
    yield Figure("Postgres per entry", _postgres_bytes(stack, ns.name))
    yield Figure("Redis per cached result", _redis_bytes(stack))
    cpu["digest looked up in memory"] = median(cpu_to_look_up(stack, digests) for _ in range(5))
    cpu["whole key looked up in memory"] = median(cpu_to_look_up(stack, keys) for _ in range(3))
    cpu["request for changes, when there are none"] = _cpu_of_an_empty_sync(stack, ns)
    cpu["report of a running job that has no news"] = _cpu_of_a_job_report(stack, ns)
    for operation, microseconds in cpu.items():
        yield Figure(f"server CPU per {operation}", f"{microseconds:,.0f} µs")


def _cpu_per_entry(stack: Stack, succeeds: Callable[[], object]) -> float:
    before = resources.cpu_seconds(stack.server)
    assert succeeds()
    return (resources.cpu_seconds(stack.server) - before) / _ENTRIES * 1e6


def _cpu_of_an_empty_sync(stack: Stack, ns: Namespace) -> float:
    query = {"removals": True, "toolchain": "jaxlib-0.12.1"}
    _, cursor, _ = follow(ns, **query)
    before = resources.cpu_seconds(stack.server)
    for _ in range(_REQUESTS):
        assert not ns.get("changes", cursor=cursor, **query)["results"]
    return (resources.cpu_seconds(stack.server) - before) / _REQUESTS * 1e6


def _cpu_of_a_job_report(stack: Stack, ns: Namespace) -> float:
    writer = stack.server.new_token("write")
    running = {"token": writer, "rank_id": "running", "ended": False, "exit_status": None}
    job_id = report_job(ns, **running)
    before = resources.cpu_seconds(stack.server)
    for number in range(_REQUESTS):
        assert report_job(ns, **running, number=number + 2) == job_id
    return (resources.cpu_seconds(stack.server) - before) / _REQUESTS * 1e6


def _postgres_bytes(stack: Stack, namespace: str) -> str:
    """Measure a copy of one namespace's rows, because the real table has others too."""
    database = stack.storage.database_url
    sql(database, "CREATE TABLE sized (LIKE entries INCLUDING ALL)")
    in_namespace = "namespace_id = (SELECT id FROM namespaces WHERE name = $1)"
    sql(
        database, f"INSERT INTO sized SELECT * FROM entries WHERE {in_namespace} ORDER BY sequence", namespace
    )
    ((rows, table, indexes),) = sql(
        database, "SELECT count(*), pg_table_size('sized'), pg_indexes_size('sized') FROM sized"
    )
    sql(database, "DROP TABLE sized")
    return f"{table / rows:,.0f} bytes of table and {indexes / rows:,.0f} of indexes"


def _redis_bytes(stack: Stack) -> str:
    redis = stack.storage.redis.client
    return f"{mean(redis.memory_usage(redis.randomkey()) for _ in range(1000)):,.0f} bytes"
