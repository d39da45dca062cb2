"""Predicts which of a dump's lookups will hit, without counting as traffic.

The prediction is for a cache directory that `run` or `pull DIR` has filled. A lookup is uncertain if a pulled
file would give a different outcome.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tunecache.client.analysis.dump_backends import backends_of
from tunecache.client.analysis.dumps import DumpedModule
from tunecache.client.analysis.explanations import explain_keys
from tunecache.client.api import ApiClient
from tunecache.client.entries import result_of
from tunecache.client.schemas import EntryOut, FamilyOut, NeighbourOut
from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import XLA, Key, parse_version
from tunecache.core.limits import ALREADY_CHECKED
from tunecache.kinds import registry
from tunecache.kinds.xla import fingerprint
from tunecache.kinds.xla.backends import Backends
from tunecache.kinds.xla.module_keys import Kernel
from tunecache.kinds.xla.paths import DEVICE_FINGERPRINT

EXPLAINED_FIELDS = ("digest", "status", "reason", "summary", "neighbours", "family")

_DIGESTS_PER_REQUEST = 50  # They go in a URL, and proxies limit its length.


@dataclass(frozen=True, slots=True)
class DumpLookup:
    """One lookup that XLA makes. The kernels of a module that share a fingerprint share a lookup."""

    module: DumpedModule
    kernels: list[Kernel]
    key: Key | None  # This is None if the key cannot be reproduced for certain.
    backends: Backends | None  # This is None if the backends' versions are not known.

    @property
    def own_variant(self) -> Key | None:
        """The fingerprint key under which this job would store its own result."""
        if (
            self.key
            and _has_variants(self.key)
            and self.backends
            and (version := self.backends.codegen_version)
        ):
            return replace(self.key, version=parse_version(version))
        return None


@dataclass(frozen=True, slots=True)
class Prediction:
    """The predicted outcome of a lookup. It has the fields of the server's `Explanation`."""

    lookup: DumpLookup
    status: Literal["hit", "miss", "uncertain"]
    digest: str | None = None
    reason: str | None = None
    summary: str | None = None
    neighbours: Sequence[NeighbourOut] = ()
    family: FamilyOut | None = None
    digest_only: bool = False  # This is true if the entry that hits is known by digest alone.


def predict(
    api: ApiClient, modules: Sequence[DumpedModule], toolchain: str | None, *, device: str | None
) -> list[Prediction]:
    """Predict each lookup of `modules`. `device` is the option that they were read with."""
    lookups = [
        lookup
        for module, backends in zip(modules, backends_of(modules, device), strict=True)
        for lookup in lookups_of(module, backends)
    ]
    texts = {lookup.key: lookup.kernels[0].hlo for lookup in lookups if lookup.key}
    explanations = explain_keys(api, texts, None)
    # A directory holds the newest variant that has the toolchain's tag, or else the newest of all.
    variants = {key: None for key in texts if _has_variants(key) and explanations[key]["status"] == "hit"}
    with_tag = explain_keys(api, variants, toolchain) if toolchain else {}
    tagged = {key: explanation for key, explanation in with_tag.items() if explanation["status"] == "hit"}
    explanations |= tagged
    hits = [explanation for explanation in explanations.values() if explanation["status"] == "hit"]
    stored = _fetch_entries(api, [hit["digest"] for hit in hits if hit["digest"]])

    def first_prediction(lookup: DumpLookup) -> Prediction:
        if lookup.key is None:
            return Prediction(lookup, "uncertain", summary=lookup.kernels[0].uncertain)
        explanation = explanations[lookup.key]
        if explanation["status"] == "miss":
            return Prediction(lookup, **explanation)
        if explanation["digest"] not in stored:
            return Prediction(lookup, "miss", reason="invalidated")
        return _predict_from_entry(lookup, stored[explanation["digest"]], is_tagged=lookup.key in tagged)

    return _with_other_variants(api, [first_prediction(lookup) for lookup in lookups])


def hit_rate(predictions: Sequence[Prediction]) -> float | None:
    """Return the share of hits. An uncertain lookup is not a hit, so that a check never passes on a guess."""
    if not predictions:
        return None
    return sum(prediction.status == "hit" for prediction in predictions) / len(predictions)


def _has_variants(key: Key) -> bool:
    return registry.named(key.kind).has_variants


def _predict_from_entry(lookup: DumpLookup, entry: EntryOut, *, is_tagged: bool) -> Prediction:
    """Decide whether XLA uses the entry that a directory holds for this lookup."""
    digest = entry["digest"]
    kind = registry.named(entry["kind"])
    result = kind.read_result(result_of(entry) or "", ALREADY_CHECKED)
    if result.binary is None or (result.text is None and entry["kind"] == XLA):
        encoding = "text" if result.binary is None else "binary"
        summary = f"its result has unknown fields, so it reaches XLA only in {encoding} files"
        return Prediction(lookup, "uncertain", digest, summary=summary)
    if not kind.has_variants:
        return Prediction(lookup, "hit", digest, digest_only=entry["hlo"] is None)
    backend, backend_version = fingerprint.winning_backend(result.binary)
    backends = lookup.backends
    accepted = None
    if backends:
        accepted = backends.accepts(
            fingerprint.codegen_version(entry["version"] or ""), backend, backend_version
        )
        if accepted is False:
            summary = f"stored by another toolchain: {backends.difference(backend, backend_version)}"
            return Prediction(lookup, "miss", reason="other_toolchain", summary=summary)
    # By tagging the entry, the user has stated that this job's toolchain can use it.
    if accepted or is_tagged:
        return Prediction(lookup, "hit", digest)
    summary = f"stored, but this job's {backend} version is not known: pass the job's --toolchain"
    return Prediction(lookup, "uncertain", digest, summary=summary)


def _with_other_variants(api: ApiClient, predictions: Sequence[Prediction]) -> list[Prediction]:
    """Explain each fingerprint miss again, now with the job's own codegen_version.

    This finds a usable variant that a directory leaves out. It also keeps the server from advising a size
    that only another toolchain has stored.
    """
    keys_to_recheck = {
        position: key
        for position, prediction in enumerate(predictions)
        if prediction.status == "miss"
        and (prediction.neighbours or prediction.reason == "other_toolchain")
        and (key := prediction.lookup.own_variant)
    }
    texts = {key: predictions[position].lookup.kernels[0].hlo for position, key in keys_to_recheck.items()}
    explanations = explain_keys(api, texts, None)
    updated = list(predictions)
    for position, key in keys_to_recheck.items():
        first, explanation = predictions[position], explanations[key]
        if explanation["status"] == "hit" or any(
            _is_usable(first.lookup, key, neighbour) for neighbour in explanation["neighbours"]
        ):
            summary = "a usable entry is stored, but a directory does not get it: pass the job's --toolchain"
            updated[position] = Prediction(first.lookup, "uncertain", summary=summary)
        elif first.neighbours:
            updated[position] = replace(Prediction(first.lookup, **explanation), digest=None)
        else:
            updated[position] = replace(
                first, neighbours=explanation["neighbours"], family=explanation["family"]
            )
    return updated


def _is_usable(lookup: DumpLookup, key: Key, neighbour: NeighbourOut) -> bool:
    """Return whether a neighbour is another variant of `key` that XLA would accept from a file."""
    if lookup.backends is None or (neighbour["device"], neighbour["hlo"]) != (key.device, key.hlo):
        return False
    binary = fingerprint.read_result(result_of(neighbour["untested"]) or "", ALREADY_CHECKED).binary
    codegen_version = fingerprint.codegen_version(neighbour["version"])
    return bool(binary and lookup.backends.accepts(codegen_version, *fingerprint.winning_backend(binary)))


def _fetch_entries(api: ApiClient, digests: Sequence[str]) -> dict[str, EntryOut]:
    """Return entries by digest. A listing, unlike a lookup, gives their keys and is not counted."""
    entries: dict[str, EntryOut] = {}
    for start in range(0, len(digests), _DIGESTS_PER_REQUEST):
        query = {"digest": digests[start : start + _DIGESTS_PER_REQUEST], "limit": _DIGESTS_PER_REQUEST}
        entries |= {entry["digest"]: entry for entry in api.list_entries(query, slow=False)["entries"]}
    return entries


def lookups_of(module: DumpedModule, backends: Backends | None) -> Iterator[DumpLookup]:
    if flag := module.flag_disabling_lookups:
        raise InvalidInputError(f"{module.path}: XLA skips lookups with {flag}. Dump without that flag.")
    groups: dict[str | int, list[Kernel]] = {}
    for position, kernel in enumerate(module.kernels):
        groups.setdefault(kernel.fingerprint or position, []).append(kernel)
    return (DumpLookup(module, kernels, _key(module, kernels[0]), backends) for kernels in groups.values())


def _key(module: DumpedModule, kernel: Kernel) -> Key | None:
    if module.device is None:
        raise InvalidInputError(f"{module.path}: the dump names no device. Give one with --device.")
    if module.kind is None or (module.kind == XLA and module.version is None):
        raise InvalidInputError(
            f"{module.path}: the dump does not identify XLA's release. Give its key version with --version, "
            "as in 45 for JAX 0.10.2 or 66 for 0.12.2."
        )
    if module.kind != XLA:
        return kernel.fingerprint_key(module.device)
    if DEVICE_FINGERPRINT.fullmatch(module.device):
        raise InvalidInputError(f"{module.path}: classic keys need the device's name, not its fingerprint.")
    return kernel.classic_key(module.device, module.version)
