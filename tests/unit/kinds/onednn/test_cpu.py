"""Tests detection on CPUs that a file describes. tests/frameworks checks the real CPU against oneDNN."""

import os

import pytest

from tests.support.onednn import DUMP, key
from tunecache import InvalidInputError
from tunecache.kinds.onednn import cpu
from tunecache.plugins.protocol import cpu_info

HASWELL = "sse4_1 avx avx2"
CASCADE_LAKE = f"{HASWELL} avx512f avx512bw avx512vl avx512dq avx512_vnni"
SAPPHIRE_RAPIDS = f"{CASCADE_LAKE} avx512_bf16 avx512_fp16 avx_vnni amx_tile amx_int8 amx_bf16"


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("ONEDNN_", "DNNL_", "OMP_", "GOMP_", "KMP_")):
            monkeypatch.delenv(name)


@pytest.fixture
def detect(monkeypatch, tmp_path):
    def detected(*cores, unlisted=frozenset(), **variables):
        (tmp_path / "cpuinfo").write_text("".join(f"processor\t: 0\n{core}\n\n" for core in cores))
        (tmp_path / "sve").write_text("32\n")
        monkeypatch.setattr(cpu_info, "_CPUINFO", tmp_path / "cpuinfo")
        monkeypatch.setattr(cpu, "_SVE_BYTES", tmp_path / "sve")
        monkeypatch.setattr(cpu, "_unlisted_flags", lambda: unlisted)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return key(DUMP, device=None).device.partition(", Runtime")[0]

    return detected


def x86(flags):
    return f"cpu family\t: 6\nmodel\t\t: 85\nmodel name\t: Some  Xeon\nflags\t\t: {flags}"


def arm(part, features):
    return f"Features\t: {features}\nCPU implementer\t: 0x41\nCPU part\t: {part}"


@pytest.mark.parametrize(
    ("flags", "unlisted", "ceiling", "isa"),
    [
        ("sse2", set(), "", "none"),
        (HASWELL, set(), "AVX", "avx"),
        (HASWELL, set(), "avx512_core", "avx2"),
        (CASCADE_LAKE, set(), "DEFAULT", "avx512_core_vnni"),
        (CASCADE_LAKE, set(), "avx2_vnni", "avx2"),
        (f"{HASWELL} avx_vnni", set(), "avx512_core_bf16", "avx2"),
        (f"{HASWELL} avx_vnni", {"avx_vnni_int8", "avx_ne_convert"}, "", "avx2_vnni_2"),
        (f"{HASWELL} avx_vnni", {"avx_vnni_int8", "avx_ne_convert"}, "avx512_core_amx", "avx2_vnni"),
        (SAPPHIRE_RAPIDS, set(), "", "avx512_core_amx"),
        (SAPPHIRE_RAPIDS, set(), "avx10_2", "avx512_core_fp16"),
        (SAPPHIRE_RAPIDS, {"amx_fp16"}, "", "avx512_core_amx_fp16"),
        (SAPPHIRE_RAPIDS, {"amx_fp16"}, "avx10_1_512_amx", "avx512_core_amx"),
        (SAPPHIRE_RAPIDS, None, "avx512_core_amx", "avx512_core_amx, Max ISA: avx512_core_amx"),
        (HASWELL, set(), "avx11", "avx2, Max ISA: avx11"),
    ],
)
def test_isa_is_the_best_that_both_the_cpu_and_the_ceiling_have(detect, flags, unlisted, ceiling, isa):
    device = detect(x86(flags), x86(flags), unlisted=unlisted, ONEDNN_MAX_CPU_ISA=ceiling)
    assert device == f"Some Xeon (family 6 model 85), ISA: {isa}"


def test_newer_variable_wins_and_hints_count(detect):
    assert detect(x86(HASWELL), DNNL_MAX_CPU_ISA="avx").endswith("ISA: avx")
    assert detect(x86(HASWELL), ONEDNN_MAX_CPU_ISA="sse41").endswith("ISA: sse41")
    assert detect(x86(HASWELL), ONEDNN_CPU_ISA_HINTS="PREFER_YMM").endswith("ISA: sse41 prefer_ymm")


def test_aarch64_names_each_kind_of_core(detect):
    big, little = arm("0xd40", "fp asimd sve"), arm("0xd05", "fp asimd")
    assert detect(big) == "AArch64 (implementer 0x41 part 0xd40), ISA: sve_256"
    assert detect(big, little).endswith("0xd05) + AArch64 (implementer 0x41 part 0xd40), ISA: asimd")
    assert detect(big, ONEDNN_MAX_CPU_ISA="SVE_128").endswith("ISA: sve_256, Max ISA: sve_128")


def test_other_cpus_must_be_named(detect):
    for cores in ((), ("cpu\t: POWER9",)):
        with pytest.raises(InvalidInputError, match="--device"):
            detect(*cores)


def test_threads_follow_the_runtime_its_variables_and_the_affinity(monkeypatch):
    def threads(runtime="omp", **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return int(key(DUMP, threads=None, runtime=runtime).device.rpartition(" ")[2])

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {1, 3, 5})
    assert threads() == threads(OMP_NUM_THREADS="0") == threads(OMP_PROC_BIND="FALSE") == 3
    with pytest.raises(InvalidInputError, match="OMP_PLACES"):
        threads(OMP_PLACES="cores")
    assert [threads(runtime, OMP_NUM_THREADS="8,2") for runtime in ("omp", "tbb", "seq")] == [8, 3, 1]
    assert threads(OMP_THREAD_LIMIT="6") == 6
