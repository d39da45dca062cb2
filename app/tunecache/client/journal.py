"""What `run` and the plugins in its command tell each other: a briefing one way, and a journal back.

Any number of processes append to the journal, and some are killed, so each line stands alone.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from tunecache.client.harvest import Harvest
from tunecache.core.entries import Result, Submission
from tunecache.core.keys import Key

BRIEFING_VARIABLE = "TUNECACHE_BRIEFING"

# A `failure` is the cache's, and so an error in a strict run. A `warning` is about one kernel or framework.
EventName = Literal["reused", "tuned", "shared", "warning", "failure"]


@dataclass(frozen=True, slots=True)
class Briefing:
    url: str
    namespace: str
    timeout: float = 2.0
    labels: dict[str, str] = field(default_factory=dict)
    journal: str | None = None  # None where there is no `run`
    reachable: bool = True
    epoch: str | None = None  # that the job began under
    snapshot: str | None = None
    frozen: bool = False


class Event(NamedTuple):
    name: EventName
    key: Key | None = None
    text: str | None = None  # a tuned result, or a message


def append(path: str, event: Event) -> None:
    """Never makes the file: once `run` has removed it, nobody would read it."""
    key = event.key and (event.key.device, event.key.hlo, event.key.version, event.key.kind)
    # The line break comes first, in case a full disk has cut the last line short.
    line = b"\n" + json.dumps([event.name, key, event.text]).encode()
    with suppress(OSError), os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND), "wb", buffering=0) as file:
        file.write(line)


def read(path: Path) -> Iterator[Event]:
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with suppress(ValueError, TypeError):
                name, key, text = json.loads(line)
                yield Event(name, key and Key(*key), text)


def harvest(events: Iterable[Event]) -> Harvest:
    """Each key counts once, however many processes used it. Of one key's results, the last is final."""
    reused, tuned, shared = dict[Key, None](), dict[Key, str | None](), set[Key]()
    for name, key, text in events:
        if key and name == "reused":
            reused[key] = None
        elif key and name == "tuned":
            tuned[key] = text
        elif key and name == "shared":
            shared.add(key)
    waiting = [Submission(key, Result(text, None)) for key, text in tuned.items() if key not in shared]
    return Harvest([key for key in reused if key not in tuned], list(tuned), waiting)
