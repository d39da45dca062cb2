"""Works out which tuning results are built into a GPU executable, and whether they still hold."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tunecache.agent.xla.workspace import has_same_config, result_of
from tunecache.client.analysis.dumps import read_text
from tunecache.client.mirror.feed import Entry
from tunecache.core.entries import Submission
from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import XLA, Key, digest_of
from tunecache.core.limits import Limits
from tunecache.formats import jsonl
from tunecache.hlo.parser import parse_modules
from tunecache.kinds.xla import module_keys, releases, tunables

Fields = dict[str, Any]


def to_fields(choices: Iterable[Submission], given: Mapping[str, Entry]) -> list[Fields]:
    """Encode choices for the plugin. A result that XLA was given keeps the form that the server has."""
    encoded = []
    for choice in choices:
        stored = result_of(given.get(digest_of(choice.key)))
        if stored and has_same_config(stored, choice):
            choice = replace(choice, result=stored.result)
        encoded.append(jsonl.entry_fields(choice.key, choice.result.value))
    return encoded


def from_fields(choices: Iterable[Fields]) -> list[Submission]:
    return [jsonl.to_submission(fields, Limits(max_item_bytes=sys.maxsize)) for fields in choices]


def in_module(module_dump: Path, used: Sequence[Submission], version: int) -> list[Submission] | None:
    """Return those of a process's results that belong to one module, or None unless that is certain.

    XLA's dump has all that the process has used. A kernel that XLA must have looked up, but whose key is not
    there, shows that the keys computed here are not XLA's.
    """
    by_hlo = {result.key.hlo: result for result in used if isinstance(result.key, Key)}
    is_classic = any(result.kind == XLA for result in used)
    files = next(filter(None, (list(module_dump.glob(f"*{end}")) for end in releases.AUTOTUNER_STAGES)), [])
    if not files or len(by_hlo) < len(used):
        return None
    found = {}
    with suppress(InvalidInputError):
        flags = releases.read_flags("\n".join(map(read_text, module_dump.glob("*.config.pbtxt"))))
        for module in (module for file in files for module in parse_modules(read_text(file), Limits())):
            for instruction in tunables.kernels(module):
                kernel = module_keys.kernel_of(instruction, Limits(), version)
                hlo = kernel.hlo if is_classic else kernel.fingerprint
                if hlo in by_hlo:
                    found[hlo] = by_hlo[hlo]
                elif tunables.is_tunable(instruction, flags, version):
                    return None
        return list(found.values())
    return None


def compare(choices: Iterable[Submission], entries: Mapping[str, Entry]) -> tuple[bool, bool]:
    """Return whether an entry differs from its choice, and whether a choice has no entry."""
    pairs = [(result_of(entries.get(digest_of(choice.key))), choice) for choice in choices]
    differs = any(stored and not has_same_config(stored, choice) for stored, choice in pairs)
    return differs, any(stored is None for stored, _ in pairs)
