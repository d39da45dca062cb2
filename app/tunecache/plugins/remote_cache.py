"""The client through which the plugins read and write results."""

import logging
import os
import secrets
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from multiprocessing.util import Finalize

from tunecache.client import entries
from tunecache.client.api import ApiClient
from tunecache.client.jobs import event_log, usage
from tunecache.client.jobs.event_log import PluginEvent
from tunecache.client.models import Written
from tunecache.core.entries import Result, Submission
from tunecache.core.errors import InvalidInputError, TunecacheError, UnavailableError
from tunecache.core.keys import Key
from tunecache.core.statistics import KeyDimensions
from tunecache.plugins import events
from tunecache.plugins.prefetch import Prefetch

_FLUSH_SECONDS = 5
_WITHDRAWAL_SECONDS = 1  # A pending write may still be withdrawn for this long.


class RemoteCache:
    """The cache client of one process. It disables itself after a failure, so an outage costs one timeout."""

    def __init__(self) -> None:
        config = events.plugin_config()
        self._config = config
        self._api = ApiClient(config.url, namespace=config.namespace, timeout=config.timeout)
        self._is_enabled = config.reachable
        self._may_write = not config.frozen
        # Writes name the first epoch that was seen, so the server refuses what a later change matches.
        self._epoch = config.epoch
        self._prefetches: dict[KeyDimensions, Prefetch] = {}
        self._counted: set[Key] = set()
        self._reset_process_state()
        os.register_at_fork(after_in_child=self._reset_process_state)

    def _reset_process_state(self) -> None:
        """Reset what a forked child must not inherit. The parent keeps its threads and its pending writes."""
        self._lock = threading.RLock()
        self._pending: dict[Key, Result] = {}
        # These are kept after the upload, so that they can still be withdrawn from the event log.
        self._logged_pending: dict[Key, Result] = {}
        self._last_pending_at = 0.0
        self._timer: threading.Timer | None = None
        self._at_exit: Finalize | None = None
        self._report_started_at = time.time()

    def prefetch(self, group: KeyDimensions) -> None:
        with self._disabling_on_failure():
            self._prefetch_for(group)

    def get(self, key: Key) -> str | None:
        if (result := self.peek(key)) is not None:
            self.count_hit(key)
        return result

    def peek(self, key: Key) -> str | None:
        """Look a key up without counting a hit, since the framework may be unable to use the result."""
        with self._disabling_on_failure():
            prefetch = self._prefetch_for(KeyDimensions.of(key))
            return prefetch.get(key) if prefetch else None
        return None

    def count_hit(self, key: Key) -> None:
        with self._lock:
            if key not in self._counted:
                self._record(PluginEvent("reused", key))

    def put(self, key: Key, result: Result) -> Written | None:
        """Upload a result, and return the key's winner. Return None if the result could not be shared."""
        with self._disabling_on_failure():
            self._record(PluginEvent("tuned", key, result.text))
            return next(iter(self._write({key: result})), None)
        return None

    def put_pending(self, key: Key, result: Result) -> None:
        """Queue a result that may not be final. Its upload is delayed, since the first write would win."""
        with self._lock:
            self.withdraw_pending(key)
            self._record(PluginEvent("tuned", key, result.text))
            self._logged_pending[key] = result
            self._pending[key] = result
            self._last_pending_at = time.monotonic()
            self._flush_soon()

    def withdraw_pending(self, key: Key) -> None:
        with self._lock:
            self._pending.pop(key, None)
            if result := self._logged_pending.pop(key, None):
                self._record(PluginEvent("withdrawn", key, result.text))

    @contextmanager
    def _disabling_on_failure(self) -> Iterator[None]:
        with self._lock, _quiet_httpx():
            try:
                yield
            except TunecacheError as error:
                self._is_enabled = False
                events.record(PluginEvent("failure", text=str(error)))

    def _prefetch_for(self, group: KeyDimensions) -> Prefetch | None:
        if not self._is_enabled:
            # A snapshot stays valid, and the other ranks keep using it.
            return self._prefetches.get(group) if self._config.snapshot is not None else None
        if group not in self._prefetches:
            self._prefetches[group] = Prefetch(self._api, group, self._config.snapshot)
        self._epoch = self._epoch or self._prefetches[group].epoch
        return self._prefetches[group]

    def _write(self, results: Mapping[Key, Result]) -> list[Written]:
        if not (results and self._is_enabled and self._may_write) or self._api.is_read_only():
            return []
        fields = [entries.entry_fields(Submission(key, result)) for key, result in results.items()]
        try:
            self._epoch = self._epoch or entries.create_namespace(self._api)
            options = {"since_epoch": self._epoch, "labels": self._config.labels}
            receipt = entries.write(self._api, fields, options)
        except UnavailableError:
            raise
        except InvalidInputError as error:
            # One refused result must not keep the others, or later ones, from being shared.
            if len(results) > 1:
                return [written for key in results for written in self._write({key: results[key]})]
            if not self._config.event_log:
                events.warn(f"the server refused a result: {error}")
            return []
        except TunecacheError as error:
            # A server that refuses writes can still serve reads. `run` retries the writes, and reports the
            # outcome.
            self._may_write = False
            if not self._config.event_log:
                events.warn(f"{error} Its new results are not shared.")
            return []
        accepted = []
        for key, written in zip(results, receipt.written, strict=True):
            if written.status == "outdated":
                if not self._config.event_log:
                    events.warn(
                        "entries were invalidated after this process began. "
                        "Its matching results are not shared."
                    )
                continue
            accepted.append(written)
            self._record(PluginEvent("shared", key))
            if prefetch := self._prefetches.get(KeyDimensions.of(key)):
                prefetch.update(receipt.epoch, written.digest, str(written.result))
        return accepted

    def _record(self, event: PluginEvent) -> None:
        if event.key:
            self._counted.add(event.key)
        events.record(event)
        if events.unreported:
            self._flush_soon()

    def _flush_soon(self) -> None:
        # Unlike `atexit`, this also runs in the children of `multiprocessing`.
        self._at_exit = self._at_exit or Finalize(None, self._flush, (0,), exitpriority=0)
        if self._timer is None:
            self._timer = threading.Timer(_FLUSH_SECONDS, self._flush_periodically)
            self._timer.daemon = True
            with suppress(RuntimeError):  # No thread starts while Python exits.
                self._timer.start()

    def _flush_periodically(self) -> None:
        with self._lock:
            self._flush(_WITHDRAWAL_SECONDS)
            self._timer = None
            if self._pending:
                self._flush_soon()

    def _flush(self, settling_seconds: float) -> None:
        """Upload the pending writes.

        Kernels are tuned one at a time, so only the last can still be withdrawn.
        """
        with events.catch_errors(), self._disabling_on_failure():
            settled = list(self._pending)
            if time.monotonic() < self._last_pending_at + settling_seconds:
                settled = settled[:-1]
            self._write({key: self._pending.pop(key) for key in settled})
            self._report_usage()

    def _report_usage(self) -> None:
        job_usage = event_log.usage_of(events.unreported)
        events.unreported.clear()
        started_at = self._report_started_at
        self._report_started_at = time.time()
        if self._is_enabled and (job_usage.reused or job_usage.tuned):
            usage.report(
                self._api,
                job_usage,
                report_id=secrets.token_hex(16),
                started_at=started_at,
                labels=self._config.labels,
                warm=self._config.warm,
            )


@contextmanager
def _quiet_httpx() -> Iterator[None]:
    """Silence httpx in this thread. It logs every request at INFO, which the user's logging may show."""
    logger, thread = logging.getLogger("httpx"), threading.get_ident()
    logger.addFilter(from_other_threads := lambda record: record.thread != thread)
    try:
        yield
    finally:
        logger.removeFilter(from_other_threads)


get_remote_cache = cache(RemoteCache)
