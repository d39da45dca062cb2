"""Takes over a slot of the first release, which held its own copy of the entries and a log of the plugins."""

import json
from contextlib import suppress
from pathlib import Path

from tunecache.agent import slots, stores
from tunecache.agent.outbox import Job
from tunecache.agent.store import FILES_FOLDER, STATE_FILE, PulledFile, Store
from tunecache.core.entries import Result, Submission
from tunecache.core.keys import Key

_LOG_SUFFIX = ".journal"
_MOVED_ASIDE = "parked"  # During an outage, the copy was kept under this name.


def pulled_files(slot: Path) -> dict[str, PulledFile]:
    """Return the files in the slot's directory that came from the server."""
    copy = Store(slot)
    if not (slot / _MOVED_ASIDE).exists():
        copy.load()
    return copy.files


def plugin_results(slot: Path, job: Job) -> list[Submission]:
    """Return the results that the plugins of a killed job had logged, but not uploaded."""
    tuned: dict[Key, str] = {}
    with suppress(FileNotFoundError), (slot / f"{job.id}{_LOG_SUFFIX}").open("rb") as log:
        for line in log:
            with suppress(ValueError, TypeError):  # A full disk may have cut a line short.
                event, key, text = json.loads(line)
                if event == "tuned":
                    tuned[Key(*key)] = text
                elif event in ("withdrawn", "shared"):
                    tuned.pop(Key(*key), None)
    return [Submission(key, Result(text, None)) for key, text in tuned.items()]


def take_over(slot: Path) -> None:
    """Turn the slot's copy into a store, unless there already is one. Its results must have been saved."""
    for log in slot.glob(f"*{_LOG_SUFFIX}"):
        log.unlink()
    if (slot / _MOVED_ASIDE).exists():
        slots.remove(slot / FILES_FOLDER)
        (slot / _MOVED_ASIDE).rename(slot / FILES_FOLDER)
    if not (slot / STATE_FILE).exists():
        return
    copy = Store(slot)
    copy.load()
    target = slot.with_name(f"{stores.store_name(copy.filter)}-0")
    if copy.filter and copy.directory.is_dir() and (lock := slots.try_lock_folder(target)) is not None:
        try:
            if not (target / FILES_FOLDER).exists():
                copy.directory.rename(target / FILES_FOLDER)
                (slot / STATE_FILE).rename(target / STATE_FILE)
        finally:
            slots.unlock(lock)
    slots.remove(slot / STATE_FILE)
    slots.remove(slot / FILES_FOLDER)
