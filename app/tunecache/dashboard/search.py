"""The search that the entries page and the conflicts page share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from fastapi import Query

from tunecache.api.schemas import parse_filter
from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import DIGEST
from tunecache.core.validation import check_text
from tunecache.dashboard.context import PageContext
from tunecache.service.entries.listing import Page, PageRequest
from tunecache.service.replica import Replica

Before = Annotated[int | None, Query(ge=1, lt=2**62)]
Seen = Annotated[int, Query(ge=0, lt=2**62)]  # This is the number of matches on the earlier pages.

_MAX_WORDS = 12


@dataclass(frozen=True, slots=True)
class Search:
    """One page of a search."""

    page: Page
    earlier_matches: int
    matches: int
    is_complete: bool  # If this is false, more entries may match than were counted.
    stopped_early: bool
    next_url: str | None


async def run(
    replica: Replica,
    context: PageContext,
    path: str,
    form: Mapping[str, str],
    *,
    page_size: int,
    before: int | None,
    seen: int,
    has_conflicts: bool = False,
) -> Search:
    given = {name: value.strip() or None for name, value in form.items()}
    text = check_text("the search", given["q"] or "")
    # A pasted name of a file in XLA's cache directory also finds its entry.
    stem = text.removesuffix(".textproto")
    digests = [stem] if DIGEST.fullmatch(stem) else None
    words = [] if digests else text.split()
    if len(words) > _MAX_WORDS:
        raise InvalidInputError(f"a search may have {_MAX_WORDS} words. Leave some out.")
    # The device and the version are chosen from lists of stored values, so their blanks count.
    chosen = {name: form.get(name) or None for name in ("device", "version")}
    entry_filter = parse_filter({**given, **chosen, "digests": digests})
    entry_filter = await replica.devices.resolve(context.namespace_name, entry_filter)
    request = PageRequest(
        entry_filter, page_size, after=before, newest_first=True, has_conflicts=has_conflicts
    )
    result = await replica.listing.search(context.namespace_name, request, words)
    page = result.page
    next_url = context.url(path, **form, before=page.next_after, seen=seen + len(page.entries))
    return Search(
        page=page,
        earlier_matches=seen,
        matches=seen + result.matches,
        is_complete=result.is_complete,
        stopped_early=page.next_after is not None and len(page.entries) < page_size,
        next_url=next_url if page.next_after else None,
    )
