"""Tests `check` and `pull --model` against real XLA."""

import json
import os
import subprocess

import pytest

from tests.support.samples import CLASSIC, FINGERPRINT, NEWEST_FINGERPRINT, OLDER_FINGERPRINT
from tests.support.xla import ORACLE, compile_from, hits, python_with

pytestmark = pytest.mark.xla

RESULTS = {
    "0.10.2": CLASSIC / "results.pb",
    "0.11.2": OLDER_FINGERPRINT / "cache.pb",
    "0.12.1": FINGERPRINT / "cache.pb",
    "0.12.2": NEWEST_FINGERPRINT / "cache.pb",
}
# Each keeps its cache in another way. JAX 0.12.1 keeps it as 0.11.2 does.
RELEASES = ("0.10.2", "0.11.2", "0.12.2")
# Together these three of the oracle's programs use Triton, cuBLASLt, cuDNN and XLA's own emitter.
PROGRAMS = ("mlp", "conv", "matmul_f64")
OTHER_PROGRAMS = (
    "matmul_bf16",
    "matmul_f16",
    "matmul_f32",
    "matmul_s8",
    "matmul_splitk",
    "mlp_grad",
    "attention",
)


def compile_programs(release, flags, *options):
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "XLA_FLAGS": flags.strip()}
    command = [python_with(release), ORACLE, *PROGRAMS, *map(str, options)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)["programs"]


def compile_and_check(ns, release, tmp_path, flags="", *options, toolchain=""):
    """Compile from pulled entries, and return XLA's (hits, misses) and `check`'s report on its dump."""
    cache, dump = tmp_path / "cache", tmp_path / "dump"
    source = "--xla_gpu_per_fusion_autotune_cache_dir"
    ns.cli("pull", cache, "--toolchain", toolchain)
    dumping = f"--xla_dump_to={dump} --xla_dump_hlo_pass_re=autotun"
    programs = compile_programs(release, f"{dumping} {source}={cache} {flags}", *options)
    counted = (hits(programs), sum(program["counters"]["misses"] for program in programs.values()))
    return counted, ns.cli_json("check", dump, "--toolchain", toolchain)


@pytest.mark.parametrize("stored", RELEASES)
@pytest.mark.parametrize("release", RELEASES)
def test_check_counts_xlas_hits_for_each_pair_of_releases(embedded, tmp_path, release, stored):
    ns = embedded.namespace()
    ns.upload(RESULTS[stored].read_bytes())
    (xla_hits, xla_misses), report = compile_and_check(ns, release, tmp_path)
    assert (report["hits"], report["misses"], report["uncertain"]) == (xla_hits, xla_misses, 0)
    assert (xla_misses == 0) == (release == stored)
    assert (xla_hits > 0) == (release == stored or "0.10.2" not in (release, stored))


@pytest.mark.parametrize(
    ("release", "stored", "flags", "options"),
    [
        ("0.12.2", "0.12.1", "--xla_autotune_cache_require_strict_codegen_match=true", ()),
        ("0.12.2", "0.12.2", "--xla_config_assigner_backends=cudnn,cublaslt_fission,native_emitter", ()),
        ("0.11.2", "0.11.2", "", ("--dnn", "9.12.0")),
    ],
)
def test_check_follows_what_makes_xla_refuse_entries(embedded, tmp_path, release, stored, flags, options):
    ns = embedded.namespace()
    ns.upload(RESULTS[stored].read_bytes())
    counted, report = compile_and_check(ns, release, tmp_path, flags, *options)
    assert (report["hits"], report["misses"]) == counted and report["misses"]


def test_codegen_options_fingerprint_plays_no_part_even_in_a_strict_match(embedded, tmp_path):
    ns = embedded.namespace()
    text = (NEWEST_FINGERPRINT / "cache.textproto").read_text()
    ns.upload(text.replace("environment {", 'environment { codegen_options_fingerprint: "other"'))
    strict = "--xla_autotune_cache_require_strict_codegen_match=true"
    counted, report = compile_and_check(ns, "0.12.2", tmp_path, strict, *OTHER_PROGRAMS)
    assert (report["hits"], 0) == counted and report["hit_rate"] == 1


def test_check_does_not_count_a_variant_that_the_directory_lacks(embedded, tmp_path):
    ns = embedded.namespace()
    for release in ("0.12.1", "0.11.2"):
        ns.upload(RESULTS[release].read_bytes(), toolchain=release)
    counted, report = compile_and_check(ns, "0.12.1", tmp_path / "newest")
    assert (report["hits"], report["uncertain"]) == counted and report["uncertain"]
    counted, report = compile_and_check(ns, "0.12.1", tmp_path / "tagged", toolchain="0.12.1")
    assert (report["hits"], 0) == counted and report["hit_rate"] == 1


@pytest.mark.parametrize(
    ("release", "results", "pulled"),
    [
        *((release, RESULTS[release], "model.pb") for release in RELEASES),
        ("0.10.2", CLASSIC / "dir", "model"),
    ],
)
def test_pulled_model_compiles_without_a_miss(embedded, tmp_path, release, results, pulled):
    ns, dump = embedded.namespace(), tmp_path / "dump"
    compile_programs(release, f"--xla_dump_to={dump} --xla_dump_hlo_pass_re=autotun")
    pushed = ns.cli_json("push", results, "--hlo", dump, "--model", "m")
    assert ns.cli_json("pull", tmp_path / pulled, "--model", "m")["entries"] < pushed["counts"]["stored"]
    programs = compile_from(release, tmp_path / pulled, *PROGRAMS)
    assert [program.get("error") for program in programs.values()] == [None] * len(PROGRAMS)
    assert hits(programs) == pushed["linked"]["kernels"]
