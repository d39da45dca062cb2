"""Reports what a run did, and whether it tested enough to be meaningful."""

from bisect import bisect_left, bisect_right
from collections import Counter

from tests.faults.artifact_checker import count_artifact_reads
from tests.faults.episode_checker import count_checked_undos
from tests.faults.history import ANSWERED, EPISODE_PREFIX, JOB_READ, JOB_WRITE

_READS = ("lookup", "get", JOB_READ)
_KINDS = (*_READS, "write", "replace", "invalidate", "bump")
_CONCLUSIONS = ("comparison", "restoration", JOB_WRITE)  # These records are not calls.
_COLUMNS = ("injected", "calls", "operations", "hits", "misses", "errors")
_WHOLE_RUN = "whole run"
_VIOLATIONS_SHOWN = 5
_LOG_SHOWN = 10_000


def count_calls(run):
    """Count the calls that overlapped each fault, and the calls of the whole run."""
    counts = {name: Counter() for name in (*run.faults, _WHOLE_RUN)}
    for injection in run.injections:
        counts[injection.fault]["injected"] += 1
    counts[_WHOLE_RUN]["injected"] = len(run.injections)
    starts = [injection.start for injection in run.injections]
    ends = [injection.end for injection in run.injections]
    for call in run.history:
        if call.kind in _CONCLUSIONS:
            continue
        reads = call.seen if call.kind in _READS else ()
        misses = reads.count(None)
        call_counts = {
            "calls": 1,
            "operations": len(call.seen),
            "hits": len(reads) - misses,
            "misses": misses,
        }
        call_counts[call.kind if call.outcome == ANSWERED else "errors"] = 1
        overlapped = run.injections[bisect_left(ends, call.start) : bisect_right(starts, call.end)]
        for name in {_WHOLE_RUN, *(injection.fault for injection in overlapped)}:
            counts[name].update(call_counts)
    return counts


def count_episodes(run):
    """Count what the episodes have exercised."""
    calls = [call for call in run.history if call.namespace.startswith(EPISODE_PREFIX)]
    answered = [call for call in calls if call.outcome == ANSWERED]
    kinds = Counter(call.kind for call in answered)
    late = Counter(
        status for call in answered if call.kind == "late write" for status in call.details["statuses"]
    )
    return {
        "operations": sum(len(call.seen) for call in answered),
        "narrow invalidations": kinds["narrow invalidation"],
        "late writes refused": late["outdated"],
        "late writes accepted": late.total() - late["outdated"],
        "copies compared": kinds["comparison"],
        "undos checked": count_checked_undos(calls),
        **count_artifact_reads(run.history),
    }


def count_results_of_jobs(run):
    """Count the results that an agent has uploaded, and that some call has then seen."""
    submitted = {result for call in run.history if call.kind == JOB_WRITE for result in call.submitted}
    return len(set().union(*(submitted.intersection(call.seen) for call in run.history)))


def gaps(run):
    """Return the reasons why the run tested too little, even if it found no violation."""
    counts = count_calls(run)
    reasons = [
        f"no checked operation overlapped {name}" for name in run.faults if not counts[name]["operations"]
    ]
    for column in ("hits", "misses", "errors"):
        if not any(counts[name][column] for name in run.faults):
            reasons.append(f"there were no {column} under faults")
    reasons += [f"no {kind} was answered" for kind in _KINDS if not counts[_WHOLE_RUN][kind]]
    return reasons + [
        f"the episodes had no {name}" for name, count in count_episodes(run).items() if not count
    ]


def render(run):
    counts = count_calls(run)
    lines = [f"{'calls that overlapped':28}" + "".join(f"{column:>12}" for column in _COLUMNS)]
    lines += [
        f"{name:28}" + "".join(f"{row[column]:12,}" for column in _COLUMNS) for name, row in counts.items()
    ]
    lines += [
        "",
        "An operation is one key read or written by a call that was answered. Hits and misses count keys",
        "read; errors count calls.",
        "Answered calls: " + ", ".join(f"{counts[_WHOLE_RUN][kind]:,} {kind}" for kind in _KINDS) + ".",
        "In episodes: " + ", ".join(f"{count:,} {name}" for name, count in count_episodes(run).items()) + ".",
        f"Results that agents uploaded and calls then saw: {count_results_of_jobs(run):,}.",
    ]
    for violation in run.violations[:_VIOLATIONS_SHOWN]:
        lines += ["", *_describe_violation(violation, run)]
    for log in run.logs:
        lines += ["", "A replica printed a traceback. The first:", log[log.index("Traceback") :][:_LOG_SHOWN]]
    lines += ["", f"Violations: {len(run.violations):,}."]
    if not run.violations:
        lines += [f"The run is inconclusive: {gap}." for gap in gaps(run)]
    return "\n".join(lines)


def _describe_violation(violation, run):
    origin = run.history[0].start
    key = violation.key
    calls = violation.proof.values()
    yield f"BROKEN: {violation.rule}"
    if key:
        yield f"  the key: hlo {key[0]}, version {key[1]}"
    for shows, call in violation.proof.items():
        facts = [f"{call.kind} in {call.namespace} at {call.replica}", f"{call.outcome} ({call.note})"]
        if call.version:
            facts.append(f"{'if_version' if call.kind == 'bump' else 'version'} {call.version}")
        if key in (keys := call.versioned_keys()):
            index = keys.index(key)
            if call.submitted:
                facts.append(f"submitted {call.submitted[index]}")
            if call.seen:
                facts.append(f"saw {call.seen[index] or 'a miss'}")
        yield f"  {call.start - origin:.4f} to {call.end - origin:.4f} s  {shows}: {', '.join(facts)}"
    first, last = min(call.start for call in calls), max(call.end for call in calls)
    during = dict.fromkeys(
        injection.fault for injection in run.injections if injection.start <= last and first <= injection.end
    )
    yield f"  faults active at the time: {', '.join(during) or 'none'}"
