"""Routes that list namespaces, entries and conflicts."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from tunecache.api import problems
from tunecache.api.context import NamespaceName, TheCache
from tunecache.api.reads import EntryOut, WrittenResult, entry_fields, written_fields
from tunecache.api.schemas import AsOf, Filters, NamespaceOut, as_of
from tunecache.service.cache import Cache
from tunecache.service.listing import Page

router = APIRouter(prefix="/namespaces")


class NamespacesOut(BaseModel):
    namespaces: list[NamespaceOut]


class PageQuery(Filters):
    digest: list[str] = Field([], description="Any of these.")
    limit: int = Field(100, ge=1, le=1000)
    cursor: str = Field("0", pattern=r"^[0-9]{1,18}$", description="The `next_cursor` of the page before.")


class _PageOut(AsOf):
    device_names: dict[str, str] = Field(description="Readable names for this page's device fingerprints.")
    next_cursor: str | None = Field(description="Null on the last page.")


class EntriesOut(_PageOut):
    entries: list[EntryOut]


class Conflict(BaseModel):
    entry: EntryOut
    rivals: list[WrittenResult] = Field(
        description="The first few other configs that were offered for the key."
    )


class ConflictsOut(_PageOut):
    conflicts: list[Conflict]


@router.get("", tags=["namespaces"])
async def list_namespaces(cache: TheCache) -> NamespacesOut:
    """Every namespace, by name."""
    return NamespacesOut(namespaces=[NamespaceOut.of(each) for each in await cache.listing.namespaces()])


@router.get("/{ns}", tags=["namespaces"], responses=problems.documented(404))
async def get_namespace(name: NamespaceName, cache: TheCache) -> NamespaceOut:
    """The namespace's version and epoch."""
    return NamespaceOut.of(await cache.listing.namespace(name))


@router.get("/{ns}/entries", tags=["entries"], response_model_exclude_unset=True)
async def list_entries(
    name: NamespaceName, query: Annotated[PageQuery, Query()], cache: TheCache
) -> EntriesOut:
    """Valid entries, oldest first."""
    page, head = await _page(cache, name, query, contested=False)
    return EntriesOut(**head, entries=[EntryOut(**entry_fields(entry)) for entry, _ in page.entries])


@router.get("/{ns}/conflicts", tags=["entries"], response_model_exclude_unset=True)
async def list_conflicts(
    name: NamespaceName, query: Annotated[PageQuery, Query()], cache: TheCache
) -> ConflictsOut:
    """Valid entries for whose keys a later writer offered another config."""
    page, head = await _page(cache, name, query, contested=True)
    conflicts = [
        Conflict(
            entry=EntryOut(**entry_fields(entry)),
            rivals=[WrittenResult(**written_fields(rival.result, rival.provenance)) for rival in rivals],
        )
        for entry, rivals in page.entries
    ]
    return ConflictsOut(**head, conflicts=conflicts)


async def _page(cache: Cache, name: str, query: PageQuery, *, contested: bool) -> tuple[Page, dict[str, Any]]:
    selection = query.selection(query.digest or None)
    page = await cache.listing.page(
        name, selection, after=int(query.cursor), limit=query.limit, contested=contested
    )
    cursor = None if page.next_after is None else str(page.next_after)
    return page, {**as_of(page.namespace), "device_names": page.device_names, "next_cursor": cursor}
