"""A job's settings, and how they reach its processes through the environment."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields

AGENT_VARIABLE = "TUNECACHE_AGENT"
# `run` and an installed tunecache may be of different releases. The first release knows only this variable,
# and only these fields in it.
_FIRST_RELEASE_VARIABLE = "TUNECACHE_BRIEFING"
_FIRST_RELEASE_FIELDS = (
    "url", "namespace", "timeout", "labels", "reachable", "epoch", "snapshot", "frozen", "warm",
)  # fmt: skip


@dataclass(frozen=True, slots=True)
class JobConfig:
    """What an agent needs in order to serve a job. The defaults are for a process without `run`."""

    url: str | None = None
    url_was_given: bool = True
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
    locked: str | None = None  # This is the path of the lock file that holds all the job may use.
    writes_lock: bool = False

    # The job's first agent fills in the rest. If it dies, the agent that replaces it goes on from here.
    address: str | None = None  # This is the agent's socket.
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

    def to_variables(self) -> dict[str, str]:
        values = asdict(self)
        first_release = {name: values.pop(name) for name in _FIRST_RELEASE_FIELDS}
        return {_FIRST_RELEASE_VARIABLE: json.dumps(first_release), AGENT_VARIABLE: json.dumps(values)}


def from_variables(environment: Mapping[str, str]) -> JobConfig:
    """Read the result of `to_variables`, and ignore any field that another release has added."""
    values = {}
    for variable in (_FIRST_RELEASE_VARIABLE, AGENT_VARIABLE):
        with suppress(KeyError, ValueError, TypeError):
            values.update(json.loads(environment[variable]))
    return JobConfig(
        **{known.name: values[known.name] for known in fields(JobConfig) if known.name in values}
    )
