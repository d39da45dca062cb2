"""Makes the ranks of a multi-process JAX job agree on one set of entries, and on loading an executable.

XLA divides tuning among the ranks, and they can hang if they disagree about what is cached. They agree
through JAX's coordination service. A key there can be set only once, so every rank reads the same value,
whoever has failed or timed out.
"""

import hashlib
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, wraps
from typing import Any, NamedTuple

from jax._src import distributed
from jax._src.lib.mlir import ir
from jax.errors import JaxRuntimeError

from ..common import artifacts, compat, reports
from ..protocol import entry_sets

NEEDS: compat.Needs = {
    distributed: ["global_state"],
    distributed.State: ["initialize", "client", "num_processes", "process_id"],
}

_RANKS = "tunecache/ranks/"
_REGISTRATION_SECONDS = 10.0
_FETCH_MILLISECONDS = 120_000
_VOTE_MILLISECONDS = 60_000

# These are the packed entries for each model of GPU, since this process last joined a job.
agreed_entries: dict[str, str] = {}
_compile_numbers: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)


class Ballot(NamedTuple):
    """The vote on one compile. Its name is the same in all of the compile's processes."""

    name: str
    voters: int


def install() -> None:
    initialize = distributed.State.initialize

    @wraps(initialize)
    def initialize_and_register(*arguments: Any, **options: Any) -> None:
        initialize(*arguments, **options)
        agreed_entries.clear()
        _compile_numbers.clear()
        all_have_the_plugin.cache_clear()
        _register()

    distributed.State.initialize = initialize_and_register
    _register()


def coordinator() -> Any:
    """Return the client of the coordination service, or None if the job has only one process."""
    state = distributed.global_state
    return state.client if state.num_processes > 1 else None


def agree(client: Any, model: str, fetch: Callable[[], str | None]) -> str:
    """Return the packed entries that all ranks with this model of GPU use."""
    prefix = f"tunecache/{model.encode().hex()}"
    key = f"{prefix}/entries"
    if _set_once(client, f"{prefix}/leader", "taken"):
        with reports.catch_errors():
            if all_have_the_plugin() and (packed := fetch()):
                client.key_value_set(key, packed)
    else:
        with suppress(JaxRuntimeError):
            return str(client.blocking_key_value_get(key, _FETCH_MILLISECONDS))
    return _decide(client, key, entry_sets.pack({}))


@cache
def all_have_the_plugin() -> bool:
    client = coordinator()
    if _decide(client, "tunecache/everyone", str(_wait_for_registrations(client))) == str(True):
        return True
    reports.warn_or_fail_check(
        "some ranks run without tunecache, so no rank uses the cached entries. "
        "Start every rank under `tunecache run`."
    )
    return False


def ballot(module: Any, devices: Any) -> Ballot | None:
    """Return None unless the compile spans several processes. A rank may make any other compile alone."""
    if not coordinator() or len(processes := sorted(devices.process_indices)) < 2:
        return None
    # The ranks' keys may differ, so a program is known by its name and its signature.
    signature = ir.SymbolTable(module.operation)["main"].attributes["function_type"]
    text = f"{module.operation.attributes['sym_name']} {signature} {processes}"
    program = hashlib.sha256(text.encode()).hexdigest()
    return Ballot(f"tunecache/votes/{program}/{next(_compile_numbers[program])}", len(processes))


def vote(ballot: Ballot, *, has_loaded: bool) -> bool:
    """Return whether every rank has loaded the executable in time. Otherwise all of them compile."""
    with artifacts.catch_errors():
        client, verdict = coordinator(), f"{ballot.name}/verdict"
        if has_loaded and all_have_the_plugin():
            if client.key_value_increment(f"{ballot.name}/loaded", 1) == ballot.voters:
                _set_once(client, verdict, "load")
            with suppress(JaxRuntimeError):
                client.blocking_key_value_get(verdict, _VOTE_MILLISECONDS)
            return _decide(client, verdict, "compile") == "load"
        _set_once(client, verdict, "compile")
    return False


def is_first_with(ballot: Ballot, key: str) -> bool:
    """Choose one of the ranks that have built an executable with this key, so that it is uploaded once."""
    return _set_once(coordinator(), f"{ballot.name}/built/{key}", "taken")


def _register() -> None:
    if client := coordinator():
        with reports.catch_errors():
            _set_once(client, f"{_RANKS}{distributed.global_state.process_id}", "on")


def _wait_for_registrations(client: Any) -> bool:
    deadline = time.monotonic() + _REGISTRATION_SECONDS
    while len(client.key_value_dir_get(_RANKS)) < distributed.global_state.num_processes:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


def _decide(client: Any, key: str, proposal: str) -> str:
    """Return the first value that any rank has proposed."""
    _set_once(client, key, proposal)
    return str(client.blocking_key_value_get(key, _FETCH_MILLISECONDS))


def _set_once(client: Any, key: str, value: str) -> bool:
    """Set a key, and return false if another rank has already set it."""
    try:
        client.key_value_set(key, value)
    except JaxRuntimeError as error:
        if "ALREADY_EXISTS" not in str(error):
            raise
        return False
    return True
