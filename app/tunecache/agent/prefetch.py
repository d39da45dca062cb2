"""Prefetches results, so that a job does not make a request for each kernel."""

import math
import threading
import time
from typing import NamedTuple

from tunecache.client import entries
from tunecache.client.api import ApiClient
from tunecache.core.keys import Key
from tunecache.core.statistics import KeyDimensions
from tunecache.kinds import inductor

# The job's first lookup waits for one page, so a page must cost less than compiling a kernel.
_PAGE_SIZE = 5000
_FRESH_SECONDS = 10  # A bump may take this long to reach a running job.
# Inductor looks up hundreds of kernels in a burst, long before it tunes any. A copy that is this recent
# answers its misses. The other tuners are about to tune, so a request costs them next to nothing.
_CURRENT_SECONDS = 0.25


class Found(NamedTuple):
    """A stored result, with the time that it took to find if that is known."""

    text: str
    tuning_seconds: float | None = None


class Prefetch:
    """A job's copy of the results for one kind, device and version."""

    def __init__(self, api: ApiClient, group: KeyDimensions, snapshot: str | None) -> None:
        self._api = api
        self._snapshot = snapshot
        self._query = {**group._asdict(), "snapshot": snapshot, "limit": _PAGE_SIZE}
        self._lock = threading.Lock()
        self._results: dict[str, Found] = {}
        # These came from lookups. The server lists no removal of an entry that is past the cursor,
        # so they are kept for one epoch only.
        self._results_past_cursor: dict[str, Found] = {}
        self._cursor: str | None = None
        self._fresh_until = 0.0
        self._may_answer_misses = group.kind == inductor.NAME
        self._complete_at: float | None = None  # The copy had every result at this time.
        self.epoch: str | None = None
        # A page that the server shares among jobs may be short.
        while self._fetch_page() and (snapshot is not None or len(self._results) < _PAGE_SIZE // 2):
            pass

    def get(self, key: Key) -> Found | None:
        """Return a key's result.

        Under a snapshot only the copy is used, so that all ranks get the same one.
        """
        digest = key.digest
        with self._lock:
            if self._snapshot is None and time.monotonic() > self._fresh_until:
                self._fetch_page()
            result = self._results_past_cursor.get(digest) or self._results.get(digest)
            if result is not None or self._snapshot is not None:
                return result
            if self._may_answer_misses and self._complete_at is not None:
                if time.monotonic() > self._complete_at + _CURRENT_SECONDS:
                    self._fetch_page()
                if self._complete_at is not None:
                    return self._results.get(digest)
        # The entry may be on a later page, or have just been written. A request costs less than tuning.
        response = self._api.lookup({"keys": [entries.key_fields(key)], "counted": False})
        (lookup,) = response["results"]
        result = Found(lookup["result"], lookup.get("tuning_seconds")) if "result" in lookup else None
        with self._lock:
            if response["epoch"] != self.epoch:
                self._fresh_until = 0.0  # The next call fetches the changes.
            elif result is not None:
                self._results_past_cursor[digest] = result
        return result

    def expect_new_results(self) -> None:
        """Make the next miss ask the server, since the job has written a result or waited for one."""
        with self._lock:
            self._complete_at = self._complete_at and -math.inf

    def _fetch_page(self) -> bool:
        """Fetch one page, and return whether there are more."""
        requested_at = time.monotonic()
        query = {**self._query, "cursor": self._cursor}
        if self._cursor is None:
            page = self._api.list_changes(query)
        else:
            page = self._api.list_changes({**query, "removals": True})
        if page["epoch"] != self.epoch and page["more"] and not page["reset"]:
            self._cursor = None  # A later page may remove some of the results, so the copy starts again.
            return self._fetch_page()
        if page["epoch"] != self.epoch or page["reset"]:
            self._results_past_cursor = {}
        if page["reset"]:
            self._results = {}
        for change in page["results"]:
            if "removed" in change:
                self._results.pop(change["digest"], None)
            else:
                self._results[change["digest"]] = Found(change["result"], change.get("tuning_seconds"))
        self._cursor = page["cursor"]
        self.epoch = page["epoch"]
        self._fresh_until = requested_at + _FRESH_SECONDS
        self._complete_at = None if page["more"] else requested_at
        return page["more"]
