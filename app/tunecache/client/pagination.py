"""Iterates over the pages of a list."""

from collections.abc import Callable, Iterator, Sized
from typing import TypedDict, TypeVar

from tunecache.client.api import Fields

_PAGE_SIZE = 1000


class _Page(TypedDict):
    next_cursor: str | None


P = TypeVar("P", bound=_Page)


def pages(
    fetch: Callable[[Fields], P], items_of: Callable[[P], Sized], query: Fields, limit: int | None
) -> Iterator[P]:
    """Yield pages until the list ends or they hold `limit` items. `fetch` is a method of `ApiClient`."""
    cursor = None
    while limit is None or limit > 0:
        page = fetch({**query, "cursor": cursor, "limit": min(limit or _PAGE_SIZE, _PAGE_SIZE)})
        yield page
        if (cursor := page["next_cursor"]) is None:
            return
        if limit is not None:
            limit -= len(items_of(page))
