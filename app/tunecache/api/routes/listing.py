"""Routes that list namespaces and entries."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from tunecache.api import problems
from tunecache.api.auth import Reader
from tunecache.api.dependencies import NamespaceName, ReplicaDep
from tunecache.api.routes.reads import EntryOut
from tunecache.api.schemas import AsOf, Filters, NamespaceOut, as_of, parse_filter
from tunecache.core.entries import entry_fields
from tunecache.service.entries.listing import Page, PageRequest
from tunecache.service.replica import Replica

router = APIRouter(prefix="/namespaces")


class NamespacesOut(BaseModel):
    """A list of namespaces."""

    namespaces: list[NamespaceOut]


class PageQuery(Filters):
    """The filters and position of one page of entries."""

    digest: list[str] = Field([], description="Match any of these digests.")
    limit: int = Field(100, ge=1, le=1000)
    cursor: str = Field("0", pattern=r"^[0-9]{1,18}$", description="The `next_cursor` of the previous page.")


class PageOut(AsOf):
    """The fields that every page of entries has."""

    device_names: dict[str, str] = Field(description="Readable names for this page's device fingerprints.")
    classic_hlos: dict[str, str] = Field(description="The HLO text behind this page's linked fingerprints.")
    next_cursor: str | None = Field(description="The cursor of the next page, or null on the last page.")


class EntriesOut(PageOut):
    """One page of entries."""

    entries: list[EntryOut]


@router.get("", tags=["namespaces"])
async def list_namespaces(caller: Reader, replica: ReplicaDep) -> NamespacesOut:
    """List the namespaces that the caller's token covers, sorted by name."""
    return NamespacesOut(
        namespaces=[NamespaceOut.of(namespace) for namespace in await replica.listing.namespaces(caller)]
    )


@router.get("/{ns}", tags=["namespaces"], responses=problems.documented(404))
async def get_namespace(namespace_name: NamespaceName, replica: ReplicaDep) -> NamespaceOut:
    """Get the namespace's version and epoch."""
    return NamespaceOut.of(await replica.listing.namespace(namespace_name))


@router.get("/{ns}/entries", tags=["entries"], response_model_exclude_unset=True)
async def list_entries(
    namespace_name: NamespaceName, query: Annotated[PageQuery, Query()], replica: ReplicaDep
) -> EntriesOut:
    """List the valid entries, oldest first."""
    page, fields = await read_page(replica, namespace_name, query, has_conflicts=False)
    return EntriesOut(**fields, entries=[EntryOut(**entry_fields(entry)) for entry, _ in page.entries])


async def read_page(
    replica: Replica, namespace_name: str, query: PageQuery, *, has_conflicts: bool
) -> tuple[Page, dict[str, Any]]:
    """Return a page, and its `PageOut` fields."""
    entry_filter = await replica.devices.resolve(namespace_name, parse_filter(vars(query)))
    request = PageRequest(entry_filter, query.limit, after=int(query.cursor), has_conflicts=has_conflicts)
    page = await replica.listing.page(namespace_name, request, with_conflicts=has_conflicts)
    cursor = None if page.next_after is None else str(page.next_after)
    return page, {
        **as_of(page.namespace),
        "device_names": page.device_names,
        "classic_hlos": page.classic_hlos,
        "next_cursor": cursor,
    }
