"""Saves the results that XLA had written when a job was killed, so that they are uploaded after all."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from tunecache.agent.local import folders, outbox, records
from tunecache.agent.local.outbox import Waiting
from tunecache.agent.local.state import LocalState
from tunecache.agent.xla import outputs
from tunecache.agent.xla.flags import DUMP_NAME


def recover(local: LocalState, timeout: float, note: Callable[[str], None]) -> None:
    """Look in the job's own folder, which it is about to reuse, and then in the others until the timeout."""
    if local.folder is None:
        return
    deadline = time.monotonic() + timeout
    _recover_all(local, local.folder.path.glob(f"*/{records.OPEN_RECORDS}"), note)
    others = {
        path.parents[1] for path in local.folder.root.glob(f"{folders.JOBS}/*/*/{records.OPEN_RECORDS}")
    }
    for job_folder in others - {local.folder.path}:
        with suppress(OSError), folders.locked_if_free(job_folder / "lock") as is_free:
            if is_free and time.monotonic() < deadline and local.database.path:
                _recover_all(local, job_folder.glob(f"*/{records.OPEN_RECORDS}"), note)


def _recover_all(local: LocalState, open_records: Iterable[Path], note: Callable[[str], None]) -> None:
    for workspace in {path.parent for path in open_records}:
        if record := records.read(workspace):
            results = outputs.results_left_in(workspace, record.dump, record.was_given)
            outbox.save(local.database, (Waiting.of(result, record.origin) for result in results))
            if record.dump and record.dump.endswith(f"-{DUMP_NAME}"):  # This one is in /tmp.
                Path(record.dump).unlink(missing_ok=True)
        else:
            note(f"dropped what an earlier run may have tuned, since its record in {workspace} is damaged.")
        records.close(workspace)
