"""Computes the keys that XLA would look up for a module, without running XLA."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tunecache.core.errors import InvalidInputError
from tunecache.core.keys import XLA_FINGERPRINT, Key
from tunecache.core.limits import Limits
from tunecache.hlo.errors import UncertainTextError
from tunecache.hlo.model import Instruction, Module
from tunecache.hlo.origins import Origin, written_origins
from tunecache.hlo.printer.canonical import classic_text, fingerprint_text
from tunecache.hlo.printer.comparisons import Dialect
from tunecache.hlo.scanner import STRING
from tunecache.hlo.strings import unquote
from tunecache.kinds.xla import classic, farmhash, releases, tunables
from tunecache.kinds.xla.paths import DEVICE_FINGERPRINT

_METADATA_FIELD = re.compile(rf"\b(\w++)=\s*+({STRING})")


@dataclass(frozen=True, slots=True)
class Kernel:
    """A fusion or custom call, with the keys by which XLA looks it up."""

    name: str
    category: str
    op_names: tuple[str, ...]  # The instruction's own comes first, followed by those inside it.
    origins: tuple[Origin, ...]
    hlo: str | None  # This is the text of the classic key.
    fingerprint: str | None
    uncertain: str | None  # This says why `hlo` or `fingerprint` is None.

    def classic_key(self, device: str, version: int | None) -> Key | None:
        """Return the classic key, or None if its text is uncertain or `device` is only a fingerprint."""
        if self.hlo is None or DEVICE_FINGERPRINT.fullmatch(device):
            return None
        return Key(device, self.hlo, version)

    def fingerprint_key(self, device: str) -> Key | None:
        """Return the fingerprint key.

        It has no version, because a module does not state its codegen_version.
        """
        if self.fingerprint is None:
            return None
        return Key(fingerprint_of_device(device), self.fingerprint, None, XLA_FINGERPRINT)


def tunable_kernels(
    module: Module,
    limits: Limits,
    version: int | None = None,
    *,
    flags: releases.Flags | None = None,
    created_origins: Mapping[Instruction, Origin] | None = None,
) -> list[Kernel]:
    """Compute the keys of every instruction in `module` that XLA would look up."""
    return [
        kernel_of(instruction, limits, version, created_origins=created_origins)
        for instruction in tunables.kernels(module)
        if tunables.is_tunable(instruction, flags or {}, version)
    ]


def kernel_of(
    instruction: Instruction,
    limits: Limits,
    version: int | None = None,
    *,
    created_origins: Mapping[Instruction, Origin] | None = None,
) -> Kernel:
    """Compute the keys of one instruction.

    `created_origins` are reported in place of the origins in the text. They never change a key.
    """
    dialect = dialect_of(version)
    hlo = fingerprint = uncertain = None
    try:
        # The fingerprint's text contains the classic text, so it is uncertain whenever that one is.
        hlo = classic_text(instruction, limits, dialect)
        text = fingerprint_text(instruction, limits, dialect)
        fingerprint = f"{farmhash.fingerprint128(text.encode()):032x}"
    except UncertainTextError as error:
        uncertain = str(error)
    members = list(_with_fused(instruction))
    origins: list[Origin] = []
    if created_origins:
        origins = [created_origins[member] for member in members if member in created_origins]
    else:
        with suppress(InvalidInputError):  # `uncertain` already reports an origin that cannot be read.
            origins = list(written_origins(members, limits).values())
    return Kernel(
        name=instruction.name,
        category=tunables.category(instruction),
        op_names=tuple(dict.fromkeys(filter(None, map(_op_name, members)))),
        origins=tuple(dict.fromkeys(origins)),
        hlo=hlo,
        fingerprint=fingerprint,
        uncertain=uncertain,
    )


def dialect_of(version: int | None) -> Dialect:
    """Tell the HLO printer how the release with this key version prints."""
    last_with_type = releases.LAST_VERSION_WITH_TYPE
    first_with_order = releases.FIRST_VERSION_WITH_ORDER
    return Dialect(
        prints_type=version is not None and version <= last_with_type,
        prints_order=version is not None and version >= first_with_order,
        known_versions=f"up to {last_with_type} or from {first_with_order}",
    )


def kernel_of_key(hlo: str) -> Kernel:
    """Make a kernel from the text of a classic key, when nothing else is known about the instruction."""
    reason = "a fingerprint needs the module, since a classic key leaves parts of it out."
    return Kernel(
        name="key", category="classic", op_names=(), origins=(), hlo=hlo, fingerprint=None, uncertain=reason
    )


def fingerprint_of_device(device: str) -> str:
    """Return the fingerprint of a device string. A fingerprint is returned unchanged."""
    return device if DEVICE_FINGERPRINT.fullmatch(device) else classic.device_fingerprint(device)


def kernel_fields(kernel: Kernel, device: str | None, version: int | None) -> dict[str, Any]:
    """Return a kernel's JSON fields.

    The digest is that of the classic key, so it needs a device and a version.
    """
    key = kernel.classic_key(device, version) if device and version else None
    return {
        "name": kernel.name,
        "category": kernel.category,
        "op_names": list(kernel.op_names),
        "origins": [origin.text for origin in kernel.origins],
        "hlo": kernel.hlo,
        "digest": key.digest if key else None,
        "fingerprint": kernel.fingerprint,
        "uncertain": kernel.uncertain,
    }


def _with_fused(instruction: Instruction) -> Iterator[Instruction]:
    """Yield the instruction, and then every instruction inside it."""
    pending = [instruction]
    seen = set()
    for member in pending:
        yield member
        if (body := member.callee()) and body not in seen:
            seen.add(body)
            pending += body.instructions


def _op_name(instruction: Instruction) -> str:
    fields = dict(_METADATA_FIELD.findall(instruction.attributes.get("metadata", "")))
    return unquote(fields.get("op_name", '""'))
