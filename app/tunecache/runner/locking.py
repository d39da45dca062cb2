"""Writes the lock file of a job that has ended."""

import os
from pathlib import Path

from tunecache.agent.agent import Agent, Summary
from tunecache.client.atomic_files import atomic_write
from tunecache.core.errors import InvalidInputError, TunecacheError
from tunecache.core.keys import XLA


def check_target(path: Path) -> None:
    """Refuse a path now, and not after the command has run for hours."""
    if path.is_dir():
        raise InvalidInputError(f"{path} is a directory. Give --write-lock the name of a file.")
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise InvalidInputError(f"{path} cannot be written, since its folder is missing or read-only.")


def write(path: Path, agent: Agent, summary: Summary) -> int:
    """Write every entry that the job used, and return their number. Raise an error if some are not known."""
    from tunecache.formats import lock_file  # It loads protobuf, which a plain run does not need.

    not_written = f"so {path} is not written."
    if summary.reused is None:
        raise TunecacheError(f"XLA wrote no dump that shows which entries it used, {not_written}")
    entries = list(agent.xla_activity.from_elsewhere.values())
    for use in agent.uses().values():
        if use.entry is None:
            raise TunecacheError(f"{use.name} has no result that could be used again, {not_written}")
        entries.append(use.entry)
    if any(entry.kind == XLA and entry.result.text is None for entry in entries):
        raise TunecacheError(f"one of XLA's results has fields that need a newer tunecache, {not_written}")
    if not entries:  # A job that fell back to the CPU must not empty a good lock file.
        raise TunecacheError(f"the command used no tuned kernel, {not_written}")
    with atomic_write(path) as file:
        file.write(lock_file.to_bytes(entries))
    return len(entries)
