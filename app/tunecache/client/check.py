"""Predicts which of a dump's lookups will hit, without counting as traffic."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from tunecache.client.connection import Connection
from tunecache.client.dumps import DumpedModule
from tunecache.client.explanations import explain
from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import XLA, Key
from tunecache.formats.xla_keys import Kernel
from tunecache.formats.xla_paths import DEVICE_FINGERPRINT


@dataclass(frozen=True, slots=True)
class Lookup:
    """XLA looks up the kernels of one module that share a fingerprint only once."""

    module: DumpedModule
    kernels: list[Kernel]
    key: Key | None  # None where it cannot be reproduced for certain.


@dataclass(frozen=True, slots=True)
class Prediction:
    lookup: Lookup
    status: Literal["hit", "miss", "uncertain"]
    digest: str | None = None
    reason: str | None = None
    summary: str | None = None


def predict(
    connection: Connection, modules: Sequence[DumpedModule], toolchain: str | None
) -> list[Prediction]:
    found = [lookup for module in modules for lookup in lookups(module)]
    classic_texts: dict[Key | str, str | None] = {
        lookup.key: lookup.kernels[0].hlo for lookup in found if lookup.key
    }
    results = [each for answer in explain(connection, classic_texts, toolchain) for each in answer["results"]]
    answers = dict(zip(classic_texts, results, strict=True))

    def prediction(lookup: Lookup) -> Prediction:
        if lookup.key is None:
            return Prediction(lookup, "uncertain", summary=lookup.kernels[0].uncertain)
        answer = answers[lookup.key]
        return Prediction(lookup, *map(answer.get, ("status", "digest", "reason", "summary")))

    return list(map(prediction, found))


def hit_rate(predictions: Sequence[Prediction]) -> float | None:
    """An uncertain lookup counts against it, so that a gate never passes on a guess."""
    return sum(each.status == "hit" for each in predictions) / len(predictions) if predictions else None


def lookups(module: DumpedModule) -> Iterator[Lookup]:
    if flag := module.flag_against_lookups:
        raise InvalidInputError(f"{module.path}: XLA skips lookups with {flag}. Dump without that flag.")
    groups: dict[str | int, list[Kernel]] = {}
    for position, kernel in enumerate(module.kernels):
        groups.setdefault(kernel.fingerprint or position, []).append(kernel)
    return (Lookup(module, kernels, _key(module, kernels[0])) for kernels in groups.values())


def _key(module: DumpedModule, kernel: Kernel) -> Key | None:
    if module.device is None:
        raise InvalidInputError(f"{module.path}: the dump names no device. Give one with --device.")
    if module.kind is None or (module.kind == XLA and module.version is None):
        raise InvalidInputError(
            f"{module.path}: the dump does not tell XLA's release. Give its key version with --version, "
            "as in 45 for JAX 0.10.2 or 60 for 0.12.1."
        )
    if module.kind != XLA:
        return kernel.fingerprint_key(module.device)
    if DEVICE_FINGERPRINT.fullmatch(module.device):
        raise InvalidInputError(f"{module.path}: classic keys need the device's name, not its fingerprint.")
    return kernel.classic_key(module.device, module.version)
