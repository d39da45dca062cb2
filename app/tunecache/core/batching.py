"""Splits items into batches by their size."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def by_size(
    items: Iterable[T], size_of: Callable[[T], int], full_size: int, max_items: int | None = None
) -> Iterator[list[T]]:
    """Yield batches that end with the item that makes them full, so that even a huge item has a batch."""
    batch = []
    size = 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size >= full_size or len(batch) == max_items:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch
