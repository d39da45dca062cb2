"""Chooses and updates the feeds that one job uses."""

import threading
from collections.abc import Callable, Mapping

from tunecache.agent.local import folders
from tunecache.agent.local.outbox import UNKNOWN
from tunecache.agent.local.state import LocalState
from tunecache.agent.remote import Remote
from tunecache.client.api import Fields
from tunecache.client.mirror.database import Database
from tunecache.client.mirror.feed import Entry, Feed, Filter, Snapshot, stored_feeds
from tunecache.plugins.protocol.job_config import JobConfig

_ROW_BYTES = 2048


class JobEndedError(Exception):
    """A process has called the agent, or is still waiting for a download, after the job has ended."""


class Feeds:
    """One job's view of the machine's feeds for its server."""

    def __init__(
        self, config: JobConfig, local: LocalState, remote: Remote, locked: Mapping[str, Entry] | None
    ) -> None:
        self.locked = locked  # A job with a lock file may use nothing else.
        self._config = config
        self._local = local
        self._remote = remote
        self._snapshot: Snapshot | None = None
        self._opened: dict[Filter, Feed] = {}
        self.followed: set[Filter] = set()
        self.interrupted = threading.Event()

    def pin_snapshot(self) -> None:
        if self._config.snapshot is not None and self._snapshot is None:
            pinned = self._remote.api.pin_snapshot(self._config.snapshot)
            self._snapshot = Snapshot(self._config.snapshot, pinned["expires_at"])

    def open(self, wanted: Filter) -> Feed:
        self.pin_snapshot()
        if wanted not in self._opened:
            self._opened[wanted] = Feed(self._local.database, self._remote.server, wanted, self._snapshot)
        return self._opened[wanted]

    def current_entries(self, wanted: Filter) -> Mapping[str, Entry]:
        return self.open(wanted).current_entries(lambda: self.follow(wanted))

    def follow(self, wanted: Filter, page_size: int | None = None) -> Fields:
        """Fetch a feed's changes, and return the last page. With `page_size`, fetch only about that many."""
        feed = self.open(wanted)
        received = 0

        def on_page(page: Fields) -> None:
            nonlocal received
            if self.interrupted.is_set():
                raise JobEndedError
            if count := len(page["results"]):
                received += count
                record_step()
                path = feed.database.path
                if path and not folders.has_room(path.parent, size=count * _ROW_BYTES):
                    feed.database = Database(None)

        def is_enough() -> bool:
            return page_size is not None and received >= page_size // 2  # A shared page may be short.

        # If the server hangs, the jobs must time out together, and not one after the other.
        with self._local.taking_turns(feed.name, before_waiting=self._remote.ping) as record_step:
            page = feed.follow(self._remote.api, on_page, is_enough=is_enough, limit=page_size)
        self._remote.epoch = page["epoch"]
        self.followed.add(wanted)
        return page

    def stored(self, is_suitable: Callable[[Filter], bool]) -> list[Feed]:
        """Return XLA's feeds for this server that the machine has, the most recently used first."""
        return [
            self._opened.setdefault(feed.filter, feed) if feed.server == self._remote.server else feed
            for feed in stored_feeds(self._local.database)
            if feed.server in (self._remote.server, UNKNOWN)
            and feed.filter.is_for_xla
            and is_suitable(feed.filter)
        ]

    def for_xla(self, wanted: Filter, is_suitable: Callable[[Filter], bool]) -> Mapping[str, Entry] | None:
        """Return the entries that XLA may be given now, or None. Offline, any suitable feed will do."""
        if self.locked is not None:
            return self.locked
        if self._config.offline:
            return self._offline_entries(is_suitable)
        if self._remote.is_up:
            with self._remote.reading("The command runs without the shared results."):
                return self.current_entries(wanted)
        return None

    def _offline_entries(self, is_suitable: Callable[[Filter], bool]) -> Mapping[str, Entry] | None:
        """The best feed is one in the last epoch seen, and then one with both of XLA's kinds."""
        best = max(
            self.stored(is_suitable),
            key=lambda feed: (feed.stored_epoch() == self._remote.epoch, feed.filter.kind is None),
            default=None,
        )
        if best is None:
            return None
        best.record_offline_use()
        return best.stored_entries()


def offline_server(database: Database, default: str) -> str:
    """Return the server of an offline job that has no URL.

    An image is often filled with a URL and run without one, so a single server's copy is used.
    """
    servers = {feed.server for feed in stored_feeds(database)}
    return servers.pop() if len(servers) == 1 else default
