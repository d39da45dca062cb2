"""Describes what machine code that was built on this machine needs from the machine that loads it."""

import os
import platform
import re
import sys
import sysconfig
from functools import cache

from ..protocol import cpu_info
from .connection import PluginError

# These flags follow the kernel, the microcode and the hypervisor. No compiler emits code for them.
_NOT_INSTRUCTIONS = re.compile(
    r"(amd_)?(ibrs|ibpb|stibp|ssbd).*|virt_ssbd|md_clear|flush_l1d|pti|arch_.*|hypervisor|.*_tsc.*|tsc_.*"
    r"|hwp.*|cqm.*|ept.*|vmx|svm.*|ht|x2apic|xtopology|cpuid_fault|aperfmperf|evtstrm|ssbs"
)


@cache
def describe() -> dict[str, str]:
    """Return the parts that every artifact's key has. None of them names a user, a host or a path."""
    if not (processors := cpu_info.processors()):
        raise PluginError("compiled code is shared only on Linux.")
    flags = (processors[-1].get("flags") or processors[-1].get("Features") or "").split()
    return {
        "machine": platform.machine(),
        "instructions": " ".join(sorted(flag for flag in flags if not _NOT_INSTRUCTIONS.fullmatch(flag))),
        "libc": os.confstr("CS_GNU_LIBC_VERSION") or "",
        "python": f"{sysconfig.get_config_var('SOABI')} {sys.version_info.releaselevel}",
    }
