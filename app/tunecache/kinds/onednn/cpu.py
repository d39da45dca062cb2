"""Detects this machine's CPU and thread count as oneDNN sees them, without loading oneDNN."""

import ctypes
import os
import re
from collections.abc import Set
from pathlib import Path

from tunecache.core.errors import InvalidInputError
from tunecache.plugins.protocol import cpu_info

_SVE_BYTES = Path("/proc/sys/abi/sve_default_vector_length")

# These are the CPU flags that each x86 ISA needs, from the oldest ISA to the newest. A ceiling is a value of
# ONEDNN_MAX_CPU_ISA, and allows only the flags of the ISA that it names.
_SSE41 = frozenset({"sse4_1"})
_AVX2 = _SSE41 | {"avx", "avx2"}
_VNNI_2 = frozenset({"avx_vnni", "avx_vnni_int8", "avx_ne_convert"})
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512vl", "avx512dq"}
_BF16 = _AVX512 | {"avx512_vnni", "avx512_bf16"}
_FP16 = _BF16 | {"avx_vnni", "avx512_fp16"}
_AMX = _FP16 | {"amx_tile", "amx_int8", "amx_bf16"}
_AVX10_2 = _FP16 | _VNNI_2 | {"avx10", "apx_f", "movrs"}
ISAS: dict[str, Set[str]] = {
    "none": frozenset(),
    "sse41": _SSE41,
    "avx": _SSE41 | {"avx"},
    "avx2": _AVX2,
    "avx2_vnni": _AVX2 | {"avx_vnni"},
    "avx2_vnni_2": _AVX2 | _VNNI_2,
    "avx512_core": _AVX512,
    "avx512_core_vnni": _AVX512 | {"avx512_vnni"},
    "avx512_core_bf16": _BF16,
    "avx512_core_fp16": _FP16,
    "avx512_core_amx": _AMX,
    "avx512_core_amx_fp16": _AMX | {"amx_fp16"},
    "avx10_2": _AVX10_2,
    "avx10_2_amx_2": _AVX10_2 | _AMX | {"amx_fp16"},
}
_ALIASES = {
    "avx10_1_512": "avx512_core_fp16",
    "avx10_1_512_amx": "avx512_core_amx",
    "avx10_1_512_amx_fp16": "avx512_core_amx_fp16",
    "avx10_2_512": "avx10_2",
    "avx10_2_512_amx_2": "avx10_2_amx_2",
}
CEILINGS = {name: ISAS[_ALIASES.get(name, name)] for name in (*ISAS, *_ALIASES) if name != "none"}

# Linux leaves these out of /proc/cpuinfo. Each is a register and a bit of CPUID's leaf 7, subleaf 1.
_EAX, _EDX = 0, 3
_UNLISTED = {
    "amx_fp16": (_EAX, 21),
    "movrs": (_EAX, 31),
    "avx_vnni_int8": (_EDX, 4),
    "avx_ne_convert": (_EDX, 5),
    "avx10": (_EDX, 19),
    "apx_f": (_EDX, 21),
}
_GLIBC_LEAF_7_1 = 6

_COUNT = r"\s*\+?0*([1-9][0-9]{0,8})\s*"
_BINDINGS = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


def device() -> str:
    """Return the CPU's model and the ISA that oneDNN would use on it."""
    cores = cpu_info.processors()
    ceiling = _setting("MAX_CPU_ISA")
    if ceiling in ("all", "default"):
        ceiling = ""
    if cores and all({"model name", "cpu family", "model", "flags"} <= core.keys() for core in cores):
        models = {
            f"{core['model name']} (family {core['cpu family']} model {core['model']})" for core in cores
        }
        isa = _x86_isa(_common(cores, "flags"), ceiling)
    elif cores and all({"CPU implementer", "CPU part", "Features"} <= core.keys() for core in cores):
        models = {
            f"AArch64 (implementer {core['CPU implementer']} part {core['CPU part']})" for core in cores
        }
        # Releases differ in which ceilings they respect on AArch64.
        isa = _with_ceiling(_aarch64_isa(_common(cores, "Features")), ceiling)
    else:
        raise InvalidInputError(
            "the CPU is detected only on Linux, on x86-64 and AArch64. "
            "Give its model and ISA with --device, or device= in Python."
        )
    return f"{' + '.join(sorted(models))}, ISA: {isa}"


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def openmp_threads() -> int:
    """Return the number of threads that OpenMP would use.

    OpenMP ignores a malformed value. In a list of counts, the first is for the outermost level.
    """
    given = re.fullmatch(rf"{_COUNT}(?:,{_COUNT})*", os.environ.get("OMP_NUM_THREADS", ""))
    bindings = [
        name
        for name in _BINDINGS
        if os.environ.get(name, "").lower() not in ("", "false", "none", "disabled")
    ]
    if bindings and not given:
        # Once OpenMP has bound the calling thread, that thread's affinity is no longer that of the process.
        raise InvalidInputError(
            f"with {bindings[0]} set, the thread count cannot be detected. "
            "Set OMP_NUM_THREADS, or give --threads, or threads= in Python."
        )
    threads = int(given[1]) if given else usable_cores()
    limit = re.fullmatch(_COUNT, os.environ.get("OMP_THREAD_LIMIT", ""))
    return min(threads, int(limit[1])) if limit else threads


def _x86_isa(listed: set[str], ceiling: str) -> str:
    unlisted = _unlisted_flags()
    flags = listed | (unlisted or set())
    allowed = flags & CEILINGS.get(ceiling, flags)
    isa = next(name for name in reversed(ISAS) if ISAS[name] <= allowed)
    if _setting("CPU_ISA_HINTS") == "prefer_ymm":
        isa += " prefer_ymm"
    return isa if ceiling in CEILINGS and unlisted is not None else _with_ceiling(isa, ceiling)


def _aarch64_isa(features: set[str]) -> str:
    return f"sve_{8 * int(_SVE_BYTES.read_text())}" if "sve" in features else "asimd"


def _with_ceiling(isa: str, ceiling: str) -> str:
    """Append the maximum ISA as it was set, for cases where its effect is not certain."""
    return f"{isa}, Max ISA: {ceiling}" if ceiling else isa


def _unlisted_flags() -> set[str] | None:
    """Ask glibc for the CPU flags that /proc/cpuinfo omits. Return None without glibc 2.33 or later."""
    if (leaf := getattr(ctypes.CDLL(None), "__x86_get_cpuid_feature_leaf", None)) is None:
        return None
    leaf.restype = ctypes.POINTER(ctypes.c_uint)
    registers = leaf(_GLIBC_LEAF_7_1)
    return {flag for flag, (register, bit) in _UNLISTED.items() if registers[register] >> bit & 1}


def _setting(name: str) -> str:
    return (os.environ.get(f"ONEDNN_{name}") or os.environ.get(f"DNNL_{name}", "")).lower()


def _common(cores: list[dict[str, str]], field: str) -> set[str]:
    """Return the words in `field` that all cores have."""
    return set.intersection(*(set(core[field].split()) for core in cores))
