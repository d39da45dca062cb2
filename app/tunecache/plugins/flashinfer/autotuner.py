"""Shares the tactics that FlashInfer's autotuner chooses while a server such as vLLM or SGLang starts."""

import math
import time
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any

from flashinfer import autotuner
from flashinfer.autotuner import AutoTuner, ProfilingCacheKey, TunableRunner, get_autotune_process_group
from flashinfer.tactics_blocklist import TacticsBlocklist
from torch.distributed import distributed_c10d

from ..common import compat, reports, results
from ..common.keys import Key
from . import groups
from .attempt import Attempt
from .groups import Group
from .search import Search, Selection, Winner

NEEDS: compat.Needs = {
    autotuner: ["_collect_metadata()", "_json_to_tactic", "_tactic_to_json"],
    AutoTuner: [
        "choose_one(self, custom_op, ...)",
        "search_cache(self, custom_op, runners, input_shapes, tuning_config, inputs,"
        " require_profiling_policy, profiling_candidates, validation_profile)",
        "_cache_profile_result(self, key, profile, tuning_config, tactic, selection, profiling_candidates)",
        "_discard_profile_cache(self, custom_op, runners, input_shapes, tuning_config, inputs,"
        " profile_inputs, republish_key, ...)",
        "_get_cache_key",
        "_profile_single_kernel(self, runner, inputs, ...)",
        "_selection_record(times, winner)",
        "_settle_near_ties(self, measured, ...)",
        *("_effective_measure_policy", "_in_v2_context", "_tie_tolerance"),
        *("self.is_tuning_mode", "self.warmup", "self.repeat", "self.stream_delay_micro_secs"),
        *("self._blocklist", "self._cupti_disabled"),
    ],
    ProfilingCacheKey: ["file_key", "self.nearest_profile"],
    TunableRunner: ["get_cache_key_extras", "_retry_empty_tactics"],
    TacticsBlocklist: ["self._invalid"],
    distributed_c10d: ["_get_process_group_store"],
}

_MISS: Selection = (False, 0, -1, None)
_choose_one = AutoTuner.choose_one
_search_cache = AutoTuner.search_cache
_settle = AutoTuner._settle_near_ties
_profile = AutoTuner._profile_single_kernel
# These runners and tactics were tuned here or came from tunecache, unlike those in FlashInfer's own files.
# Threads use this only under FlashInfer's lock.
_settled: dict[Key, tuple[int, Any]] = {}


@dataclass(slots=True)
class _Tuning:
    """A running call of `choose_one`, which makes one search for each bucket of shapes."""

    op: str
    claim: ExitStack = field(default_factory=ExitStack)
    attempt: Attempt | None = None


_tuning = ContextVar[_Tuning | None]("tuning", default=None)


def install() -> None:
    compat.require(NEEDS)
    AutoTuner.choose_one = _choose_with_claims
    AutoTuner.search_cache = _shared_search_cache
    AutoTuner._settle_near_ties = _record_winner
    AutoTuner._profile_single_kernel = _watched_profile


@wraps(_choose_one)
def _choose_with_claims(self: Any, custom_op: str, *arguments: Any, **options: Any) -> Any:
    if not self.is_tuning_mode:  # A server makes this call for every operation of every request.
        return _choose_one(self, custom_op, *arguments, **options)
    tuning = _Tuning(custom_op)
    token = _tuning.set(tuning)
    try:
        with tuning.claim:
            return _choose_one(self, custom_op, *arguments, **options)
    finally:
        _tuning.reset(token)
        # FlashInfer gives up and returns its fallback if the GPU runs out of memory.
        if (attempt := tuning.attempt) and attempt.has_missed:
            reports.discard(attempt.key, custom_op, attempt.machine_error or "its search was cut short")


@wraps(_search_cache)
def _shared_search_cache(
    self: Any,
    custom_op: str,
    runners: list[Any],
    input_shapes: Any,
    tuning_config: Any,
    inputs: Any = None,
    **options: Any,
) -> Any:
    lookup = (self, custom_op, runners, input_shapes, tuning_config, inputs)
    # While it tunes, FlashInfer sets this option for the lookup before each search, and after the last one.
    if not (options.get("require_profiling_policy") and (tuning := _tuning.get()) and tuning.op == custom_op):
        return _search_cache(*lookup, **options)
    candidates, profile = options.get("profiling_candidates"), options.get("validation_profile")
    attempt, tuning.attempt = tuning.attempt, None
    with tuning.claim, reports.catch_errors():
        if attempt:
            # Preparing a runner can change its hash, which the candidates hold.
            attempt.search = replace(attempt.search, candidates=candidates)
            _conclude(attempt)
    local: Selection = _search_cache(*lookup, **options)
    if profile is None:
        return local
    with reports.catch_errors():
        search = Search(*lookup, candidates, profile)
        if (key := _key(search)) is None:
            return local
        selection = _find(search, key, local, tuning.claim)
        tuning.attempt = Attempt(search, key)
        if selection:
            return selection
    if tuning.attempt is None:
        return local
    reports.fail_if_frozen(tuning.attempt.key, custom_op)
    tuning.attempt.has_missed = True
    return _MISS


def _group() -> Group | None:
    process_group = get_autotune_process_group()
    return None if process_group is None else groups.of(process_group)


def _key(search: Search) -> Key | None:
    """Return a search's key. A group has one, since ranks with their own could store different winners."""
    digest = None
    with reports.catch_errors():
        digest = search.digest()
    digests: list[str] | None = [digest or ""]
    if group := _group():
        group.begin_search()
        digests = group.exchange("key", digest or "")
    return search.key(digests) if digests and all(digests) else None


def _find(search: Search, key: Key, local: Selection, claim: ExitStack) -> Selection | None:
    """Return the result to use. If only some ranks of a group get it, FlashInfer has all tune."""
    if local[0] and _settled.get(key) == local[1:3]:
        return local
    if stored := results.look_up(key, None if _group() else claim):
        if selection := _adopt(search, key, stored.text):
            results.count_hit(key)
            return selection
        reports.warn_unusable_result(stored.digest, search.op)
    # FlashInfer's own files survive a bump, so they are read only in an outage.
    return local if local[0] and not results.is_available() else None


def _conclude(attempt: Attempt) -> None:
    """Share what FlashInfer has found, or report why not."""
    if not (attempt.timed_extras or attempt.has_missed):
        return
    search, winner, group = attempt.search, attempt.winner, _group()
    result, reason = attempt.outcome()
    if winner:
        _settled[attempt.key] = winner.runner_index, winner.tactic
        if group:  # The ranks average their timings, so all have a winner or none has.
            reason = next(filter(None, group.exchange("error", reason) or ["a rank did not answer"]), "")
    if reason or not (result and winner):
        reports.discard(attempt.key, search.op, reason)
        return
    stored_first = results.put(attempt.key, result, time.monotonic() - attempt.started_at)
    # The ranks of a group must agree, so they keep their own choice if another job's was stored first.
    if group or not (stored_first and _adopt(search, attempt.key, stored_first)):
        # FlashInfer forgets its winner if all tactics of another runner failed, which could be by chance.
        # Here the cause is known, and this machine must run what the others will.
        _replace_winner(search, winner)


def _adopt(search: Search, key: Key, result: str) -> Selection | None:
    """Put a result into FlashInfer's cache and look it up there, which has the runner validate the tactic."""
    if (winner := search.read(result)) is None:
        return None
    _replace_winner(search, winner)
    selection: Selection = _search_cache(
        search.tuner,
        *search.lookup,
        require_profiling_policy=True,
        profiling_candidates=search.candidates,
        validation_profile=search.profile,
    )
    if not selection[0]:
        search.tuner._discard_profile_cache(*search.lookup)
        return None
    _settled[key] = selection[1:3]
    return selection


def _replace_winner(search: Search, winner: Winner) -> None:
    own_key = search.own_key(search.runners[winner.runner_index])
    search.tuner._discard_profile_cache(*search.lookup, republish_key=own_key.file_key)
    search.tuner._cache_profile_result(
        own_key,
        search.profile,
        search.config,
        winner.tactic,
        winner.timings,
        profiling_candidates=search.candidates,
    )


@wraps(_settle)
def _record_winner(self: Any, measured: list[Any], *arguments: Any, **options: Any) -> Any:
    index = _settle(self, measured, *arguments, **options)
    if (tuning := _tuning.get()) and tuning.attempt:
        with reports.catch_errors():
            _, runner_index, tactic = measured[index]
            timings = self._selection_record([milliseconds for milliseconds, _, _ in measured], index)
            tuning.attempt.winner = Winner(runner_index, tactic, timings)
    return index


@wraps(_profile)
def _watched_profile(self: Any, runner: Any, inputs: Any, *arguments: Any, **options: Any) -> Any:
    tuning = _tuning.get()
    if not (tuning and (attempt := tuning.attempt)):
        with reports.unshared_tuning(f"FlashInfer's {tuning.op if tuning else type(runner).__name__}"):
            return _profile(self, runner, inputs, *arguments, **options)
    with reports.catch_errors():
        results.report_progress()
        attempt.timed_extras[id(runner)] = runner.get_cache_key_extras(inputs)
    try:
        milliseconds = _profile(self, runner, inputs, *arguments, **options)
    except Exception as error:
        attempt.record_failure(error)
        raise
    # In a group, this means that another rank has failed, and that rank knows why.
    if not math.isfinite(milliseconds) and get_autotune_process_group() is None:
        attempt.record_failure("the timer gave no reading")
    return milliseconds
