"""A rank's kernels as they are reported, and as they are packed for storage in a bounded size."""

import json
import zlib
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from tunecache.core.jobs import MAX_HIT_KERNELS, MAX_MISSED_KERNELS, JobKernel
from tunecache.core.keys import Key, parse_version
from tunecache.core.limits import MIB
from tunecache.service.statistics.miss_reasons import Miss, MissCause

_MAX_BYTES = 2 * MIB  # This applies before compression, and so also bounds the memory for reading a record.
_MAX_HLO_TOTAL_BYTES = MIB // 2


class ReportedKernel(NamedTuple):
    """A kernel of a report, with the circumstances of its lookup."""

    kernel: JobKernel
    at: datetime
    in_outage: bool
    cause: MissCause | None = None  # The server finds this for a miss, unless that was in an outage.

    @property
    def miss(self) -> Miss:
        kernel = self.kernel
        return Miss(
            kernel.digest,
            key_of(kernel),
            used_default_version=kernel.device is not None and kernel.version is None,
            at=self.at,
            tuning_seconds=kernel.tuning_seconds,
        )


def key_of(kernel: JobKernel) -> Key | None:
    if not (kernel.device and kernel.hlo):
        return None
    return Key(kernel.device, kernel.hlo, kernel.version and parse_version(kernel.version), kernel.kind)


def unpack(packed: bytes | None) -> list[JobKernel]:
    if not packed:
        return []
    return [JobKernel(*fields[: len(JobKernel._fields)]) for fields in json.loads(zlib.decompress(packed))]


def merge(packed: bytes | None, reported: Iterable[JobKernel]) -> bytes:
    """Add kernels to a record. One that is reported again keeps the reason that the statistics have."""
    by_digest = {kernel.digest: kernel for kernel in unpack(packed)}
    for kernel in reported:
        earlier = by_digest.get(kernel.digest)
        if earlier and earlier.reason and kernel.outcome != "hit":
            kernel = kernel._replace(reason=earlier.reason, nearest=earlier.nearest)
        by_digest[kernel.digest] = kernel
    missed = [kernel for kernel in by_digest.values() if kernel.outcome != "hit"][:MAX_MISSED_KERNELS]
    hits = [kernel for kernel in by_digest.values() if kernel.outcome == "hit"][:MAX_HIT_KERNELS]
    return zlib.compress(f"[{','.join(_rows_that_fit([*missed, *hits]))}]".encode())


def _rows_that_fit(kernels: Iterable[JobKernel]) -> Iterator[str]:
    size = hlo_size = 0
    for kernel in kernels:
        hlo_size += len(json.dumps([kernel.hlo, kernel.classic_hlo]))
        row = json.dumps(
            kernel if hlo_size <= _MAX_HLO_TOTAL_BYTES else kernel._replace(hlo=None, classic_hlo=None)
        )
        size += len(row)
        if size > _MAX_BYTES:
            return
        yield row
