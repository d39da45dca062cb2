"""Checks one episode's calls against the rules for late writes, followers and undo.

Like the main checker, it uses only the clients' times and values. No result is submitted twice.
"""

from collections import defaultdict
from itertools import pairwise

from tests.faults.history import ANSWERED, UNKNOWN, UNSENT, Violation

LATE_WRITE = "no write that began before a matching invalidation is stored while that stands"
UNRELATED_WRITE = "a write is outdated only if a later bump or invalidation matches it and still stands"
FOLLOWER = "a follower's copy equals a fresh export"
CURSOR = "only a bump resets a follower"
UNDO = "an undo restores exactly what was removed, and loses no write"

_WRITES = ("first write", "late write", "overwrite")
_REMOVALS = ("narrow invalidation", "episode bump")
_MAX_CONFLICTS = 8
_RESTORED_FIELDS = ("result", "writer", "labels", "created_at", "namespace_version")


def check_episode(calls):
    removals = [call for call in calls if call.kind in _REMOVALS and call.outcome != UNSENT]
    for call in calls:
        if call.kind == "late write" and call.outcome != UNSENT:
            yield from _check_late_write(call, calls, removals)
        elif call.kind == "comparison" and call.details["copy"] != call.details["export"]:
            differing = call.details["copy"].items() ^ call.details["export"].items()
            yield Violation(FOLLOWER, None, {f"differs at {min(differing)[0]}": call})
        elif call.kind == "restoration" and _is_conclusive(call, calls):
            yield from _check_undo(calls, **call.details)
    yield from _check_resets(calls)


def _matches(removal, key, team):
    """Return whether a removal's conditions hold. A bump has none."""
    conditions = removal.details
    return (
        conditions.get("device", key.device) == key.device
        and conditions.get("team", team) == team
        and key in conditions.get("keys", [key])
    )


def _check_late_write(write, calls, removals):
    epoch_read = write.details["epoch_read"]
    statuses = write.details.get("statuses") or [None] * len(write.submitted)
    first_undo = min((call.start for call in calls if call.kind == "undo"), default=float("inf"))
    for key, result, status in zip(write.details["keys"], write.submitted, statuses, strict=True):
        matching = [removal for removal in removals if _matches(removal, key, write.details["team"])]
        proof = {"read the epoch": epoch_read, f"wrote {key}, with the status {status}": write}
        if status == "outdated":
            if not any(
                removal.start < write.end
                and removal.done_by > epoch_read.start
                and not _was_undone_before(write, removal, calls)
                for removal in matching
            ):
                yield Violation(UNRELATED_WRITE, None, proof)
            continue
        # A bump that got a 409 was made by an earlier attempt, which may be from before the epoch was read.
        later = [removal for removal in matching if removal.start > epoch_read.end and removal.note == "200"]
        if not later:
            continue
        removal = min(later, key=lambda call: call.done_by)
        if status and removal.done_by < write.start and not _may_be_undone_for(write, removal, calls):
            yield Violation(LATE_WRITE, None, proof | {"had matched it": removal})
            continue
        for read in calls:
            if removal.done_by < read.start and read.end < first_undo and result in read.seen:
                yield Violation(LATE_WRITE, None, proof | {"matched it": removal, "still saw it": read})
                break


def _was_undone_before(write, removal, calls):
    """Return whether an undo had certainly reversed the removal when the write began."""
    # An undo reverses the last change, which could be any that got no response.
    if any(call.kind in _REMOVALS and call.outcome == UNKNOWN for call in calls):
        return False
    return any(
        call.kind == "undo" and call.details["change"] is removal and call.done_by < write.start
        for call in calls
    )


def _may_be_undone_for(write, removal, calls):
    return any(
        call.kind == "undo"
        and call.outcome != UNSENT
        and call.done_by > removal.start
        and call.start < write.end
        for call in calls
    )


def _check_resets(calls):
    bumps = [call for call in calls if call.kind == "episode bump" and call.outcome != UNSENT]
    pages = [call for call in calls if call.kind == "changes" and call.outcome == ANSWERED]
    for previous, page in pairwise(pages):
        if page.details["was_reset"] and not any(
            bump.start < page.end and bump.done_by > previous.start for bump in bumps
        ):
            yield Violation(CURSOR, None, {"got a cursor": previous, "was reset": page})


def count_checked_undos(history):
    by_namespace = defaultdict(list)
    for call in history:
        by_namespace[call.namespace].append(call)
    return sum(
        _is_conclusive(call, by_namespace[call.namespace]) for call in history if call.kind == "restoration"
    )


def _is_conclusive(restoration, calls):
    """Return whether it is certain which change an undo reversed, and that no other change came after it."""
    started = restoration.details["before"].start
    unanswered = [call for call in calls if call.outcome == UNKNOWN and call.start < restoration.end]
    # Repeating this undo is harmless, but a late attempt at an earlier one would reverse this change.
    return not any(
        call.kind in (*_REMOVALS, "overwrite") or (call.kind == "undo" and call.start < started)
        for call in unanswered
    )


def _check_undo(calls, before, undo, lookup, after):
    def violation(problem):
        return Violation(UNDO, None, {"exported": before, "undid a change": undo, problem: after})

    def by_key(export):
        return {
            (line["kind"], line["device"], line["hlo"], line["version"]): line
            for line in export.details["lines"]
        }

    earlier, restored = by_key(before), by_key(after)
    for key, line in earlier.items():
        if any(restored.get(key, {}).get(name) != line.get(name) for name in _RESTORED_FIELDS):
            yield violation(f"has {restored.get(key)} for {line}")

    version = before.details["lines"][0]["namespace_version"]
    for key, seen in zip(lookup.details["keys"], lookup.seen, strict=True):
        line = earlier.get((key.kind, key.device, key.hlo, key.version or version))
        if line and seen != line["result"]:
            yield Violation(
                UNDO, None, {"exported": before, "undid a change": undo, f"saw {seen} for {key}": lookup}
            )

    newer_writes = [call for call in calls if call.kind in _WRITES and call.done_by > before.start]
    newer_results = {result for write in newer_writes for result in write.submitted}
    for key in restored.keys() - earlier.keys():
        if restored[key]["result"] not in newer_results:
            yield violation(f"has {restored[key]}, which was neither valid before nor written since")

    for write in newer_writes:
        if write.outcome == ANSWERED and write.end < undo.start:
            outcomes = zip(write.details["keys"], write.submitted, write.details["statuses"], strict=True)
            for key, result, status in outcomes:
                line = restored.get((key.kind, key.device, key.hlo, key.version or version), {})
                conflicts = [conflict["result"] for conflict in line.get("conflicts", ())]
                is_kept = result in (line.get("result"), *conflicts) or len(conflicts) == _MAX_CONFLICTS
                if status == "stored" and not is_kept:
                    yield violation(f"has lost {result}, which was stored for {key}")
