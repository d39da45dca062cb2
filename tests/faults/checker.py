"""Checks a history against the cache's rules. It uses only the clients' times and values, never an epoch.

No result is submitted twice, so each has one lifetime: it wins its key, and later a bump, an invalidation
or a replacement removes it. Each rule checks that the calls are consistent with such lifetimes, in one
pass over the sorted calls of one key.
"""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import accumulate
from math import inf
from operator import attrgetter

from tests.faults.artifact_checker import check_artifacts
from tests.faults.episode_checker import check_episode
from tests.faults.history import (
    ANSWERED,
    ARTIFACT_PREFIX,
    EPISODE_PREFIX,
    FIRST_VERSION,
    JOB_WRITE,
    UNSENT,
    WRONG,
    Call,
    Violation,
)

READABLE = "an acknowledged write is readable until it is invalidated, and an outage is never a miss"
ONE_WINNER = "a key has one winner between invalidations"
NOT_STALE = "no call that starts after an invalidation has returned sees what it invalidated"
SUBMITTED = "a winner was submitted for its key, in a complete request that was not reported as a conflict"
OUTDATED_JOB = "no result of a job that began before a bump is seen after it"
VERSION = "a namespace's version counts its bumps"
WELL_FORMED = "every response is one that the API allows"

_start, _end, _done_by = attrgetter("start"), attrgetter("end"), attrgetter("done_by")


@dataclass(frozen=True, slots=True)
class Lifetime:
    """The period in which a result was observed as the winner of its key."""

    write: Call  # The call that submitted the result.
    first: Call  # The observation that ended first. The result had won by then.
    last: Call  # The observation that started last. The call that removed the result had not returned yet.

    @property
    def won_by(self):
        return self.first.end

    @property
    def seen_at(self):
        return max(self.write.start, self.last.start)


def check(history):
    """Return every violation in `history`, which may hold calls that are still in flight."""
    violations = [Violation(WELL_FORMED, None, {"got": call}) for call in history if call.outcome == WRONG]
    namespaces = defaultdict(list)
    for call in history:
        namespaces[call.namespace].append(call)
    for name, calls in namespaces.items():
        if name.startswith(EPISODE_PREFIX):
            violations += check_episode(calls)
        elif name.startswith(ARTIFACT_PREFIX):
            violations += check_artifacts(calls)
        else:
            violations += _check_namespace(calls)
    return violations


def _check_namespace(calls):
    bumps = _merged_bumps(calls)
    yield from _check_versions(calls, bumps)
    submissions = {}
    invalidations = defaultdict(list)
    observations = defaultdict(lambda: defaultdict(list))  # key -> result or None -> calls
    for call in calls:
        keys = call.versioned_keys()
        submissions.update((result, (call, key)) for result, key in zip(call.submitted, keys, strict=False))
        for key, result in zip(keys, call.seen, strict=False):
            observations[key][result].append(call)
        if call.kind == "invalidate" and call.outcome != UNSENT:
            for key in keys:
                invalidations[key].append(call)

    for key, by_result in observations.items():
        misses = by_result.pop(None, [])
        lifetimes = []
        for result, observers in by_result.items():
            first = min(observers, key=_end)
            write, submitted_key = submissions.get(result, (None, None))
            if submitted_key == (key[0], None):
                # The write got no response, so only an observation shows which version its key was given.
                submitted_key = key
                submissions[result] = write, key
            if submitted_key != key or first.end < write.start or not _may_have_won(write, result):
                proof = {"saw it": first}
                if write:
                    proof["submitted it"] = write
                yield Violation(SUBMITTED, key, proof)
            else:
                lifetimes.append(Lifetime(write=write, first=first, last=max(observers, key=_start)))
        lifetimes.sort(key=attrgetter("won_by"))
        deletions = sorted([*invalidations[key], *_relevant_bumps(lifetimes, bumps)], key=_start)
        replaces = [lifetime.write for lifetime in lifetimes if lifetime.write.kind == "replace"]
        removals = sorted([*deletions, *replaces], key=_start)
        # One bug in the server breaks several rules at once, so only the most specific one is reported.
        if violation := (
            _stale_read(key, lifetimes, removals)
            or _result_of_outdated_job(key, lifetimes, bumps)
            or _second_winner(key, lifetimes, removals)
            or _lost_result(key, lifetimes, misses, deletions)
        ):
            yield violation


def _may_have_won(write, result):
    return result in write.seen if write.outcome == ANSWERED else write.outcome != UNSENT


def _merged_bumps(calls):
    """Merge the attempts at each bump into one call, from the first attempt to the first response.

    Only one attempt can take effect, because of if_version. Clients bump from a version only after the
    bump to that version has returned, so the merged calls never overlap.
    """
    by_version = defaultdict(list)
    for call in calls:
        if call.kind == "bump" and call.outcome != UNSENT:
            by_version[call.version].append(call)
    return [
        replace(min(attempts, key=_done_by), start=min(map(_start, attempts)))
        for _, attempts in sorted(by_version.items())
    ]


def _check_versions(calls, bumps):
    starts = list(map(_start, bumps))
    returns = list(map(_done_by, bumps))
    for call in calls:
        if call.kind != "bump" and call.version is not None:
            returned = bisect_left(returns, call.start)
            started = bisect_right(starts, call.end)
            if call.version < FIRST_VERSION + returned:
                earlier = {"had returned": bumps[returned - 1]} if returned else {}
                yield Violation(VERSION, None, earlier | {"gave an older version": call})
            elif call.version > FIRST_VERSION + started:
                yield Violation(VERSION, None, {f"gave too high a version for {started} bumps": call})


def _relevant_bumps(lifetimes, bumps):
    """Return the bumps that matter, at most two for each lifetime, to avoid checking every key and bump."""
    chosen = set()
    first_possible = -1
    for lifetime in sorted(lifetimes, key=attrgetter("seen_at")):
        first_possible = max(first_possible + 1, bisect_left(bumps, lifetime.seen_at, key=_done_by))
        first_certain = bisect_right(bumps, lifetime.won_by, key=_start)
        chosen |= {first_possible, first_certain}
    return [bumps[index] for index in chosen if index < len(bumps)]


def _stale_read(key, lifetimes, removals):
    """Find a result that was read after a call that removed it had returned."""
    earliest_done_from = list(accumulate(reversed(removals), lambda a, b: min(a, b, key=_done_by)))[::-1]
    for lifetime in lifetimes:
        later = bisect_right(removals, lifetime.won_by, key=_start)
        if later < len(removals) and (removal := earliest_done_from[later]).done_by < lifetime.last.start:
            proof = {
                "saw the result": lifetime.first,
                "then removed it": removal,
                "still saw it": lifetime.last,
            }
            return Violation(NOT_STALE, key, proof)
    return None


def _result_of_outdated_job(key, lifetimes, bumps):
    """Find a result that was read after a bump had returned, although its job began before that bump."""
    for lifetime in lifetimes:
        if lifetime.write.kind == JOB_WRITE and lifetime.write.details:
            later = bisect_right(bumps, lifetime.write.details["began_at"], key=_start)
            if later < len(bumps) and bumps[later].done_by < lifetime.last.start:
                proof = {
                    "began": lifetime.write,
                    "then bumped": bumps[later],
                    "saw its result": lifetime.last,
                }
                return Violation(OUTDATED_JOB, key, proof)
    return None


def _second_winner(key, lifetimes, removals):
    """Find two winners with no removal between them.

    Whenever two results have won, one has been removed, and no call can remove two results of one key.
    """
    unused = []  # The return times of removals that have started and are not yet matched to a result.
    started = 0
    survivor = None
    for lifetime in lifetimes:
        while started < len(removals) and removals[started].start <= lifetime.won_by:
            insort(unused, removals[started].done_by)
            started += 1
        if survivor is None:
            survivor = lifetime
            continue
        # Be lenient: take the result that was last seen earlier, and the first call that can have removed it.
        removed, survivor = sorted((survivor, lifetime), key=attrgetter("seen_at"))
        if (index := bisect_left(unused, removed.seen_at)) == len(unused):
            proof = {
                "saw one winner": removed.first,
                "saw it last": removed.last,
                "saw another": survivor.first,
                "saw that last": survivor.last,
            }
            return Violation(ONE_WINNER, key, proof)
        del unused[index]
    return None


def _lost_result(key, lifetimes, misses, deletions):
    """Find a key that had a winner and was then empty, with no invalidation or bump to explain it."""
    vacancies = [(miss.start, miss.end, READABLE, miss) for miss in misses]
    # A plain write wins only if the key is empty.
    vacancies += [
        (lifetime.write.start, lifetime.won_by, ONE_WINNER, lifetime.first)
        for lifetime in lifetimes
        if lifetime.write.kind in ("write", JOB_WRITE)
    ]
    answered = [call for call in deletions if call.outcome == ANSWERED]
    unanswered = [call for call in deletions if call.outcome != ANSWERED]
    last_return = [-inf, *accumulate(map(_end, answered), max)]
    last_seen = [None, *accumulate(lifetimes, lambda a, b: max(a, b, key=attrgetter("seen_at")))]
    used = 0  # How many unanswered deletions are needed to explain the history so far.
    used_at = -inf
    for start, end, rule, call in sorted(vacancies, key=lambda vacancy: vacancy[1]):
        lifetime = last_seen[bisect_left(lifetimes, start, key=attrgetter("won_by"))]
        if lifetime is None or last_return[bisect_right(answered, end, key=_start)] >= lifetime.seen_at:
            continue
        # A call with no response may take effect at any time, but only once.
        if lifetime.write.start > used_at:
            used += 1
            used_at = end
        if used > bisect_right(unanswered, end, key=_start):
            proof = {"saw the result": lifetime.first, "saw it last": lifetime.last, "found it gone": call}
            return Violation(rule, key, proof)
    return None
