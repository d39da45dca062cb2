"""The records of a run: each call as its client saw it, and each fault. All times are from one clock."""

from dataclasses import dataclass
from math import inf

FIRST_VERSION = 22
EPISODE_PREFIX = "episode-"  # The namespaces that start with this have their own calls and rules.
ARTIFACT_PREFIX = "artifacts-"  # So have these.

# A job reads its directory once it is synced, and then writes the results that were missing.
JOB_READ, JOB_WRITE = "job read", "job write"

ANSWERED = "answered"
# The call is in flight, timed out, lost its connection or got a 503. It may take effect later, or never.
UNKNOWN = "unknown"
UNSENT = "unsent"  # The complete request never reached a server, so it must have no effect.
WRONG = "wrong"  # The call got a response that the API does not allow.


@dataclass(frozen=True, slots=True)
class Call:
    """One request and its outcome, as the client saw them."""

    kind: str  # One of lookup, get, write, replace, invalidate or bump, or a kind of jobs or episodes.
    start: float
    end: float = inf
    outcome: str = UNKNOWN
    keys: tuple = ()  # Each key is a (name, version or None) pair.
    submitted: tuple = ()  # For each key, a result that no other call submits.
    seen: tuple = ()  # For each key, the result in the response, or None for a miss.
    version: int | None = None  # A bump's if_version, or else the namespace's version in the response.
    namespace: str = "default"
    replica: str = ""
    note: str = ""
    details: dict | None = None  # What the rules of an episode or a job need to know about the call.

    @property
    def done_by(self):
        """Return the time by which the call has certainly taken effect, or infinity if it got no response."""
        return self.end if self.outcome == ANSWERED else inf

    def versioned_keys(self):
        """Return the keys, with the namespace's version filled in where a key has none."""
        return [key if key[1] else (key[0], self.version) for key in self.keys]


@dataclass(frozen=True, slots=True)
class Violation:
    """A broken rule, with the calls that prove it."""

    rule: str
    key: tuple | None
    proof: dict  # Maps a description of what a call shows to that call.


@dataclass(frozen=True, slots=True)
class Injection:
    """The period during which one fault was active."""

    fault: str
    start: float
    end: float
