"""Names the kernels for which a frozen compile has failed. XLA itself reports only that one has missed."""

from pathlib import Path
from typing import NamedTuple

from tunecache.client.analysis.check import DumpLookup, lookups_of
from tunecache.client.analysis.dump_backends import backends_of
from tunecache.client.analysis.dumps import read_dump
from tunecache.core.entries import Submission
from tunecache.core.hlo_summary import summarize_hlo
from tunecache.core.keys import XLA, Key
from tunecache.core.limits import Limits
from tunecache.formats import xla_reader
from tunecache.kinds.xla import fingerprint
from tunecache.kinds.xla.paths import directory_path, fingerprint_path


class MissedKernel(NamedTuple):
    """A key that is not in XLA's directory. A fingerprint key has no version, since any might have hit."""

    key: Key
    name: str
    classic_hlo: str | None


def find(dump: Path, spec: str, directory: Path) -> list[MissedKernel]:
    """Compute the keys of a dumped module, and return those for which `directory` has no usable file."""
    # A compile that fails leaves the GPU's spec out of its dump.
    spec_file = dump / "spec.pbtxt"
    spec_file.write_text(spec, encoding="utf-8")
    modules = read_dump(dump, device=str(spec_file), version=None).modules
    missed = []
    for module, backends in zip(modules, backends_of(modules, str(spec_file)), strict=True):
        for lookup in lookups_of(module, backends):
            if lookup.key and _is_missing(lookup, lookup.key, directory):
                kernel = lookup.kernels[0]
                summary = summarize_hlo(kernel.hlo or lookup.key.hlo)
                name = f"{summary} in {kernel.op_names[0]}" if kernel.op_names else summary
                missed.append(MissedKernel(lookup.key, name, None if lookup.key.kind == XLA else kernel.hlo))
    return missed


def _is_missing(lookup: DumpLookup, key: Key, directory: Path) -> bool:
    if key.kind == XLA:
        return not (directory / directory_path(key.digest, key)).exists()
    path = directory / fingerprint_path(key)
    if not path.exists():
        return True
    for stored in xla_reader.read(path.read_bytes(), str(path), Limits()):
        if lookup.backends and isinstance(stored, Submission) and isinstance(stored.key, Key):
            version = fingerprint.codegen_version(stored.key.version or "")
            backend = fingerprint.winning_backend(stored.result.binary or b"")
            return lookup.backends.accepts(version, *backend) is False
    return False
