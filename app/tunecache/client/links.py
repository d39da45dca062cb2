"""Links a dump's op_names and origins to the entries of its kernels."""

import json
from collections.abc import Iterator, Sequence

from tunecache.client.connection import Connection
from tunecache.client.dumps import DumpedModule
from tunecache.core.names import MAX_LINK_BYTES
from tunecache.formats.xla_keys import Kernel

_KERNELS_AT_ONCE = 100


def link(connection: Connection, modules: Sequence[DumpedModule], model: str | None) -> dict[str, int]:
    """How many `links` were made, for how many `kernels`, and how many kernels have an `uncertain` key."""
    counts = {"links": 0, "kernels": 0, "uncertain": 0}
    for module in modules:
        named = [each for each in module.kernels if each.hlo and (each.op_names or each.origins)]
        counts["kernels"] += len(named)
        counts["uncertain"] += sum(each.hlo is None for each in module.kernels)
        for batch in _batches(named, connection.limits().max_keys):
            body = json.dumps({"model": model or module.name, "kernels": list(map(_fields, batch))}).encode()
            counts["links"] += connection.call("POST", "links", body=body, slow=True)["links"]
    return counts


def _batches(kernels: Sequence[Kernel], max_links: int) -> Iterator[list[Kernel]]:
    """The server counts each name, not each kernel, against its limit of keys in a call."""
    batch: list[Kernel] = []
    links = 0
    for kernel in kernels:
        own = len(kernel.op_names) + sum(len(origin.arrays()) for origin in kernel.origins)
        if batch and (len(batch) == _KERNELS_AT_ONCE or links + own > max_links):
            yield batch
            batch, links = [], 0
        batch.append(kernel)
        links += own
    if batch:
        yield batch


def _fields(kernel: Kernel) -> dict[str, object]:
    return {
        "hlo": kernel.hlo,
        "fingerprint": kernel.fingerprint,
        # The start of a long name is its layer, which is what people search for.
        "op_names": [name.encode()[:MAX_LINK_BYTES].decode(errors="ignore") for name in kernel.op_names],
        "origins": [origin.text for origin in kernel.origins],
    }
