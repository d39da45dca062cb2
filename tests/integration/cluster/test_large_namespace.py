"""No page, list, write or sync scans the entries or the history of invalidations."""

import hashlib
import json
import os
from functools import partial

from tests.support.jobs import job_ids, report_job
from tests.support.processes import sql, wait_until
from tests.support.samples import entry, fingerprint_entry, gemm
from tests.support.server import Server
from tunecache.core.statistics import COUNTS

ENTRIES = 1_000_000
JOBS = int(os.environ.get("TEST_JOBS", 150_000))  # A million would take a minute to insert.
# This allows for a search's 20,000 rows, or for a page whose entries are each alone in their block.
MAX_ROWS_READ = 30_000

# This data misleads a query planner: one device is rare throughout, and common values occur only at the end.
FILL = """
INSERT INTO entries (namespace_id, sequence, generation, digest, kind, device, hlo, version, result_text,
                     writer, labels, created_at)
SELECT 1, n, 1, lpad(n::text, 43, 'd'), 'xla', CASE WHEN n % 1000 = 0 THEN 'rare' ELSE 'gpu ' || n % 4 END,
       'hlo ' || n, CASE WHEN n > $1 * 0.7 THEN '60' WHEN n > $1 * 0.3 THEN '45' ELSE '41' END,
       'gemm { algorithm: 1 }', CASE WHEN n > $1 * 0.8 THEN 'late' ELSE 'ci' END,
       jsonb_build_object('job', (n / 50)::text, 'team', CASE WHEN n > $1 * 0.8 THEN 'late' ELSE 'early' END),
       now() - interval '30 days' * (1 - n / $1::float)
FROM generate_series(1, $1::int) AS n
"""
FILL_STATISTICS = f"""
INSERT INTO statistics
SELECT 'default', seconds, label, extract(epoch FROM now())::bigint / seconds * seconds - back * seconds,
       CASE WHEN label = '' THEN '' ELSE 'team ' || n END, CASE WHEN label = '' THEN 'xla' ELSE '' END,
       CASE WHEN label = '' THEN 'gpu ' || n ELSE '' END, CASE WHEN label = '' THEN '45' ELSE '' END,
       {", ".join("1" for _ in COUNTS)}
FROM (VALUES (60, 2880), (3600, 720), (86400, 30)) AS kept (seconds, rows), generate_series(1, rows) AS back,
     (VALUES (''), ('team')) AS labels (label), generate_series(0, 9) AS n
"""
ROWS_READ = """
SELECT sum(pg_stat_get_tuples_returned(oid)) FROM pg_class
WHERE oid = ANY($1::text[]::regclass[])
   OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = ANY($1::text[]::regclass[]))
"""
# These are 10,000 invalidations, each of one digest or one job, and each with an entry that it removed.
FILL_HISTORY = """
WITH changes AS (
    INSERT INTO invalidations (namespace_id, sequence, action, version, entries, actor, created_at,
                               ended_epoch, entry_filter)
    SELECT 1, 100000 + 2 * n, 'invalidate', 22, 1, 'test', now(), md5(n::text),
           CASE WHEN n % 2 = 0 THEN '{}'
           ELSE jsonb_build_object('labels', jsonb_build_object('job', n::text)) END
    FROM generate_series(1, 10000) AS n
), removals AS (
    UPDATE entries SET invalidated_at = now(), removal_sequence = 100000 + 2 * sequence - 1
    WHERE sequence <= 10000
)
INSERT INTO invalidation_facets
SELECT 1, CASE WHEN n % 2 = 0 THEN 'digest ' || lpad(n::text, 43, 'd') ELSE 'label job=' || n END,
       100000 + 2 * n
FROM generate_series(1, 10000) AS n
"""
API = "/v1/namespaces/default"
FILTERS = [
    *("op_name=a", "model=m&version=60"),
    *(
        "",
        "device=rare",
        "device=none",
        "version=60",
        "version=45&device=gpu+1",
        "writer=late",
        "writer=none",
    ),
    *(
        "label=team%3Dlate",
        "label=team%3Dearly",
        "label=job%3D3000",
        "label=job%3Dnone",
        "kind=xla-fingerprint",
    ),
    *("version=45&writer=late", "device=rare&label=team%3Dlate&kind=xla"),
]
READS = [
    *(f"{route}?{query}" for route in (f"{API}/entries", "/entries") for query in FILTERS),
    *(
        f"{API}/entries?{query}"
        for query in ("since=2999-01-01", "until=2001-01-01", f"cursor={ENTRIES - 500}")
    ),
    *(f"{path}?window=30d" for path in ("/", "/devices", "/labels", "/misses", "/conflicts", "/audit")),
    *(
        f"{API}/{route}"
        for route in ("conflicts", "misses", "stats?group_by=device", "conflicts?device=rare")
    ),
    *(
        "/entries?q=nowhere",
        f"/entries?q={ENTRIES:d>43}",
        f"/entries/{ENTRIES:d>43}",
        "/metrics",
        "/v1/audit",
    ),
]


def count_rows_read(url, *tables):
    # A backend reports its counts when it ends.
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    ending = [row[0] for row in sql(url, f"SELECT pid, pg_terminate_backend(pid) {others}")]
    wait_until(lambda: not sql(url, f"SELECT 1 {others} AND pid = ANY($1)", ending), "them to end")
    return sql(url, ROWS_READ, tables)[0][0]


def test_no_page_or_list_scans_the_entries(postgres):
    with Server(database_url=(url := postgres.new_database())) as server:
        sql(url, "ALTER TABLE entries SET (autovacuum_enabled = off)")
        sql(url, FILL, ENTRIES)
        sql(url, FILL_STATISTICS)
        sql(url, "UPDATE namespaces SET sequence = $1", ENTRIES)
        ns = server.namespace("default")
        assert ns.post("invalidate", version=41)["invalidated"] == ENTRIES * 3 // 10
        ns.write({"digest": f"{ENTRIES:d>43}", "result": "gemm { algorithm: 2 }"})
        ns.post(
            "links",
            model="m",
            kernels=[{"hlo": f"hlo {ENTRIES - n}", "op_names": ["a/b"]} for n in range(99)],
        )
        # Otherwise the indexer's background reads would be counted.
        sql(url, "UPDATE signed_up_to SET sequence = (SELECT sequence FROM namespaces)")
        sql(url, "VACUUM ANALYZE")

        rows_read = partial(count_rows_read, url, "entries")
        before = rows_read()
        ns.results(*(entry(ENTRIES - number) for number in range(300)))
        assert ns.get("stats", since="2001-01-01")["reasons"]["other_device"] == 300 + 300
        for path in READS:
            assert server.http.get(path).status_code == 200, path
            read = rows_read()
            assert read - before < MAX_ROWS_READ, path
            before = read
        assert len(ns.get("entries", device="rare", limit=1000)["entries"]) == ENTRIES * 7 // 10_000
        assert "Search older entries" in server.http.get("/entries?q=nowhere").text
        before = rows_read()
        ns.post("invalidate", writer="none", dry_run=True)
        assert rows_read() - before >= ENTRIES  # This shows that the measurement detects a scan.


# Every job is on one of two GPUs and in one of two teams, but no job of team 0 is on an H200.
FILL_JOBS = """
WITH added AS (
    INSERT INTO jobs
    SELECT lpad(to_hex(n), 20, '0'), 'default', 'ci', started, started, 1, 0, (n = 7)::int, $2, $3, 1000
    FROM generate_series(1, $1::int) AS n,
         LATERAL (SELECT now() - interval '2 s' * ($1 - n)) AS time (started)
    RETURNING id, started_at, exit_status, ascii(right(id, 1)) % 2 AS parity
)
INSERT INTO job_facets
SELECT 'default', facet, started_at, id
FROM added, unnest(ARRAY['all', 'label team=' || parity, 'device h' || parity + 1 || '00',
                         CASE WHEN exit_status = 1 THEN 'failed' END]) AS facet
WHERE facet IS NOT NULL
"""


def test_no_page_of_jobs_scans_them(postgres):
    with Server(database_url=(url := postgres.new_database())) as server:
        ns = server.namespace("default")
        job = ns.get(f"jobs/{report_job(ns)}")
        sql(url, FILL_JOBS, JOBS, json.dumps(job["description"]), json.dumps(job["counts"]))
        sql(url, "VACUUM ANALYZE")
        rows_read = partial(count_rows_read, url, "jobs", "job_facets", "job_ranks")
        queries = (
            "",
            "status=failed",
            "status=lost",
            "status=ended",
            "label=team%3D0&device=H200",
            "device=H100",
        )
        paths = [f"{route}{query}" for route in (f"{API}/jobs?", "/jobs?window=30d&") for query in queries]
        before = rows_read()
        for path in (*paths, f"{API}/jobs?until=2001-01-01", f"/jobs/{7:020}"):
            assert server.http.get(path).status_code == 200, path
            read = rows_read()
            assert read - before < MAX_ROWS_READ, path
            before = read
        assert job_ids(ns, status="failed") == [f"{7:020}"]


def test_late_writes_and_syncs_read_few_rows_after_10000_invalidations(postgres):
    with Server(database_url=(url := postgres.new_database())) as server:
        sql(url, FILL, 100_000)
        sql(url, FILL_HISTORY)
        sql(url, "UPDATE namespaces SET sequence = 120000")
        sql(
            url,
            "INSERT INTO signed_up_to VALUES (1, 999999)",
        )
        sql(url, "VACUUM ANALYZE")
        ns = server.namespace("default")
        written = ns.write(fingerprint_entry(1, version="old"), fingerprint_entry(1))
        cursor = f"{written['epoch']}.120002"
        ns.post("snapshots", name="job")
        first_epoch = hashlib.md5(b"1").hexdigest()
        by_digest = [{"digest": f"{number:d>43}", "result": gemm(1)} for number in (9998, 20_000)]
        rows_read = partial(count_rows_read, url, "entries", "invalidations", "invalidation_facets")

        before = rows_read()
        ns.post("invalidate", digests=[f"{50_000:d>43}", written["results"][1]["digest"]])
        changes = ns.request("GET", "changes", params={"cursor": cursor, "removals": True})
        assert ["removed" in change for change in changes.json()["results"]] == [True, True, False]
        assert len(changes.content) < 10_000
        assert ns.get("changes", snapshot="job", kind="triton")["results"] == []
        assert ns.statuses(*by_digest, since_epoch=first_epoch) == ["outdated", "exists"]
        assert ns.statuses(entry("new"), since_epoch=first_epoch, labels={"job": "77"}) == ["outdated"]
        assert ns.statuses(entry("new"), since_epoch=first_epoch, labels={"job": "78"}) == ["stored"]
        assert rows_read() - before < 200
