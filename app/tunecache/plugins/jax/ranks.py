"""Makes the ranks of a multi-process JAX job agree on one set of entries.

XLA divides tuning among the ranks, and they can hang if they disagree about what is cached. The first rank to
compile fetches the entries and publishes them through JAX's coordination service. A key there can be set only
once, so every rank reads the same value, whoever has failed or timed out.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from jax._src import distributed
from jax.errors import JaxRuntimeError

from ..common import compat, reports
from ..protocol import entry_sets

NEEDS: compat.Needs = {
    distributed: ["global_state"],
    distributed.State: ["initialize", "client", "num_processes", "process_id"],
}

_RANKS = "tunecache/ranks/"
_REGISTRATION_SECONDS = 10.0
_FETCH_MILLISECONDS = 120_000

# These are the packed entries for each model of GPU, since this process last joined a job.
agreed_entries: dict[str, str] = {}


def install() -> None:
    initialize = distributed.State.initialize

    @wraps(initialize)
    def initialize_and_register(*arguments: Any, **options: Any) -> None:
        initialize(*arguments, **options)
        agreed_entries.clear()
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
            if _all_ranks_have_the_plugin(client) and (packed := fetch()):
                client.key_value_set(key, packed)
    else:
        with suppress(JaxRuntimeError):
            return str(client.blocking_key_value_get(key, _FETCH_MILLISECONDS))
    _set_once(client, key, entry_sets.pack({}))
    return str(client.blocking_key_value_get(key, _FETCH_MILLISECONDS))


def _register() -> None:
    if client := coordinator():
        with reports.catch_errors():
            _set_once(client, f"{_RANKS}{distributed.global_state.process_id}", "on")


def _all_ranks_have_the_plugin(client: Any) -> bool:
    deadline = time.monotonic() + _REGISTRATION_SECONDS
    while len(client.key_value_dir_get(_RANKS)) < distributed.global_state.num_processes:
        if time.monotonic() > deadline:
            reports.warn_or_fail_check(
                "some ranks run without tunecache, so no rank uses the cached entries. "
                "Start every rank under `tunecache run`."
            )
            return False
        time.sleep(0.1)
    return True


def _set_once(client: Any, key: str, value: str) -> bool:
    """Set a key, and return false if another rank has already set it."""
    try:
        client.key_value_set(key, value)
    except JaxRuntimeError as error:
        if "ALREADY_EXISTS" not in str(error):
            raise
        return False
    return True
