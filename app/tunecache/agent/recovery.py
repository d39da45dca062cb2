"""Records each job in its slot, so that a later job can share its results if it is killed."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from tunecache.agent import first_release, slots
from tunecache.agent.outbox import Job, Outbox
from tunecache.agent.slots import JOB_FILE
from tunecache.agent.store import FILES_FOLDER, STATE_FILE
from tunecache.agent.workspace import Workspace, XlaActivity
from tunecache.agent.xla_flags import DUMP_NAME
from tunecache.client.atomic_files import atomic_write

OUTPUTS_FOLDER = "outputs"
PROCESSES_FOLDER = "processes"


def record_job(folder: Path, job: Job | None) -> None:
    """Save the job of a slot or of a process. None stands for one that must share nothing.

    This also proves that the disk can be written.
    """
    with atomic_write(folder / JOB_FILE) as file:
        file.write(json.dumps(asdict(job) if job else None).encode())


def clear(slot: Path) -> None:
    """Remove a job's record and files, whose results must have been saved elsewhere. The links stay."""
    for path in list(slot.glob(f"{PROCESSES_FOLDER}/*/*")):
        if path.name != FILES_FOLDER:
            slots.remove(path)
    (slot / OUTPUTS_FOLDER / DUMP_NAME).unlink(missing_ok=True)
    (slot / JOB_FILE).unlink(missing_ok=True)


def recover(slot: Path, outbox: Outbox, log: Callable[[str], None]) -> None:
    """Save the results of a job that was killed in this slot, if there was one, and clear the slot."""
    for folder in (slot, *slot.glob(f"{PROCESSES_FOLDER}/*")):
        if job := _recorded_job(folder, log):
            _save_results(folder, job, outbox)
    clear(slot)
    first_release.take_over(slot)


def recover_abandoned_slots(directory: Path, outbox: Outbox, log: Callable[[str], None]) -> None:
    """Recover every unlocked slot whose job was killed, or that the first release has left.

    A slot of another toolchain, or one with a high number, might otherwise never be used again.
    """
    markers = [*directory.glob(f"*/[0-9]*/{JOB_FILE}"), *directory.glob(f"*-*/[0-9]*/{STATE_FILE}")]
    for slot in {marker.parent for marker in markers}:
        with suppress(OSError):
            if slots.is_own(slot) and (lock := slots.try_lock(slot / "lock", os.O_RDWR)) is not None:
                try:
                    recover(slot, outbox, log)
                finally:
                    slots.unlock(lock)


def has_killed_jobs(directory: Path) -> bool:
    for record in directory.glob(f"*/[0-9]*/{JOB_FILE}"):
        with suppress(OSError):
            if (lock := slots.try_lock(record.with_name("lock"), os.O_RDWR)) is not None:
                slots.unlock(lock)
                return True
    return False


def _recorded_job(folder: Path, log: Callable[[str], None]) -> Job | None:
    try:
        stored = json.loads((folder / JOB_FILE).read_bytes())
        return Job(**stored) if stored and slots.is_own(folder / JOB_FILE) else None
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        log(f"dropped what an earlier run may have tuned, since {folder / JOB_FILE} is damaged.")
        return None


def _save_results(folder: Path, job: Job, outbox: Outbox) -> None:
    workspace = Workspace(folder / FILES_FOLDER, XlaActivity())
    workspace.directory.linked = first_release.pulled_files(folder)
    dump = folder / OUTPUTS_FOLDER / DUMP_NAME  # The slot may have moved since the job ran.
    dump = Path(job.dump) if job.dump and not dump.exists() else dump
    workspace.use_earlier_dump(dump)
    results = workspace.collect(thorough=True) if job.shares_xla_results else []
    if results := results + first_release.plugin_results(folder, job):
        outbox.new_batch(job, results).save()
    if dump.name.endswith(DUMP_NAME):
        dump.unlink(missing_ok=True)
