"""Routes that link kernels to the names that a model has for them."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, Field

from tunecache.api import auth, problems, request_body
from tunecache.api.dependencies import LimitsDep, NamespaceName, ReplicaDep
from tunecache.api.schemas import Body
from tunecache.core.entries import EntryFilter, Link
from tunecache.core.errors import check_each
from tunecache.core.keys import check_digest
from tunecache.core.limits import Limits
from tunecache.core.validation import MAX_LINK_BYTES, check_text, storable_size
from tunecache.hlo.origins import parse_origin
from tunecache.kinds.xla.tunables import NO_OP_NAME
from tunecache.service.entries.listing import PageRequest
from tunecache.service.explain.links import KernelLinks

router = APIRouter(tags=["hlo"])


class KernelIn(Body):
    """A kernel and its names, in the form that `POST /v1/keys` returns."""

    hlo: str = Field(
        min_length=1,
        description="The text of the classic key. A fingerprint or a digest is also accepted, and links "
        "its entries.",
    )
    fingerprint: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")] | None = None
    op_names: list[str] = Field(default_factory=list)
    origins: list[str] = Field(default_factory=list, examples=[['{{"dot.42"}}']])

    def to_links(self, model: str, limits: Limits) -> KernelLinks:
        limits.check_item("hlo", storable_size("hlo", self.hlo))
        links = [Link(role="op_name", name=name, position="", model=model) for name in self.op_names]
        for origin in self.origins:
            for array in parse_origin(origin, limits).arrays():
                position = "{" + ",".join(map(str, array.index)) + "}" if array.index else ""
                links.append(Link(role="origin", name=array.name, position=position, model=model))
        if not links:
            links.append(Link(role="op_name", name=NO_OP_NAME, position="", model=model))
        for link in links:
            check_text(link.role, link.name + link.position, MAX_LINK_BYTES)
        return KernelLinks(self.hlo, self.fingerprint, links)


class LinksIn(Body):
    """A model and the kernels to link to it."""

    model: str = Field(
        min_length=1, description="The name of the model. An origin's name is unique only within one model."
    )
    kernels: list[KernelIn] = Field(max_length=1000)


class LinkedOut(BaseModel):
    """The number of links in the request."""

    links: int


class LinkOut(BaseModel):
    """A name that a model has for a kernel."""

    model: str
    role: Literal["op_name", "origin"]
    name: str
    position: str = Field(description="An origin's index into a tuple, such as `{1,2}`, or else empty.")


class LinksOut(BaseModel):
    """The links of an entry's kernel."""

    links: list[LinkOut] = Field(description="The first 200 links.")
    classic_hlo: str | None = Field(
        description="The HLO text behind the entry's fingerprint, if a link has supplied it."
    )


@router.post(
    "/links",
    dependencies=[Depends(auth.writer)],
    responses=problems.documented(413),
    openapi_extra=request_body.documented(LinksIn),
)
async def add_links(
    request: Request, namespace_name: NamespaceName, replica: ReplicaDep, limits: LimitsDep
) -> LinkedOut:
    """Link a model's names to every current and future entry for these kernels. It is safe to retry."""

    def convert(body: LinksIn) -> list[KernelLinks]:
        model = check_text("model", body.model)
        return check_each("kernels", body.kernels, lambda kernel: kernel.to_links(model, limits))

    kernels = await request_body.read_json(request, limits, LinksIn, convert)
    count = sum(len(kernel.links) for kernel in kernels)
    limits.check_count(count)
    await replica.links.add(namespace_name, kernels)
    return LinkedOut(links=count)


@router.get("/entries/{digest}/links")
async def get_links(namespace_name: NamespaceName, digest: str, replica: ReplicaDep) -> LinksOut:
    """List the names that models have for an entry's kernel."""
    page = await replica.listing.page(
        namespace_name, PageRequest(EntryFilter(digests=[check_digest(digest)]), limit=1)
    )
    return LinksOut.model_validate(await replica.links.of_first_entry(page), from_attributes=True)
