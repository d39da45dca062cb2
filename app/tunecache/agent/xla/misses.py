"""Names the kernels for which a frozen compile has failed. XLA itself reports only that one has missed."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tunecache.client.analysis.check import DumpLookup, lookups_of
from tunecache.client.analysis.dump_backends import backends_of
from tunecache.client.analysis.dumps import read_dump
from tunecache.client.mirror.feed import Entry
from tunecache.core.hlo_summary import summarize_hlo
from tunecache.core.keys import XLA, Key
from tunecache.core.limits import Limits
from tunecache.kinds.xla import fingerprint
from tunecache.kinds.xla.paths import CLASSIC_FILE, directory_path, fingerprint_path


class MissedKernel(NamedTuple):
    """A key that is not in XLA's directory. A fingerprint key has no version, since any might have hit."""

    key: Key
    name: str
    classic_hlo: str | None


def find(dump: Path, spec: str, given: Iterable[Entry]) -> list[MissedKernel]:
    """Compute the keys of a dumped module, and return those at whose path XLA was given no usable variant."""
    # A compile that fails leaves the GPU's spec out of its dump.
    spec_file = dump / "spec.pbtxt"
    spec_file.write_text(spec, encoding="utf-8")
    modules = read_dump(dump, device=str(spec_file), version=None).modules
    variants = defaultdict(list)
    for entry in given:
        variants[entry.path].append(entry)
    missed = []
    for module, backends in zip(modules, backends_of(modules, str(spec_file)), strict=True):
        for lookup in lookups_of(module, backends):
            if lookup.key and all(_is_refused(lookup, entry) for entry in variants[_path_of(lookup.key)]):
                kernel = lookup.kernels[0]
                summary = summarize_hlo(kernel.hlo or lookup.key.hlo)
                name = f"{summary} in {kernel.op_names[0]}" if kernel.op_names else summary
                missed.append(MissedKernel(lookup.key, name, None if lookup.key.kind == XLA else kernel.hlo))
    return missed


def _path_of(key: Key) -> str:
    return directory_path(key.digest, key) if key.kind == XLA else fingerprint_path(key)


def _is_refused(lookup: DumpLookup, entry: Entry) -> bool:
    if not lookup.backends or CLASSIC_FILE.fullmatch(entry.path):
        return False
    stored = fingerprint.read_entry(entry.body, Limits())
    version = fingerprint.codegen_version(fingerprint.key_of_entry(entry.body).version or "")
    return (
        lookup.backends.accepts(version, *fingerprint.winning_backend(stored.result.binary or b"")) is False
    )
