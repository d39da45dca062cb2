"""Links a dump's kernels to their model, and to their op_names and value origins."""

from collections.abc import Iterator, Sequence
from typing import Any

from tunecache.client import batches
from tunecache.client.analysis.dumps import DumpedModule
from tunecache.client.analysis.explanations import fits_in_request
from tunecache.client.api import ApiClient
from tunecache.core.keys import XLA
from tunecache.core.validation import MAX_LINK_BYTES, MAX_NOTE_BYTES, shortened
from tunecache.hlo.origins import Origin
from tunecache.kinds.xla.module_keys import Kernel
from tunecache.kinds.xla.tunables import NO_OP_NAME

_KERNELS_PER_REQUEST = 100
# A kernel's names are split over records, so that one record always fits in a request.
_NAMES_PER_RECORD = 100

Name = tuple[str, str]  # The request's field, which is "op_names" or "origins", and the name itself.


def link(api: ApiClient, modules: Sequence[DumpedModule], model: str | None) -> dict[str, int]:
    """Store the links, and return the number of `kernels`, of names (`links`) and of `uncertain` kernels.

    The entries of an uncertain kernel cannot be found, so they are not linked to the model.
    """
    counts = {"links": 0, "kernels": 0, "uncertain": 0}
    names_per_record = min(_NAMES_PER_RECORD, api.limits().max_keys)
    for module in modules:
        records: list[bytes] = []
        for kernel in module.kernels:
            identities = _identities(api, module, kernel)
            names = _names(kernel)
            if not identities or (module.kind != XLA and kernel.uncertain):
                counts["uncertain"] += 1
            else:
                counts["kernels"] += 1
                counts["links"] += len(names)
            # A kernel belongs to its model through its names, so one that the dump gives none gets a default.
            if not names or (module.has_created_origins and not kernel.op_names):
                names.append(("op_names", NO_OP_NAME))
            for identity in identities:
                records += map(batches.encode, _records(identity, names, names_per_record))
        fields = {"model": model or shortened(module.name, MAX_NOTE_BYTES)}
        if records:
            list(batches.send_all(api, fields, "kernels", records, _KERNELS_PER_REQUEST, api.add_links))
    return counts


def _identities(api: ApiClient, module: DumpedModule, kernel: Kernel) -> list[dict[str, str | None]]:
    """Return each way in which the server can recognize the kernel's entries."""
    identities: list[dict[str, str | None]] = []
    if kernel.hlo and fits_in_request(api, kernel.hlo):
        identities.append({"hlo": kernel.hlo, "fingerprint": kernel.fingerprint})
    elif kernel.fingerprint and module.kind != XLA:
        identities.append({"hlo": kernel.fingerprint})
    # An entry that was pushed from a classic directory has a digest, but no text to match.
    is_classic = module.kind == XLA and module.version is not None
    if is_classic and module.device and (key := kernel.classic_key(module.device, module.version)):
        identities.append({"hlo": key.digest})
    return identities


def _names(kernel: Kernel) -> list[Name]:
    # The start of a long op_name is its layer, which is what people search for.
    names = [("op_names", shortened(name, MAX_LINK_BYTES)) for name in kernel.op_names]
    origins = (Origin(array).text for origin in kernel.origins for array in origin.arrays())
    # Only a whole origin can be searched for, so one that is too long is of no use.
    names += [("origins", origin) for origin in origins if len(origin.encode()) <= MAX_LINK_BYTES]
    return list(dict.fromkeys(names))


def _records(
    identity: dict[str, str | None], names: Sequence[Name], names_per_record: int
) -> Iterator[dict[str, Any]]:
    for start in range(0, len(names), names_per_record):
        record: dict[str, Any] = {**identity, "op_names": [], "origins": []}
        for field, name in names[start : start + names_per_record]:
            record[field].append(name)
        yield record
