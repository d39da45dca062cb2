"""Says whether a key would hit and, if not, which stored entries are closest. It is not counted as traffic.

Nothing here turns a near match into a hit, because a neighbour's config was never timed for the key.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from sqlalchemy.ext.asyncio import AsyncConnection

from tunecache.core.entries import Entry
from tunecache.core.keys import Key, KeyOrDigest, digest_of, with_default_version
from tunecache.core.namespaces import FIRST_VERSION, Namespace
from tunecache.core.statistics import Reason
from tunecache.core.work import current_work
from tunecache.kinds import registry
from tunecache.service.devices import device_names
from tunecache.service.explain import indexer, neighbours, same_kernel, summaries
from tunecache.service.explain.families import Family
from tunecache.service.explain.neighbours import Nearby
from tunecache.service.statistics import miss_reasons
from tunecache.store.database import SCAN_SECONDS, Database
from tunecache.store.queries import devices, entries, misses, namespaces, similarity

_MAX_NEIGHBOURS = 6


@dataclass(frozen=True, slots=True)
class ExplainRequest:
    """A key to explain."""

    key: KeyOrDigest
    classic_hlo: str | None = None  # If the key's hlo is a fingerprint, this is the HLO text behind it.

    @property
    def any_variant(self) -> bool:
        """Whether any version is a hit, which holds if the kind has variants and the key has no version."""
        key = self.key
        return isinstance(key, Key) and key.version is None and registry.named(key.kind).has_variants


@dataclass(frozen=True, slots=True)
class Explanation:
    """Whether one key hits, and for a miss, the reason and the closest stored entries."""

    digest: str | None  # This is None if a request for any variant missed.
    reason: Reason | None = None  # This is None for a hit.
    summary: str | None = None
    neighbours: Sequence[tuple[Entry, str]] = ()  # Each entry comes with a description of how it differs.
    family: Family | None = None


@dataclass(frozen=True, slots=True)
class ExplainResult:
    """The explanations of a batch of keys, in order."""

    namespace: Namespace | None
    explanations: list[Explanation]
    unindexed: int  # At most this many entries are too new to be found as neighbours.
    device_names: Mapping[str, str]


class ExplainService:
    """Explains why keys would miss."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def explain(
        self, namespace_name: str, requests: Sequence[ExplainRequest], toolchain: str | None = None
    ) -> ExplainResult:
        unindexed = await indexer.catch_up(self._database, namespace_name)
        async with self._database.connect(SCAN_SECONDS) as connection:
            namespace = await namespaces.find(connection, namespace_name)
            if namespace is None:
                return ExplainResult(
                    namespace=None,
                    explanations=[_explain_missing_namespace(request) for request in requests],
                    unindexed=unindexed,
                    device_names={},
                )
            requested = [request.key.device for request in requests if isinstance(request.key, Key)]
            stored = await devices.with_entries(connection, namespace_name)
            all_devices = {*requested, *stored, *registry.device_aliases(stored)}
            names = await device_names(connection, namespace_name, all_devices)
            work = current_work.get()
            explanations = []
            for request in requests:
                await work.stop_if_abandoned()
                explanations.append(await _explain(connection, namespace, request, toolchain, names))
                # The response holds two more copies of each neighbour.
                work.hold(3 * sum(_size(entry) for entry, _ in explanations[-1].neighbours))
        shown_devices = {
            entry.key.device
            for explanation in explanations
            for entry, _ in explanation.neighbours
            if entry.key
        }
        shown_names = {device: names[device] for device in shown_devices & names.keys()}
        return ExplainResult(namespace, explanations, unindexed, shown_names)

    async def nearest(
        self, namespace_name: str, requests: Sequence[ExplainRequest]
    ) -> list[tuple[Entry, str] | None]:
        """Return each key's most similar other kernel and how it differs, even if the key is stored now."""
        if not requests:
            return []
        await indexer.catch_up(self._database, namespace_name)
        async with self._database.connect(SCAN_SECONDS) as connection:
            namespace = await namespaces.find(connection, namespace_name)
            if namespace is None:
                return [None] * len(requests)
            return [await _nearest(connection, namespace, request) for request in requests]


def _size(entry: Entry) -> int:
    return len(entry.key.hlo if entry.key else "") + len(entry.result.value)


async def _nearest(
    connection: AsyncConnection, namespace: Namespace, request: ExplainRequest
) -> tuple[Entry, str] | None:
    key = request.key
    if isinstance(key, str):
        return None
    _, nearby = await _find_related(connection, namespace, key, request.classic_hlo, {})
    return (nearby.neighbours[0].entry, summaries.of_nearest(nearby, key)) if nearby.neighbours else None


def _explain_missing_namespace(request: ExplainRequest) -> Explanation:
    return Explanation(
        digest=None if request.any_variant else digest_of(with_default_version(request.key, FIRST_VERSION)),
        reason="new_hlo" if isinstance(request.key, Key) else "unknown",
        summary="the namespace does not exist",
    )


async def _explain(
    connection: AsyncConnection,
    namespace: Namespace,
    request: ExplainRequest,
    toolchain: str | None,
    device_names: Mapping[str, str],
) -> Explanation:
    versioned = with_default_version(request.key, namespace.version)
    digest = digest_of(versioned)
    key = versioned if isinstance(versioned, Key) else None
    if key and request.any_variant:
        if variant := await same_kernel.find_variant(connection, namespace, key, toolchain):
            return Explanation(digest=variant)
    else:
        _, results = await entries.find_results(connection, namespace.name, [digest])
        if results:
            return Explanation(digest)

    key = key or await misses.key_of(connection, namespace.name, digest)
    miss = miss_reasons.Miss(
        digest, key, used_default_version=versioned is not request.key, at=datetime.now(UTC)
    )
    (cause,) = await miss_reasons.find_causes(connection, namespace.name, [miss])
    if cause.key is None:
        return Explanation(digest, cause.reason, summaries.without_neighbours(cause.reason))

    key = replace(cause.key, version=None) if request.any_variant else cause.key
    same, nearby = await _find_related(connection, namespace, key, request.classic_hlo, device_names)
    if cause.reason == "invalidated" or not (same or nearby.neighbours):
        summary = summaries.without_neighbours(cause.reason)
    elif same:
        _, summary = same[0]
    else:
        summary = summaries.of_nearest(nearby, key)
    similar = [(neighbour.entry, summaries.of_neighbour(neighbour, key)) for neighbour in nearby.neighbours]
    return Explanation(
        digest=None if request.any_variant else digest,
        reason=cause.reason,
        summary=summary,
        neighbours=[*same, *similar],
        family=nearby.family,
    )


async def _find_related(
    connection: AsyncConnection,
    namespace: Namespace,
    key: Key,
    classic_hlo: str | None,
    device_names: Mapping[str, str],
) -> tuple[list[tuple[Entry, str]], Nearby]:
    """Find the entries for the same kernel and, if its HLO text is known, for similar kernels."""
    same = await same_kernel.on_other_devices_or_versions(connection, namespace, key, device_names)
    kind = registry.named(key.kind)
    text = key.hlo if kind.hlo_is_text else None
    if text is None and kind.in_xla_files:
        # The hlo is a hash, so its text must come from the request or from an earlier link.
        kernel_id = similarity.hash64(namespace.id, key.hlo)
        text = classic_hlo or (await similarity.classic_hlos(connection, [kernel_id])).get(kernel_id)
        if text and not same:
            same = await same_kernel.find_classic_entries(connection, namespace, key, text)
    if not text:
        return same, Nearby()
    target = (key.device, None if key.version is None else str(key.version))
    nearby = await neighbours.find(connection, namespace, key.kind, text, target, _MAX_NEIGHBOURS - len(same))
    return same, nearby
