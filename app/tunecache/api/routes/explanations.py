"""Routes that explain misses and list families of keys."""

from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field

from tunecache.api import problems, request_body
from tunecache.api.dependencies import LimitsDep, NamespaceName, ReplicaDep
from tunecache.api.schemas import AsOf, Body, Input, KeyIn, ResultOut, as_of
from tunecache.core.entries import Entry, result_fields
from tunecache.core.errors import check_each
from tunecache.core.keys import Key
from tunecache.core.limits import Limits
from tunecache.core.statistics import Reason
from tunecache.core.validation import check_toolchain, storable_size
from tunecache.kinds import registry
from tunecache.service.explain.explanations import ExplainRequest, Explanation

router = APIRouter(tags=["hlo"])


class ExplainedKey(KeyIn):
    """A key, as in a lookup. An `xla-fingerprint` key with no `version` matches any variant."""

    classic_hlo: str | None = Field(
        None, description="If `hlo` is a fingerprint, the classic key text of the same instruction."
    )

    def to_request(self, limits: Limits) -> ExplainRequest:
        limits.check_item("classic_hlo", storable_size("classic_hlo", self.classic_hlo or ""))
        if not (registry.named(self.kind).has_variants and self.digest is None and self.version is None):
            return ExplainRequest(self.to_key(limits), self.classic_hlo)
        # A key of this kind is only valid with a version, so validate it with a placeholder.
        key = self.model_copy(update={"version": "any"}).to_key(limits)
        assert isinstance(key, Key)
        return ExplainRequest(replace(key, version=None), self.classic_hlo)


class ExplainIn(Body):
    """The keys to explain."""

    keys: list[ExplainedKey] = Field(max_length=1000)
    toolchain: str | None = Field(
        None,
        description="If this is given, a key that matches any variant hits only a variant with this "
        "toolchain tag.",
    )


class NeighbourOut(BaseModel):
    """A stored entry that is similar to the requested key."""

    digest: str
    device: str
    hlo: str
    version: int | str
    difference: str
    untested: ResultOut = Field(
        description="The neighbour's config. It is only a starting point, because it was never timed or "
        "checked for your key."
    )


class FamilyOut(BaseModel):
    """A set of stored keys that differ only in the size of one dimension."""

    kernel: str = Field(description="A short description of the smallest member.")
    hlo: str = Field(description="The HLO of the smallest member.")
    dimension: str
    sizes: list[int] = Field(description="The stored sizes of the dimension, up to the smallest 1,000.")


class ExplanationOut(BaseModel):
    """Whether a key would hit, and if not, why."""

    digest: str | None = Field(
        description="The entry's digest, or null if a key that matches any variant missed."
    )
    status: Literal["hit", "miss"]
    reason: Reason | None
    summary: str | None
    neighbours: list[NeighbourOut] = Field(description="Similar entries, the most similar first.")
    family: FamilyOut | None = Field(
        description="The largest family that the key would join, on its device and version."
    )


class _Searched(AsOf):
    unindexed: int = Field(
        description="An upper bound on the entries that are too new to be searched. Repeating the "
        "request lowers it."
    )


class ExplainOut(_Searched):
    """One explanation for each key, in order."""

    results: list[ExplanationOut]
    device_names: dict[str, str] = Field(
        description="Readable names for the neighbours' device fingerprints."
    )


class FamiliesQuery(Input):
    """The number of families to list."""

    limit: int = Field(10, ge=1, le=100)


class FamiliesOut(_Searched):
    """The largest families of a namespace."""

    families: list[FamilyOut]


@router.post(
    "/explain",
    response_model_exclude_unset=True,
    responses=problems.documented(413),
    openapi_extra=request_body.documented(ExplainIn),
)
async def explain(
    request: Request, namespace_name: NamespaceName, replica: ReplicaDep, limits: LimitsDep
) -> ExplainOut:
    """Say whether each key would hit and, if not, how the nearest entries differ.

    The call is not counted as a lookup in the statistics.
    """

    def convert(body: ExplainIn) -> tuple[list[ExplainRequest], str | None]:
        requests = check_each("keys", body.keys, lambda key: key.to_request(limits))
        return requests, check_toolchain(body.toolchain)

    requests, toolchain = await request_body.read_json(request, limits, ExplainIn, convert)
    explained = await replica.explanations.explain(namespace_name, requests, toolchain)
    results = list(map(_explanation, explained.explanations))
    fields = {"unindexed": explained.unindexed, "results": results, "device_names": explained.device_names}
    return ExplainOut.model_validate(as_of(explained.namespace) | fields)


@router.get("/families")
async def list_families(
    namespace_name: NamespaceName, query: Annotated[FamiliesQuery, Query()], replica: ReplicaDep
) -> FamiliesOut:
    """List the largest families of stored keys that differ in one dimension.

    Such families are the usual cause of a low hit rate.
    """
    largest = await replica.families.largest(namespace_name, query.limit)
    fields = {"unindexed": largest.unindexed, "families": largest.families}
    return FamiliesOut.model_validate(as_of(largest.namespace) | fields, from_attributes=True)


def _explanation(explanation: Explanation) -> ExplanationOut:
    return ExplanationOut(
        digest=explanation.digest,
        status="miss" if explanation.reason else "hit",
        reason=explanation.reason,
        summary=explanation.summary,
        neighbours=[_neighbour(entry, difference) for entry, difference in explanation.neighbours],
        family=explanation.family and FamilyOut.model_validate(explanation.family, from_attributes=True),
    )


def _neighbour(entry: Entry, difference: str) -> NeighbourOut:
    key_fields = {field: getattr(entry.key, field) for field in ("device", "hlo", "version")}
    untested = ResultOut(**result_fields(entry.result.value))
    return NeighbourOut(digest=entry.digest, **key_fields, difference=difference, untested=untested)
