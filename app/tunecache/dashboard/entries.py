"""The pages that search and show entries."""

from fastapi import APIRouter, Request, Response

from tunecache.api.dependencies import ReplicaDep
from tunecache.core import gpu_models
from tunecache.core.entries import EntryFilter
from tunecache.core.errors import NotFoundError
from tunecache.core.keys import check_digest
from tunecache.core.namespaces import HISTORY_KEPT_FOR
from tunecache.dashboard import search
from tunecache.dashboard.context import PageContextDep
from tunecache.dashboard.forms import query_fields
from tunecache.dashboard.rendering import PageRoute, render
from tunecache.dashboard.search import Before, Seen
from tunecache.kinds import registry
from tunecache.service.entries.listing import Inventory, PageRequest

router = APIRouter(route_class=PageRoute)

_PAGE_SIZE = 50
_MAX_CHOICES = 200


@router.get("/entries")
async def entries_page(
    request: Request,
    context: PageContextDep,
    replica: ReplicaDep,
    before: Before = None,
    seen: Seen = 0,
) -> Response:
    form = query_fields(
        request, "q", "device", "version", "kind", "writer", "label", "op_name", "origin", "model"
    )
    found = await search.run(
        replica, context, "/entries", form, page_size=_PAGE_SIZE, before=before, seen=seen
    )
    inventory = await replica.listing.inventory(context.namespace_name)
    choices = {}
    for part in ("device", "version", "kind"):
        values = {form[part], *(getattr(group, part) for group in inventory.entries)} - {""}
        choices[part] = sorted(values)[:_MAX_CHOICES]
    choices["device"] = list(dict.fromkeys([*_models(inventory), *choices["device"]]))
    return render(
        request,
        "entries.html",
        search=found,
        page=found.page,
        form=form,
        choices=choices,
        names=inventory.device_names,
        total=sum(inventory.entries.values()),
    )


def _models(inventory: Inventory) -> list[str]:
    names = {inventory.device_names.get(group.device, group.device) for group in inventory.entries}
    return sorted({model for name in names if (model := gpu_models.model_of(name))})[:_MAX_CHOICES]


@router.get("/entries/{digest}")
async def entry_page(request: Request, context: PageContextDep, replica: ReplicaDep, digest: str) -> Response:
    page_request = PageRequest(EntryFilter(digests=[check_digest(digest)]), limit=1)
    page = await replica.listing.page(context.namespace_name, page_request, with_conflicts=True)
    if not page.entries:
        if removal := await replica.invalidation.removal_of(context.namespace_name, digest):
            return render(request, "removed_entry.html", removal=removal, names=removal.device_names)
        raise NotFoundError(
            f"there is no entry {digest} in namespace {context.namespace_name}. "
            f"An entry that was invalidated is kept for {HISTORY_KEPT_FOR.days} days."
        )
    entry, conflicts = page.entries[0]
    entry_links = await replica.links.of_first_entry(page)
    return render(
        request,
        "entry.html",
        entry=entry,
        entry_links=entry_links,
        conflicts=conflicts,
        names=page.device_names,
        abridged=entry.result.text not in (None, registry.config_text(entry.kind, entry.result)),
        linkable=entry.key is not None and entry.kind in registry.XLA_KINDS,
    )
