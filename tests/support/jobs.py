"""Reports jobs as an agent does."""

import json
import uuid

from tests.support.server import bearer
from tunecache import Key


def kernel(entry, outcome="hit", **fields):
    """Return the report of an entry's key."""
    key = Key(entry["device"], entry["hlo"], entry["version"], entry.get("kind", "xla"))
    return {
        "digest": key.digest,
        "kernel_id": Key("any", key.hlo, 1, key.kind).digest[:16].replace("-", "a").replace("_", "b"),
        "name": key.hlo[:100],
        "kind": key.kind,
        "device": key.device,
        "version": key.version,
        "hlo": key.hlo,
        "outcome": outcome,
        **fields,
    }


def counts_of(kernels):
    """Return the totals of a rank that has looked up these kernels."""
    hits = [listed for listed in kernels if listed["outcome"] == "hit"]
    times = [hit["tuning_seconds"] for hit in hits if hit.get("tuning_seconds") is not None]
    return {
        "hits": len(hits),
        "misses": len(kernels) - len(hits),
        "timed_hits": len(times),
        "saved_seconds": sum(times),
    }


def report_job(ns, *, token=None, status=200, labels=(), devices=(), options=(), program="python", **fields):
    """Report a rank that has succeeded, unless the fields say otherwise. Return the job's id."""
    description = {"program": program, "labels": dict(labels), "devices": list(devices), "options": options}
    body = {"rank_id": uuid.uuid4().hex, "number": 1, "ended": True, "exit_status": 0}
    content = json.dumps(body | {"description": description} | fields)
    return (
        ns.request("POST", "jobs", status, content=content, headers=token and bearer(token)).json().get("id")
    )


def report_kernels(ns, kernels, **fields):
    """Report a rank that has looked up exactly these kernels."""
    return report_job(ns, kernels=kernels, counts=counts_of(kernels), **fields)


def job_ids(ns, **query):
    return [job["id"] for job in ns.request("GET", "jobs", params=query).json()["jobs"]]
