"""Lets the ranks of one of FlashInfer's tuning groups tell each other something.

This uses the group's key-value store. A collective call would hang or garble FlashInfer's own if one rank had
no plugin.
"""

import weakref
from datetime import timedelta
from typing import Any

from ..common import reports

# FlashInfer has just synchronized the ranks, so one that is this late has no plugin.
_TIMEOUT = timedelta(seconds=10)


class Group:
    """This process's view of a tuning group."""

    def __init__(self, process_group: Any) -> None:
        self._process_group = weakref.ref(process_group)
        self._search_number = 0
        self._is_complete = True

    def begin_search(self) -> None:
        self._search_number += 1

    def exchange(self, topic: str, text: str) -> list[str] | None:
        """Return each rank's text on this topic of the current search, or None if a rank does not answer."""
        from torch.distributed import DistError, distributed_c10d

        if not self._is_complete:
            return None
        group: Any = self._process_group()
        store = distributed_c10d._get_process_group_store(group)
        names = [f"tunecache/{self._search_number}/{topic}/{rank}" for rank in range(group.size())]
        store.set(names[group.rank()], text)
        try:
            store.wait(names, _TIMEOUT)
        except DistError:
            self._is_complete = False
            reports.warn_or_fail_check(
                "FlashInfer's tactics are not shared, since a rank of the tuning group does not answer. "
                "Turn the flashinfer plugin on in every rank."
            )
            return None
        return [value.decode() for value in store.multi_get(names)]


# A destroyed group keeps its threads until it is freed, and they can abort the process as it exits.
# So no reference here may keep a group alive.
_groups = weakref.WeakKeyDictionary[Any, Group]()


def of(process_group: Any) -> Group:
    return _groups.setdefault(process_group, Group(process_group))
