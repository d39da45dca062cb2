"""A job's settings, and how they reach its processes through the environment."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from .variables import AGENT_VARIABLE


@dataclass(frozen=True, slots=True)
class JobConfig:
    """What an agent needs in order to serve a job. The defaults are for a process without `run`."""

    url: str | None = None
    namespace: str | None = None
    timeout: float = 2.0
    labels: Mapping[str, str] = field(default_factory=dict)
    devices: Sequence[str] = ()
    toolchain: str | None = None
    snapshot: str | None = None
    strict: bool = False
    frozen: bool = False
    offline: bool = False
    warm: bool = False
    no_artifacts: bool = False
    locked: str | None = None  # This is the path of the lock file that holds all the job may use.
    write_lock: str | None = None

    # The job's first agent fills in the rest. If it dies, the agent that replaces it goes on from here.
    address: str | None = None  # This is the path of the agent's socket.
    reachable: bool = True
    epoch: str | None = None  # The epoch in which the job began or, if not `reachable`, the last one seen.
    started_at: float | None = None
    boot_id: str | None = None
    uptime: float | None = None
    added_xla_flags: str = ""  # This is the text that `run` has appended to XLA_FLAGS.
    # These are JAX's variables that `run` has set, each with its earlier value and the new one.
    replaced_variables: Mapping[str, tuple[str | None, str]] = field(default_factory=dict)

    @property
    def frozen_option(self) -> str:
        """The option that has made the job frozen, for messages."""
        return "--frozen" if self.locked is None else "--locked"

    @property
    def check_option(self) -> str | None:
        """The option, if any, by which a run that succeeds vouches for all of the job's kernels."""
        if self.frozen:
            return self.frozen_option
        if self.write_lock:
            return "--write-lock"
        return "--warm --strict" if self.warm and self.strict else None

    def to_variables(self) -> dict[str, str]:
        return {AGENT_VARIABLE: json.dumps(asdict(self))}


def from_variables(environment: Mapping[str, str]) -> JobConfig:
    with suppress(KeyError, ValueError, TypeError):
        return JobConfig(**json.loads(environment[AGENT_VARIABLE]))
    return JobConfig()
