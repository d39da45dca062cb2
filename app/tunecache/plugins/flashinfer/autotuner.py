"""Shares the tactics that FlashInfer's autotuner chooses while a server such as vLLM or SGLang starts."""

import math
import time
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

from flashinfer.autotuner import AutoTuner, get_autotune_process_group

from ..common import compat, machine_errors, reports, results
from ..common.keys import Key
from . import groups
from .groups import Group
from .search import Search, Selection

_MISS: Selection = (False, 0, -1, None)
_choose_one = AutoTuner.choose_one
_search_cache = AutoTuner.search_cache
_cache_result = AutoTuner._cache_profile_result
_profile = AutoTuner._profile_single_kernel
# FlashInfer's memory holds a result for these keys that was tuned here or came from tunecache.
_settled_keys: set[Key] = set()


@dataclass(slots=True)
class _Tuning:
    """A running call of `choose_one`, which makes one search for each bucket of shapes."""

    op: str
    group: Group | None
    claim: ExitStack = field(default_factory=ExitStack)
    search: Search | None = None
    key: Key | None = None
    machine_error: str | None = None
    missed_at: float | None = None


_tuning = ContextVar[_Tuning | None]("tuning", default=None)


def install() -> None:
    compat.require_parameters(
        _search_cache,
        *("self", "custom_op", "runners", "input_shapes", "tuning_config", "inputs"),
        *("require_profiling_policy", "profiling_candidates", "validation_profile"),
    )
    compat.require_parameters(
        _cache_result,
        "self",
        "key",
        "profile",
        "tuning_config",
        "tactic",
        "selection",
        "profiling_candidates",
    )
    compat.require_attributes(AutoTuner, "_discard_profile_cache", "_get_cache_key")
    AutoTuner.choose_one = _choose_with_claims
    AutoTuner.search_cache = _shared_search_cache
    AutoTuner._cache_profile_result = _share_result
    AutoTuner._profile_single_kernel = _watched_profile


@wraps(_choose_one)
def _choose_with_claims(self: Any, custom_op: str, *arguments: Any, **options: Any) -> Any:
    if not self.is_tuning_mode:  # A server makes this call for every operation of every request.
        return _choose_one(self, custom_op, *arguments, **options)
    process_group = get_autotune_process_group()
    tuning = _Tuning(custom_op, None if process_group is None else groups.of(process_group))
    token = _tuning.set(tuning)
    try:
        with tuning.claim:
            return _choose_one(self, custom_op, *arguments, **options)
    finally:
        _tuning.reset(token)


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
    local: Selection = _search_cache(self, custom_op, runners, input_shapes, tuning_config, inputs, **options)
    # Only the lookup that comes before a timing has a profile.
    profile = options.get("validation_profile")
    if profile is None or (tuning := _tuning.get()) is None or tuning.op != custom_op:
        return local
    tuning.claim.close()
    tuning.key = tuning.machine_error = tuning.missed_at = missed_key = None
    candidates = options.get("profiling_candidates")
    tuning.search = search = Search(
        self, custom_op, runners, input_shapes, tuning_config, inputs, candidates, profile
    )
    with reports.catch_errors():
        tuning.key = key = _key(search, tuning.group)
        if key is None or (local[0] and key in _settled_keys):
            return local
        if selection := _find(search, key, tuning):
            return selection
        # FlashInfer's own files survive a bump, so they are read only in an outage.
        if local[0] and not results.is_available():
            return local
        missed_key = key
    if missed_key is None:
        tuning.key = None
        return local
    reports.fail_if_frozen(missed_key, custom_op)
    tuning.missed_at = time.monotonic()
    return _MISS


def _key(search: Search, group: Group | None) -> Key | None:
    """Return a search's key. A group has one, since ranks with their own could store different winners."""
    digest = None
    with reports.catch_errors():
        digest = search.digest()
    digests: list[str] | None = [digest or ""]
    if group:
        group.begin_search()
        digests = group.exchange("key", digest or "")
    return search.key(digests) if digests and all(digests) else None


def _find(search: Search, key: Key, tuning: _Tuning) -> Selection | None:
    """Give FlashInfer the stored result. If only some ranks of a group get it, FlashInfer has all tune."""
    stored = results.look_up(key, None if tuning.group else tuning.claim)
    if stored is None:
        return None
    if not (selection := _adopt(search, stored.text)):
        reports.warn_unusable_result(stored.digest, search.op)
        return None
    results.count_hit(key)
    _settled_keys.add(key)
    return selection


def _adopt(search: Search, result: str) -> Selection | None:
    """Put a result into FlashInfer's cache and look it up there, which has the runner validate the tactic."""
    if (winner := search.read(result)) is None:
        return None
    _replace_winner(search, *winner)
    lookup = (search.tuner, search.op, search.runners, search.shapes, search.config, search.inputs)
    selection: Selection = _search_cache(
        *lookup,
        require_profiling_policy=True,
        profiling_candidates=search.candidates,
        validation_profile=search.profile,
    )
    if not selection[0]:
        AutoTuner._discard_profile_cache(*lookup)
    return selection if selection[0] else None


def _replace_winner(search: Search, winner_key: Any, tactic: Any, timings: dict[str, Any]) -> None:
    tuner = search.tuner
    tuner._discard_profile_cache(
        search.op,
        search.runners,
        search.shapes,
        search.config,
        search.inputs,
        republish_key=winner_key.file_key,
    )
    _cache_result(
        tuner,
        winner_key,
        search.profile,
        search.config,
        tactic,
        timings,
        profiling_candidates=search.candidates,
    )


@wraps(_cache_result)
def _share_result(
    self: Any, key: Any, profile: Any, tuning_config: Any, tactic: Any, selection: Any, **options: Any
) -> None:
    timings = dict(selection)  # FlashInfer adds its list of candidates to the original.
    _cache_result(self, key, profile, tuning_config, tactic, selection, **options)
    tuning = _tuning.get()
    if not (tuning and tuning.key and (search := tuning.search) and search.profile is profile):
        return
    with tuning.claim, reports.catch_errors():
        seconds = tuning.missed_at and time.monotonic() - tuning.missed_at
        _settled_keys.add(tuning.key)
        result = search.result(key, tactic, timings)
        if (reason := _reason_to_withhold(tuning, result, timings)) or result is None:
            reports.discard(tuning.key, search.op, reason)
        # The ranks of a group must agree, so they keep their own choice if another job's was stored first.
        elif (
            (winner := results.put(tuning.key, result, seconds))
            and not tuning.group
            and not _adopt(search, winner)
        ):
            _replace_winner(search, key, tactic, timings)


def _reason_to_withhold(tuning: _Tuning, result: str | None, timings: dict[str, Any]) -> str:
    """Return why no rank may share its result, or else an empty string."""
    reason = tuning.machine_error or ""
    if not math.isfinite(timings.get("time_ms", 0)):
        reason = "no tactic was measured"
    elif result is None:
        reason = "another process could not identify its runner or its tactic"
    if tuning.group is None:
        return reason
    return next(filter(None, tuning.group.exchange("error", reason) or ["a rank did not answer"]), "")


@wraps(_profile)
def _watched_profile(self: Any, runner: Any, *arguments: Any, **options: Any) -> Any:
    tuning = _tuning.get()
    if not (tuning and tuning.key):
        with reports.unshared_tuning(f"FlashInfer's {tuning.op if tuning else type(runner).__name__}"):
            return _profile(self, runner, *arguments, **options)
    results.report_progress()
    try:
        return _profile(self, runner, *arguments, **options)
    except Exception as error:
        tuning.machine_error = tuning.machine_error or machine_errors.describe(error)
        raise
