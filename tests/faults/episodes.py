"""Clients that write late, invalidate narrowly, follow the changes and undo, in short episodes.

Each episode has a namespace of its own. A call that got no response may take effect at any later time, and so
weakens the checks of that episode only.
"""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple
from urllib.parse import urlencode

from tests.faults.history import ANSWERED, EPISODE_PREFIX, FIRST_VERSION, WRONG
from tests.support.follower import apply_change
from tunecache import Key

_DEVICES = ("a" * 16, "b" * 16, "c" * 16)
_TEAMS = ("red", "blue")
_TOOLCHAIN = "followed"
_PAGE_SIZE = 7  # Small pages end in the middle of a change's removals.
_FINGERPRINT = "xla-fingerprint"


class EpisodeKey(NamedTuple):
    """The fields of a key. The keys of kind xla-fingerprint with one device and hlo share a file."""

    kind: str
    device: str
    hlo: str
    version: int | str | None


_KEYS = [
    key
    for device in _DEVICES
    for number in range(4)
    for key in (
        EpisodeKey("xla", device, f"hlo {number}", 45),
        EpisodeKey("xla", device, f"hlo {number}", None),
        *(EpisodeKey(_FINGERPRINT, device, f"{number:032x}", version) for version in ("old", "new")),
    )
]


class StoppedError(Exception):
    """The run has ended in the middle of an episode, or the server has given a wrong response."""


class BaseEpisode:
    """Sends each call of an episode to a random replica."""

    def __init__(self, recorder, replicas, namespace, stopping):
        self._recorder, self._replicas = recorder, replicas
        self._namespace = namespace
        self._rng = random.Random(namespace)
        self._stopping = stopping or threading.Event()

    def _send(self, method, *arguments, **fields):
        """Make a call with one of the recorder's methods."""
        if self._stopping.is_set():
            raise StoppedError
        return method(self._rng.choice(self._replicas), self._namespace, *arguments, **fields)

    def _call(self, kind, route, body, read, **fields):
        def read_success(call, status, response):
            # A 409 means that an earlier attempt succeeded.
            assert status == 200 or (status == 409 and kind in ("episode bump", "undo"))
            return read(response)

        return self._send(self._recorder.call, kind, route, body, read_success, **fields)

    def _until_answered(self, make_call, *arguments, **options):
        while (call := make_call(*arguments, **options)).outcome != ANSWERED:
            if call.outcome == WRONG:
                raise StoppedError
            self._stopping.wait(0.05)
        return call


class Episode(BaseEpisode):
    """One episode with late writes, a follower and undos."""

    def __init__(self, recorder, replicas, name, stopping=None):
        super().__init__(recorder, replicas, f"{EPISODE_PREFIX}{name}", stopping)
        self._version = FIRST_VERSION
        self._cursor = None
        self._files = {}  # This is the follower's copy of the cache directory.

    def run(self):
        self._until_answered(self._write, _KEYS[::2], toolchain=_TOOLCHAIN)
        with ThreadPoolExecutor(4) as pool:
            clients = (self._write_late, self._write_late, self._change, self._read)
            for running in [pool.submit(repeat, client, 5) for client in clients]:
                running.result()
        self._compare_copy_with_export()
        # Races rarely hit a given case, so these steps are the same in every episode.
        self._until_answered(self._write, _KEYS)
        epoch_read = self._until_answered(self._read_epoch)
        self._compare_copy_with_export()
        self._until_answered(self._invalidate, {"device": _DEVICES[0]})
        self._until_answered(self._invalidate, {"keys": [key for key in _KEYS if key.version == "old"]})
        self._until_answered(self._write, _KEYS[::3], epoch_read=epoch_read)
        self._compare_copy_with_export()
        self._undo(partial(self._invalidate, {"device": _DEVICES[1]}))
        self._undo(self._bump)

    # The racing clients

    def _write_late(self):
        epoch_read = self._until_answered(self._read_epoch)
        self._stopping.wait(self._rng.uniform(0, 0.3))
        toolchain = self._rng.choice((_TOOLCHAIN, None))
        self._write(self._rng.sample(_KEYS, 16), epoch_read=epoch_read, toolchain=toolchain)

    def _change(self):
        rng = self._rng
        with_version = rng.sample([key for key in _KEYS if key.version], 6)
        filters = [{"device": rng.choice(_DEVICES)}, {"team": rng.choice(_TEAMS)}, {"keys": with_version}]
        filters.append(filters[0] | filters[1])
        changes = [partial(self._invalidate, conditions) for conditions in filters]
        changes += [
            partial(self._write, with_version, replace=True),
            partial(self._until_answered, self._bump),
        ]
        rng.choices(changes, weights=(4, 2, 4, 4, 4, 1))[0]()

    def _read(self):
        self._stopping.wait(self._rng.uniform(0, 0.2))
        self._fetch_changes()
        self._look_up()

    # The steps that the checker compares

    def _compare_copy_with_export(self):
        """Record the copy with an export, once an unchanged cursor proves that nothing came between them."""
        while True:
            while self._until_answered(self._fetch_changes).details["more"]:
                pass
            cursor = self._cursor
            exported = self._until_answered(self._export, "directory").details["lines"]
            last_call = self._until_answered(self._fetch_changes)
            if self._cursor == cursor:
                copy = {path: content for path, (*_, content) in self._files.items()}
                export = {line["path"]: line["content_base64"] for line in exported}
                self._recorder.conclude(last_call, "comparison", copy=copy, export=export)
                return

    def _undo(self, make_change):
        epoch_read = self._until_answered(self._read_epoch)
        before = self._until_answered(self._export, "jsonl")
        version = self._version
        change = self._until_answered(make_change)
        self._until_answered(self._write, _KEYS[::2])
        self._until_answered(self._write, _KEYS[::3], epoch_read=epoch_read)
        self._compare_copy_with_export()
        self._look_up()  # This fills a replica's caches with winners that the undo displaces.
        undo = self._until_answered(
            self._call, "undo", "undo", {"reason": "a mistake"}, lambda _: {}, details={"change": change}
        )
        self._version = version
        lookup = self._until_answered(self._look_up)
        after = self._until_answered(self._export, "jsonl")
        self._recorder.conclude(after, "restoration", before=before, undo=undo, lookup=lookup, after=after)
        self._until_answered(self._write, _KEYS[::3], epoch_read=epoch_read)
        self._compare_copy_with_export()

    # The calls

    def _read_epoch(self):
        # A lookup may be served from a replica's caches, as that of a job would be.
        body = {"keys": [_KEYS[0]._asdict()]}
        return self._call("epoch", "lookup", body, lambda response: {"details": {"epoch": response["epoch"]}})

    def _write(self, keys, *, epoch_read=None, toolchain=None, replace=False):
        team = self._rng.choice(_TEAMS)
        configs = self._recorder.new_results(len(keys))
        results = tuple(
            f"optimal_config {{ backend: CUBLASLT backend_config {{ {config} }} }}"
            if key.kind == _FINGERPRINT
            else config
            for key, config in zip(keys, configs, strict=True)
        )
        body = {
            "entries": [
                key._asdict() | {"result": result} for key, result in zip(keys, results, strict=True)
            ],
            "labels": {"team": team},
            "since_epoch": epoch_read and epoch_read.details["epoch"],
            "toolchain": toolchain,
            "replace": replace,
        }
        details = {"keys": keys, "team": team, "epoch_read": epoch_read}

        def read(response):
            statuses = [result["status"] for result in response["results"]]
            return {"seen": _results(response), "details": details | {"statuses": statuses}}

        kind = "late write" if epoch_read else "overwrite" if replace else "first write"
        return self._call(kind, "entries", body, read, submitted=results, details=details)

    def _invalidate(self, conditions):
        body = {
            "device": conditions.get("device"),
            "labels": {"team": conditions["team"]} if "team" in conditions else {},
            "digests": [Key(**key._asdict()).digest for key in conditions["keys"]]
            if "keys" in conditions
            else None,
            "record_if_empty": True,
        }
        return self._call("narrow invalidation", "invalidate", body, lambda _: {}, details=conditions)

    def _bump(self):
        call = self._call("episode bump", "bump", {"if_version": self._version}, lambda _: {}, details={})
        self._version += call.outcome == ANSWERED
        return call

    def _look_up(self):
        body = {"keys": [key._asdict() for key in _KEYS]}
        return self._call(
            "episode lookup",
            "lookup",
            body,
            lambda response: {"seen": _results(response)},
            details={"keys": _KEYS},
        )

    def _fetch_changes(self):
        query = {"removals": "true", "limit": _PAGE_SIZE, "toolchain": _TOOLCHAIN}
        if self._cursor:
            query["cursor"] = self._cursor

        def apply(page):
            details = {"more": page["more"], "was_reset": page["reset"] and self._cursor is not None}
            if page["reset"]:
                self._files = {}
            for change in page["results"]:
                apply_change(self._files, change)
            self._cursor = page["cursor"]
            return {"details": details}

        return self._call("changes", f"changes?{urlencode(query)}", None, apply)

    def _export(self, export_format):
        query = {"format": export_format, "toolchain": _TOOLCHAIN, "full": export_format == "jsonl"}

        def read(lines):
            return {"seen": tuple(line.get("result") for line in lines), "details": {"lines": lines}}

        return self._call("export", f"export?{urlencode(query)}", None, read, parse=_parse_lines)


def repeat(client, times):
    for _ in range(times):
        client()


def _results(response):
    return tuple(result.get("result") for result in response["results"])


def _parse_lines(content):
    return [json.loads(line) for line in content.splitlines()]
