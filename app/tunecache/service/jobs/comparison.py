"""Finds what differs between two jobs."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from tunecache.core import gpu_models
from tunecache.core.jobs import JobKernel
from tunecache.service.jobs.records import JobRecord


class SetupDifference(NamedTuple):
    """A part of the set-up, as it is in each job. A part that a job lacks is empty."""

    name: str
    first: str
    second: str


class KernelPair(NamedTuple):
    """One kernel, as each job had it."""

    first: JobKernel
    second: JobKernel


@dataclass(frozen=True, slots=True)
class Comparison:
    """How two jobs differ. Kernels are paired whatever their device and version."""

    setup: list[SetupDifference]
    different_configs: list[KernelPair]
    different_outcomes: list[KernelPair]  # One hit and one did not, and no config differs.
    only_in_first: list[JobKernel]
    only_in_second: list[JobKernel]
    same: int


def compare(first: JobRecord, second: JobRecord) -> Comparison:
    first_setup, second_setup = _setup(first), _setup(second)
    setup = [
        SetupDifference(name, first_setup.get(name, ""), second_setup.get(name, ""))
        for name in first_setup | second_setup
        if first_setup.get(name, "") != second_setup.get(name, "")
    ]
    pairs: list[KernelPair] = []
    left, right = first.kernels, second.kernels
    left, right = _pair(left, right, lambda kernel: kernel.digest, pairs)
    left, right = _pair(left, right, lambda kernel: kernel.kernel_id, pairs)
    different_configs, different_outcomes = [], []
    for one, other in pairs:
        if one.config and other.config and one.config != other.config:
            different_configs.append(KernelPair(one, other))
        elif one.outcome != other.outcome:
            different_outcomes.append(KernelPair(one, other))
    same = len(pairs) - len(different_configs) - len(different_outcomes)
    return Comparison(setup, different_configs, different_outcomes, left, right, same)


def _pair(
    left: list[JobKernel],
    right: list[JobKernel],
    identity: Callable[[JobKernel], str],
    pairs: list[KernelPair],
) -> tuple[list[JobKernel], list[JobKernel]]:
    """Add the kernels with equal identities to `pairs`, and return what is left of each side."""
    waiting = defaultdict[str, list[JobKernel]](list)
    for kernel in right:
        waiting[identity(kernel)].append(kernel)
    unpaired = []
    for kernel in left:
        if candidates := waiting[identity(kernel)]:
            pairs.append(KernelPair(kernel, candidates.pop()))
        else:
            unpaired.append(kernel)
    return unpaired, [kernel for candidates in waiting.values() for kernel in candidates]


def _setup(record: JobRecord) -> dict[str, str]:
    description = record.job.description
    versions = defaultdict[str, set[str]](set)
    for kernel in record.kernels:
        if kernel.version:
            versions[kernel.kind].add(kernel.version)
    return {
        "program": description["program"],
        "devices": _listed(map(gpu_models.short_name, description["devices"])),
        "toolchain": description["toolchain"] or "",
        "driver": description["driver"] or "",
        "options": _listed(description["options"]),
        **{f"{kind} version": _listed(values) for kind, values in sorted(versions.items())},
        **{f"label {name}": value for name, value in sorted(description["labels"].items())},
    }


def _listed(values: Iterable[str]) -> str:
    return "; ".join(sorted(values))
