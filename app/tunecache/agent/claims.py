"""Lets one process tune a key, while the other processes of the job and of the fleet wait for its result.

A claim only saves work. Whatever goes wrong with one, the waiting process ends up tuning for itself.
"""

import secrets
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tunecache.agent.remote import Remote
from tunecache.client.api import Fields
from tunecache.core.errors import TunecacheError
from tunecache.core.keys import Key
from tunecache.kinds import helion, triton


class _Patience(NamedTuple):
    """How many seconds a process waits for the holder of a claim."""

    between_timings: float  # A holder that times nothing for this long is stuck.
    in_all: float


# Between two timings, Triton compiles one config, Helion a whole generation, and the others a few dozen.
_PATIENCE = {triton.NAME: _Patience(10, 300), helion.NAME: _Patience(300, 1800)}
_DEFAULT_PATIENCE = _Patience(60, 300)
# The server's claim of a machine that has died lapses after this long.
_LEASE_SECONDS = 10.0
_RENEWAL_SECONDS = 3.0
# Each request for a claim is a write to the database, so a long wait asks less often.
_SHORTEST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 2.0

ClaimState = Literal["hit", "go", "wait", "join"]


@dataclass(slots=True)
class _Claim:
    """A process's promise to tune a key."""

    process: object
    needs_lease: bool  # This is true until the server has granted the claim, or the wait for that is over.
    made_at: float = field(default_factory=time.monotonic)
    progress_at: float = field(default_factory=time.monotonic)
    ask_at: float = 0.0
    leased_at: float | None = None
    is_timing: bool = False


def _is_stuck(key: Key, claim: _Claim) -> bool:
    return time.monotonic() - claim.progress_at > _PATIENCE.get(key.kind, _DEFAULT_PATIENCE).between_timings


def _is_slow(key: Key, claim: _Claim) -> bool:
    return time.monotonic() - claim.made_at > _PATIENCE.get(key.kind, _DEFAULT_PATIENCE).in_all


class Claims:
    """The claims of one job's processes."""

    def __init__(self, remote: Remote, look_up: Callable[[Sequence[Key], Fields], list[str]]) -> None:
        """`look_up` asks the server for keys, with more fields in the request, and returns their statuses."""
        self._remote = remote
        self._look_up = look_up
        self._id = secrets.token_hex(16)
        self._lock = threading.Lock()
        self._claims: dict[Key, _Claim] = {}
        self._kernels_for_all_ranks: set[str] = set()

    def __contains__(self, key: Key) -> bool:
        return key in self._claims

    def take(self, process: object, key: Key, *, across_fleet: bool) -> ClaimState:
        """Say whether a process should go ahead with a key, wait for another that is tuning it, or join that.

        A kernel that communicates can be timed only by all ranks together. It shows by getting stuck.
        """
        kernel = key.hlo.partition("(")[0]
        with self._lock:
            claim = self._claims.setdefault(key, _Claim(process, needs_lease=across_fleet))
            if claim.process is not process:
                is_stuck = _is_stuck(key, claim)
                if claim.is_timing and (is_stuck or kernel in self._kernels_for_all_ranks):
                    self._kernels_for_all_ranks.add(kernel)
                    return "join"
                return "go" if is_stuck or _is_slow(key, claim) else "wait"
        if claim.needs_lease and self._ask_for_lease(key, claim) == "hit":
            self.release(process, key)  # No other process of the job may wait while this one uses the result.
            return "hit"
        return "wait" if claim.needs_lease else "go"

    def age(self, key: Key) -> float:
        """Return for how many seconds the job has wanted a key that is claimed."""
        claim = self._claims.get(key)
        return time.monotonic() - claim.made_at if claim else 0.0

    def record_progress(self, process: object) -> None:
        with self._lock:
            for claim in self._claims.values():
                if claim.process is process:
                    claim.progress_at = time.monotonic()
                    claim.is_timing = True

    def record_write(self, key: Key) -> None:
        """Forget a key's lease. A written key hits, so the server needs no further request about it."""
        if claim := self._claims.get(key):
            claim.leased_at = None

    def release(self, process: object, key: Key | None) -> None:
        """End a process's claim of a key, or all its claims if `key` is None."""
        with self._lock:
            ended = {
                claimed: self._claims.pop(claimed)
                for claimed, claim in list(self._claims.items())
                if claim.process is process and key in (None, claimed)
            }
        leased = [claimed.digest for claimed, claim in ended.items() if claim.leased_at is not None]
        if leased and self._remote.is_up:
            with suppress(TunecacheError):  # The leases lapse by themselves.
                self._remote.api.release(leased, self._id)

    def renew_leases(self) -> None:
        """Extend the leases of the processes that are making progress."""
        now = time.monotonic()
        with self._lock:
            due = {
                key: claim
                for key, claim in self._claims.items()
                if claim.leased_at is not None
                and now - claim.leased_at > _RENEWAL_SECONDS
                and not _is_stuck(key, claim)
            }
            for claim in due.values():
                claim.leased_at = now
        if due and self._remote.is_up:
            with suppress(TunecacheError):
                self._request(*due)

    def _ask_for_lease(self, key: Key, claim: _Claim) -> str | None:
        """Return the server's answer, or None if it was not asked."""
        now = claim.progress_at = time.monotonic()  # A process that waits for another machine is not stuck.
        if now < claim.ask_at:
            return None
        status = None
        if self._remote.is_up and not _is_slow(key, claim):
            with self._remote.reading("Kernels are tuned without the cache."):
                (status,) = self._request(key)
        claim.needs_lease = status == "pending"
        claim.leased_at = now if status == "claimed" else None
        pause = min(max((now - claim.made_at) / 10, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
        claim.ask_at = now + pause
        return status

    def _request(self, *keys: Key) -> list[str]:
        return self._look_up(keys, {"claim_seconds": _LEASE_SECONDS, "claim_id": self._id})
