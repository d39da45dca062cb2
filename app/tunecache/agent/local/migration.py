"""Converts a namespace's folder from the two layouts that earlier releases wrote. No other module knows them.

    TOOLCHAIN[-SERVER]/
      store-*/, ranks-*/      mirror.json, which lists the downloaded files in cache/
      NUMBER/                 a job's folder, with job.json if it was killed, cache/ and outputs/
        processes/NUMBER/     the same, for one process
    outbox[-TOKEN]/*.json     waiting results
    epoch-SERVER              the last epoch seen

In the first layout, a job's folder has its own mirror.json, and a log of the plugins' results.
"""

import json
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from tunecache.agent.local import folders, outbox
from tunecache.agent.local.outbox import UNKNOWN, Origin, Waiting
from tunecache.agent.xla import outputs
from tunecache.client.mirror.database import Database
from tunecache.client.mirror.feed import USED_BY_TOOLCHAIN, Entry, Feed, Filter
from tunecache.core.entries import Result, Submission
from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import Key
from tunecache.kinds.xla.paths import DIRECTORY_FILE

_GROUP = re.compile(r"(?:any|[0-9a-f]{12})(?:-([0-9a-f]{12}))?")
_EPOCH = re.compile(r"[0-9a-f]{32}")
# A store kept only the best variant of each entry, so the next download must start from the beginning.
_UNKNOWN_CURSOR = f"{'0' * 32}.0"
_DAMAGED = (ValueError, KeyError, TypeError, AttributeError, InvalidInputError)


def convert(root: Path, database: Database, warn: Callable[[str], None], on_step: Callable[[], None]) -> None:
    """Move everything into the database, apart from the folders of an earlier release's running jobs."""
    for path in sorted(filter(folders.is_own, root.iterdir())):
        with suppress(OSError), ExitStack() as locks:
            if group := _GROUP.fullmatch(path.name):
                if not all(
                    locks.enter_context(folders.locked_if_free(lock, os.O_RDONLY))
                    for lock in path.glob("*/lock")
                ):
                    continue
                _convert_group(path, group[1] or UNKNOWN, database, warn, on_step)
            elif re.fullmatch(r"outbox(-[0-9a-f]{12})?", path.name):
                _convert_outbox(path, database, warn)
            elif path.name.startswith("epoch-"):
                fact, epoch = (
                    outbox.epoch_fact(path.name.removeprefix("epoch-")),
                    path.read_text(errors="replace"),
                )
                if _EPOCH.fullmatch(epoch) and database.fact(fact) is None:
                    database.set_fact(fact, epoch)
            else:
                continue
            if database.path:
                folders.remove(path)


def _convert_outbox(folder: Path, database: Database, warn: Callable[[str], None]) -> None:
    results = []
    for path in _oldest_first(folder, "*.json"):
        try:
            batch = json.loads(path.read_bytes())
            results += [
                Waiting(_digest(fields), fields, _origin(batch["job"])) for fields in batch["entries"]
            ]
        except _DAMAGED:
            warn(f"dropped results of an earlier run, since {path} is damaged.")
    outbox.save(database, results)


def _convert_group(
    group: Path, server: str, database: Database, warn: Callable[[str], None], on_step: Callable[[], None]
) -> None:
    downloaded: set[str] = set()  # This has each file's digest or, if that was not recorded, its name.
    copies: dict[Filter, list[Entry]] = {}
    for path in _oldest_first(group, "*/mirror.json"):
        with suppress(*_DAMAGED):
            state = json.loads(path.read_bytes())
            # During an outage, the first release moved its copy aside and gave XLA an empty directory.
            is_parked = path.with_name("parked").exists()
            downloaded.update(file[2] or name for name, file in state["files"].items() if not is_parked)
            if state["cursor"] and not state.get("snapshot"):
                question = dict(state["question"])
                wanted = Filter(tuple(question.pop("device")), **question)
                copies.pop(wanted, None)
                copies[wanted] = list(
                    _entries(path.with_name("parked" if is_parked else "cache"), state["files"], on_step)
                )
    for wanted, entries in copies.items():
        Feed(database, server, wanted).apply(None, entries, _UNKNOWN_CURSOR, reset=True)
    for path in (*group.glob("*/job.json"), *group.glob("*/processes/*/job.json")):
        try:
            if job := folders.is_own(path) and json.loads(path.read_bytes()):
                results = [
                    *_xla_results(path.parent, job, downloaded),
                    *_logged_results(path.parent, job["id"]),
                ]
                outbox.save(database, [Waiting.of(result, _origin(job)) for result in results])
        except _DAMAGED:
            warn(f"dropped what an earlier run may have tuned, since {path} is damaged.")
        on_step()


def _entries(folder: Path, files: dict[str, Any], on_step: Callable[[], None]) -> Iterator[Entry]:
    for name, (preference, sequence, digest, _, checksum) in files.items():
        on_step()
        with suppress(OSError):
            if (
                DIRECTORY_FILE.fullmatch(name)
                and zlib.crc32(body := (folder / name).read_bytes()) == checksum
            ):
                yield Entry(
                    USED_BY_TOOLCHAIN if preference == 1 else int(preference), sequence, digest, name, body
                )


def _xla_results(folder: Path, job: dict[str, Any], downloaded: set[str]) -> list[Submission]:
    def was_given(name: str, digest: str) -> bool:
        # A store may have dropped a file since. Both releases also marked downloads in their times.
        status = (folder / "cache" / name).stat()
        is_marked = status.st_mtime_ns % 10**9 == 4200 or status.st_mtime_ns == 10**18
        return digest in downloaded or name in downloaded or is_marked or status.st_nlink > 1

    if not job.get("shares_xla_results", True):
        return []
    return outputs.results_left_in(folder, job["dump"], was_given)


def _logged_results(folder: Path, job_id: str) -> list[Submission]:
    tuned: dict[Key, str] = {}
    with suppress(FileNotFoundError), (folder / f"{job_id}.journal").open("rb") as log:
        for line in log:
            with suppress(ValueError, TypeError):  # A full disk may have cut a line short.
                event, key, text = json.loads(line)
                if event == "tuned":
                    tuned[Key(*key)] = text
                elif event in ("withdrawn", "shared"):
                    tuned.pop(Key(*key), None)
    return [Submission(key, Result(text, None)) for key, text in tuned.items()]


def _origin(job: dict[str, Any]) -> Origin:
    return Origin(
        server=job.get("server") or UNKNOWN,
        token=job.get("token") or UNKNOWN,
        epoch=job["epoch"],
        epoch_confirmed=job["epoch_confirmed"],
        started_at=job["started_at"],
        boot_id=job.get("boot_id"),
        uptime=job.get("uptime"),
        toolchain=job["toolchain"],
        labels=dict(job["labels"]),
    )


def _digest(fields: dict[str, Any]) -> str:
    return str(
        fields.get("digest") or Key(fields["device"], fields["hlo"], fields["version"], fields["kind"]).digest
    )


def _oldest_first(folder: Path, pattern: str) -> list[Path]:
    return sorted(filter(folders.is_own, folder.glob(pattern)), key=lambda path: path.stat().st_mtime_ns)
