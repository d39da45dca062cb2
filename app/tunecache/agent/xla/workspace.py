"""Gives entries to XLA, and works out from its directory and its dump what it has reused and tuned.

A result is new only if XLA was not given an entry with its key. Nothing is concluded from a file's time.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from tunecache.agent.local import folders, records
from tunecache.agent.local.outbox import Origin
from tunecache.agent.parts import Parts
from tunecache.agent.xla import outputs
from tunecache.agent.xla.directory import Directory
from tunecache.agent.xla.flags import DUMP_NAME
from tunecache.client.mirror import layouts
from tunecache.client.mirror.feed import Entry, Filter, short_hash
from tunecache.core.entries import Submission
from tunecache.core.keys import Key, digest_of
from tunecache.kinds.xla.paths import directory_path

# A classic file holds no key, and XLA dumps the keys at the end of a compile. If that takes longer than
# this, the result is uploaded under its digest, and again when its key is known.
_KEY_WAIT_SECONDS = 1.5
_RENEWAL_SECONDS = 24 * 3600


class Workspace:
    """A cache directory and a dump, which one command or one process uses."""

    def __init__(self, parts: Parts, wanted: Filter) -> None:
        self.wanted = wanted
        # The name is the same in every job, since the path may be part of the key of JAX's own cache.
        self._name = short_hash(parts.remote.server, asdict(wanted))
        self.folder = parts.local.new_workspace(self._name)
        self.directory = Directory(self.folder / outputs.FILES_FOLDER, parts.local.shared_files(self._name))
        self.own_dump = self.folder / outputs.OUTPUTS_FOLDER / DUMP_NAME
        folders.remove(self.own_dump.parent)
        self.own_dump.parent.mkdir(parents=True)
        self._local = parts.local
        self._usage = parts.usage
        self._activity = parts.xla_activity
        self._dump = outputs.Dump(None)
        self._last_given: object = None
        self.given: dict[str, Entry] = {}
        self._known_bodies: set[bytes] | None = None  # XLA's rewrite of a device's file repeats these.
        self._without_key: dict[str, Submission] = {}
        self._waiting_for_key: dict[str, float] = {}
        self.results_written = 0
        self.dumped: list[Submission] | None = None  # This is what the last `collect` read, if it was whole.

    def is_holding(self, entries: Mapping[str, Entry], layout: layouts.Layout) -> bool:
        return self._last_given == (entries, layout) and self.directory.is_as_held()

    def would_withdraw(self, entries: Mapping[str, Entry]) -> bool:
        """Return whether these entries lack one that the dump may yet show as a hit."""
        return any(
            digest not in entries
            or (entries[digest].body != entry.body and not self._usage.has_missed(digest))
            for digest, entry in self.given.items()
        )

    def give(
        self, entries: Mapping[str, Entry], layout: layouts.Layout, *, is_compiling: bool = False
    ) -> None:
        """Make the directory hold exactly these entries. What XLA has written must have been collected."""
        selected = layouts.select(entries.values(), layout)
        given = {entry.digest: entry for entry in selected}
        # Until the new record is written, a kill must not make these files pass for results.
        records.close(self.folder)
        self._last_given = self._known_bodies = None
        # A compile that is under way may write the earlier entries back.
        self.given = self.given | given if is_compiling else given
        self._activity.expects_other_sources |= is_compiling
        with self._local.taking_turns(f"{self._name}-files") as record_step:
            self.directory.hold(layouts.files(selected, layout), record_step)
        self._last_given = entries, layout

    def record(self, origin: Origin) -> None:
        """Let a later job find the results that XLA writes from now on, if this one is killed."""
        if not records.is_open(self.folder):
            with suppress(OSError):
                records.write(self.folder, origin, self._dump.path, self.given)

    def renew_times(self) -> None:
        stamp = self.folder / "renewed"
        with suppress(OSError):
            if not stamp.exists() or abs(time.time() - stamp.stat().st_mtime) > _RENEWAL_SECONDS:
                self.directory.renew_times()
                stamp.touch()

    def watch_dump(self, path: Path | None) -> None:
        if path != self._dump.path:
            self._dump = outputs.Dump(path)

    def mark_used(self) -> None:
        self._activity.used_workspaces.setdefault(self.folder, False)

    def collect(self, *, thorough: bool) -> list[Submission]:
        """Count what XLA has done since the last call, and return the new results.

        Unless it is `thorough`, this limits the time that it takes, and holds back results without a key.
        """
        # The dump is read first, so that the files of all its new results are in the listing.
        dumped: list[Submission] = []
        if dump := self._dump.read_if_changed(is_urgent=thorough or bool(self._waiting_for_key)):
            dumped, self._activity.used_workspaces[self.folder] = dump
        self.dumped = dumped if dump and dump[1] else None
        results = self._read_new_files()
        for result in dumped:
            digest = digest_of(result.key)
            if digest in self._without_key:
                self._waiting_for_key.pop(digest, None)
                results[digest] = Submission(result.key, self._without_key.pop(digest).result)
            elif digest not in results and digest not in self._usage:
                self._count_dumped(digest, result)
        for digest, since in list(self._waiting_for_key.items()):
            if thorough or time.monotonic() - since >= _KEY_WAIT_SECONDS:
                del self._waiting_for_key[digest]
                results[digest] = self._without_key[digest]
        for result in results.values():
            self._count_tuned(result)
        return list(results.values())

    def _read_new_files(self) -> dict[str, Submission]:
        """Return the new results that have a key, and set the others aside."""
        results = {}
        for name in self.directory.changed_files():
            for result in self._results_in(name):
                digest = digest_of(result.key)
                if digest not in self.given:
                    self.results_written += 1
                    if isinstance(result.key, Key):
                        results[digest] = result
                    else:
                        self._without_key[digest] = result
                        self._waiting_for_key[digest] = time.monotonic()
                elif not has_same_config(result_of(self.given[digest]), result):
                    self.results_written += 1
                    self._activity.retuned.add(digest)
                    self._count_tuned(result)
        return results

    def _results_in(self, name: str) -> list[Submission]:
        if not outputs.is_result_file(name):
            if not outputs.is_temporary_file(name):
                self._activity.unknown_files.add(name)
                self.mark_used()
            return []
        if self._known_bodies is None:
            self._known_bodies = {entry.body for entry in self.given.values()}
        content = self.directory.read(name)
        results, is_whole = outputs.new_results(name, content, self._known_bodies) if content else ([], False)
        if not is_whole:
            self._activity.invalid_files.add(name)
        return results

    def _count_tuned(self, result: Submission) -> None:
        self.mark_used()
        self._usage.add_tuned(result)
        self._activity.has_tuned = True
        self._activity.from_elsewhere.pop(digest_of(result.key), None)

    def _count_dumped(self, digest: str, result: Submission) -> None:
        # The given entry is as the server has it, apart from a classic key. A dump's may differ.
        given = result_of(self.given.get(digest))
        if digest in self.given and has_same_config(given, result):
            self._usage.add_hit(result.key, replace(given or result, key=result.key))
            self._activity.from_elsewhere.pop(digest, None)
        elif directory_path(digest, result.key) not in self._activity.invalid_files:
            self._activity.from_elsewhere[digest] = result


def result_of(entry: Entry | None) -> Submission | None:
    return next(iter(outputs.read_results(entry.path, entry.body)[0]), None) if entry else None


def has_same_config(given: Submission | None, found: Submission) -> bool:
    from tunecache.kinds import registry

    if given is None or None in (found.result.text, found.result.binary):
        return True  # A result with unknown fields cannot be compared with one in the other encoding.
    config = registry.named(found.kind).config
    return given.result == found.result or config(given.result) == config(found.result)
