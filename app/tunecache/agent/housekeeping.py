"""Deals with what earlier jobs have left on the machine, while the command runs."""

import threading
from contextlib import suppress

from tunecache.agent.local import eviction, folders
from tunecache.agent.parts import Parts

_POLL_SECONDS = 1.0


def keep_house(parts: Parts, ending: threading.Event) -> None:
    """Upload the waiting results, and remove what no job has used for a while."""
    local = parts.local
    while not parts.remote.is_up:
        if ending.wait(_POLL_SECONDS):
            return
    with suppress(OSError):
        root = local.require_folder().root
        if not parts.job.config.frozen and (earlier := parts.unshared.earlier()):
            (root / folders.LOCKS).mkdir(exist_ok=True)
            # Jobs that start together would all upload the same results.
            with folders.locked_if_free(root / folders.LOCKS / f"outbox-{parts.remote.token}") as is_free:
                if is_free:
                    parts.uploader.send_earlier(earlier)
        if not local.obstacle:
            eviction.evict_if_due(local, parts.messages.warn)
