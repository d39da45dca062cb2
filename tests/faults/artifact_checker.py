"""Checks one episode's calls against the rules for artifacts.

No result is submitted twice and nothing is undone, so a choice that has been removed never wins again.
"""

from collections import Counter, defaultdict

from tests.faults.history import ANSWERED, ARTIFACT_PREFIX, UNSENT, Violation

STALE_CHOICE = "no artifact is served once one of its choices has been invalidated or replaced"
RETIRED = "no artifact of a job that began before a bump or a writer's invalidation is served after it"
KEPT = "a stored artifact is served until a change retires it"
UPLOADED = "an artifact that is served was uploaded, and not refused"

_RETIRE_ALL = ("bump", "writer invalidation")
_CHANGES = ("invalidate", "replace", *_RETIRE_ALL)


def check_artifacts(calls):
    uploads, changes, reads = _uploads_changes_and_reads(calls)
    for read in reads:
        for sha256 in read.details["served"] - uploads.keys():
            yield Violation(UPLOADED, None, {f"served {sha256}": read})
        for upload in _covered_by(read, uploads):
            proof = {"began the job": upload.details["epoch_read"], "uploaded the artifact": upload}
            status = upload.details.get("status")
            if upload.details["sha256"] not in read.details["served"]:
                if (
                    status == "stored"
                    and upload.end < read.start
                    and not _may_be_retired(upload, changes, read)
                ):
                    yield Violation(KEPT, None, proof | {"missed it": read})
            elif status not in ("stored", None):
                yield Violation(UPLOADED, None, proof | {"served it": read})
            else:
                for rule, change in _retirements(upload, changes, read).items():
                    yield Violation(rule, None, proof | {"retired it": change, "still served it": read})


def count_artifact_reads(history):
    """Count the reads of an artifact that each rule has applied to."""
    by_namespace = defaultdict(list)
    for call in history:
        if call.namespace.startswith(ARTIFACT_PREFIX):
            by_namespace[call.namespace].append(call)
    counts = Counter()
    for calls in by_namespace.values():
        uploads, changes, reads = _uploads_changes_and_reads(calls)
        for read in reads:
            counts[KEPT] += len(read.details["served"])
            for upload in _covered_by(read, uploads):
                if upload.details.get("status") == "stored":
                    counts.update(_retirements(upload, changes, read).keys())
    return {
        "artifacts served": counts[KEPT],
        "artifacts withheld for a choice": counts[STALE_CHOICE],
        "artifacts withheld for a bump or a writer": counts[RETIRED],
    }


def _uploads_changes_and_reads(calls):
    sent = [call for call in calls if call.outcome != UNSENT]
    return (
        {call.details["sha256"]: call for call in sent if call.kind == "upload"},
        [call for call in sent if call.kind in _CHANGES],
        [call for call in sent if call.kind in ("find", "download") and call.outcome == ANSWERED],
    )


def _covered_by(read, uploads):
    """Return the uploads that a read asked for. A lookup asks for every key."""
    return [upload for sha256, upload in uploads.items() if read.details.get("asked", sha256) == sha256]


def _applies(change, upload):
    return change.kind in _RETIRE_ALL or not set(change.keys).isdisjoint(upload.details["choices"].keys)


def _retirements(upload, changes, read):
    """Return a change for each rule by which the artifact was certainly retired when the read began."""
    found = {}
    for change in changes:
        # A bump that got a 409 was made by an earlier attempt, which may be from before the job began.
        if change.note == "200" and change.done_by < read.start and _applies(change, upload):
            rule, began = (RETIRED, "epoch_read") if change.kind in _RETIRE_ALL else (STALE_CHOICE, "choices")
            if upload.details[began].end < change.start:
                found.setdefault(rule, change)
    return found


def _may_be_retired(upload, changes, read):
    return any(
        _applies(change, upload) and change.start < read.end and change.done_by > upload.start
        for change in changes
    )
