"""Facets index the jobs, so that a filter reads only those that could match. Their format is stored."""

from collections.abc import Iterable, Mapping

from tunecache.core import gpu_models
from tunecache.core.jobs import JobStatus
from tunecache.kinds.xla.module_keys import fingerprint_of_device
from tunecache.kinds.xla.paths import DEVICE_FINGERPRINT

ALL = "all"
UNFINISHED = "unfinished"
FAILED = "failed"

_MAX_DEVICE_WORDS = 32


def of_rank(labels: Mapping[str, str], device_names: Iterable[str]) -> set[str]:
    words, fingerprints = set(), set()
    for name in device_names:
        words |= gpu_models.words(gpu_models.short_name(name))
        fingerprints.update(_fingerprint_facets(name))
    return {ALL, *_label_facets(labels), *fingerprints, *_word_facets(words)}


def of_filter(labels: Mapping[str, str], device: str | None, status: JobStatus | None) -> list[str]:
    """Return the facets that a matching job must have. The one that is likely to be rarest comes first."""
    of_status = {"running": [UNFINISHED], "lost": [UNFINISHED], "failed": [FAILED]}.get(status or "", [])
    of_device = []
    if device is not None:
        of_device = _fingerprint_facets(device) or _word_facets(gpu_models.words(device)) or ["no device"]
    return [*of_status, *_label_facets(labels), *of_device] or [ALL]


def _label_facets(labels: Mapping[str, str]) -> list[str]:
    return [f"label {name}={value}" for name, value in labels.items()]


def _word_facets(words: set[str]) -> list[str]:
    return [f"device {word}" for word in sorted(words)[:_MAX_DEVICE_WORDS]]


def _fingerprint_facets(name: str) -> list[str]:
    device = name if DEVICE_FINGERPRINT.fullmatch(name) else gpu_models.xla_device(name)
    return [f"fingerprint {fingerprint_of_device(device)}"] if device else []
