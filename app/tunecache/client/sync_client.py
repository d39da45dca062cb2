"""The synchronous Python client."""

import dataclasses
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Self, cast

from tunecache.client import claims, entries, invalidation
from tunecache.client.api import ApiClient, Fields
from tunecache.client.connection import CALL_SECONDS
from tunecache.client.models import Pulled, Pushed, Undone, Written
from tunecache.client.transfer.pull import pull_to_path
from tunecache.client.transfer.push import push_paths
from tunecache.core.durations import check_tuning_seconds
from tunecache.core.entries import Submission
from tunecache.core.errors import InvalidInputError, check_each
from tunecache.core.keys import XLA, Key, KeyOrDigest, are_digests, check_digest, parse_version
from tunecache.core.validation import check_labels, check_toolchain
from tunecache.kinds import registry


class Client:
    """A client for one namespace of one server. It may be shared by threads, and used after a fork.

    A key is a `Key` or its digest, but only `xla` results can be written by digest. XLA's results are
    protobuf messages, as text or bytes, and those of other kinds are JSON. Arguments that are not given are
    read from TUNECACHE_URL, TUNECACHE_NAMESPACE and TUNECACHE_TOKEN.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        namespace: str | None = None,
        token: str | None = None,
        timeout: float = CALL_SECONDS,
    ) -> None:
        self._api = ApiClient(url or None, namespace=namespace or None, token=token or None, timeout=timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection to the server."""
        self._api.close()

    def get(self, key: KeyOrDigest) -> str | bytes | None:
        """Return the key's result, or None for a miss. An outage raises an error, and is never a miss."""
        return self.get_many([key])[0]

    def get_many(self, keys: Iterable[KeyOrDigest]) -> list[str | bytes | None]:
        """Return the result of each key, in order, with None for each miss."""
        keys = list(keys)
        if are_digests(keys):
            return entries.look_up_digests(self._api, cast(list[str], keys))
        return entries.look_up(self._api, check_each("keys", keys, self._check_key))

    def put(
        self,
        key: KeyOrDigest,
        result: str | bytes,
        *,
        labels: Mapping[str, str] | None = None,
        since_epoch: str | None = None,
        if_epoch: str | None = None,
        replace: bool = False,
        reason: str | None = None,
    ) -> Written:
        """Store a result, unless the key has one.

        The first writer wins, so use the result that is returned.
        """
        return self.put_many(
            [(key, result)],
            labels=labels,
            since_epoch=since_epoch,
            if_epoch=if_epoch,
            replace=replace,
            reason=reason,
        )[0]

    def put_many(
        self,
        results: Mapping[Key, str | bytes] | Iterable[tuple[KeyOrDigest, str | bytes]],
        *,
        labels: Mapping[str, str] | None = None,
        since_epoch: str | None = None,
        if_epoch: str | None = None,
        replace: bool = False,
        reason: str | None = None,
    ) -> list[Written]:
        """Store each (key, result) pair as `put` does. All pairs are validated before any is sent."""
        pairs = results.items() if isinstance(results, Mapping) else results
        options = {
            "labels": check_labels(labels or {}),
            "since_epoch": since_epoch,
            "if_epoch": if_epoch,
            "replace": replace,
            "reason": reason,
        }
        return entries.write(self._api, check_each("results", pairs, self._entry_fields), options).written

    def get_or_tune(
        self, key: Key, tune: Callable[[], str | bytes], *, claim_seconds: float = 120
    ) -> str | bytes:
        """Return the stored result for `key`, and call `tune` to produce one if there is none.

        If several clients ask at once, one tunes and the others wait, for at most `claim_seconds` for each
        client that takes over. If the cache fails, this logs a warning and calls `tune`.
        """
        with closing(self._steps(key, claim_seconds)) as steps:
            step = next(steps)
            while step.result is None:
                time.sleep(step.pause)
                step = steps.send(None if step.pause else tune())
            return step.result

    def bump(self, *, to: int | None = None, if_version: int | None = None, reason: str | None = None) -> int:
        """Invalidate everything in the namespace, and return its new version."""
        current = self._api.get_namespace()["version"] if if_version is None else if_version
        return invalidation.bump(self._api, from_version=current, to=to, reason=reason)["version"]

    def undo(
        self, audit_id: int | None = None, *, dry_run: bool = False, reason: str | None = None
    ) -> Undone:
        """Bring back the entries that a bump or an invalidation removed. The default is the last one."""
        outcome = invalidation.preview_undo(self._api, audit_id)
        if not dry_run:
            outcome = invalidation.undo(self._api, outcome, reason)
        return Undone(
            audit_id=outcome["event"]["id"],
            version=outcome["restored_version"],
            restored=outcome["restored"],
            displaced=outcome["displaced"],
            still_invalid=outcome["still_invalid"],
        )

    def push(
        self,
        *paths: str | os.PathLike[str],
        version: int | None = None,
        toolchain: str | None = None,
        labels: Mapping[str, str] | None = None,
        since_epoch: str | None = None,
        if_epoch: str | None = None,
        skip_invalid: bool = False,
    ) -> Pushed:
        """Upload results files and cache directories, as `tunecache push` does."""
        options = {
            "labels": check_labels(labels or {}),
            "toolchain": check_toolchain(toolchain),
            "since_epoch": since_epoch,
            "if_epoch": if_epoch,
        }
        report = push_paths(
            self._api, list(map(Path, paths)), options, version=version, skip_invalid=skip_invalid
        )
        return Pushed(report["counts"], report["invalid"])

    def pull(
        self,
        path: str | os.PathLike[str],
        *,
        devices: Sequence[str] = (),
        version: int | str | None = None,
        kind: str | None = None,
        toolchain: str | None = None,
        snapshot: str | None = None,
        full: bool = False,
    ) -> Pulled:
        """Download into a results file or a cache directory, as `tunecache pull` does."""
        query = {
            "device": devices,
            "version": version,
            "kind": kind,
            "toolchain": toolchain,
            "snapshot": snapshot,
            "full": full,
        }
        report = pull_to_path(self._api, Path(path), query, lambda size: None)
        foreign_files = {"foreign_file": len(report["foreign"])} if report.get("foreign") else {}
        return Pulled(report["entries"], report["left_out"] | foreign_files, report["epoch"])

    def _steps(self, key: Key, claim_seconds: float) -> claims.Steps:
        def put(result: str | bytes, epoch: str, seconds: float) -> Written:
            fields = {**self._entry_fields((key, result)), "tuning_seconds": check_tuning_seconds(seconds)}
            return entries.write(self._api, [fields], {"since_epoch": epoch}).written[0]

        return claims.steps(self._api, key, claim_seconds, put)

    def _entry_fields(self, pair: tuple[KeyOrDigest, str | bytes]) -> Fields:
        key = self._check_key(pair[0])
        if not isinstance(pair[1], str | bytes | bytearray | memoryview):
            raise InvalidInputError(f"the result must be text or bytes, not {type(pair[1]).__name__}.")
        kind = registry.named(XLA if isinstance(key, str) else key.kind)
        return entries.entry_fields(Submission(key, kind.read_result(pair[1], self._api.limits())))

    def _check_key(self, key: KeyOrDigest) -> KeyOrDigest:
        if isinstance(key, str):
            return check_digest(key)
        if isinstance(key.version, str):
            key = dataclasses.replace(key, version=parse_version(key.version))
        registry.named(key.kind).check_key(key, self._api.limits())
        return key
