"""Compares tunecache's keys and predicted hits with those of real XLA."""

import json
import lzma
import os
import subprocess
from collections import Counter

import pytest

from tests.support.handwritten import (
    CORPUS,
    NOT_NORMALIZED,
    NOT_NORMALIZED_BY_NEW_RELEASES,
    module_with,
    needs_corpus,
    parse_module,
)
from tests.support.printed_by_xla import PRINTED, PRINTED_BY_NEW_RELEASES
from tests.support.processes import ROOT
from tests.support.samples import NEWEST_FINGERPRINT, TRITON, gemm
from tests.support.server import run
from tests.support.xla import python_with
from tunecache.core.limits import Limits
from tunecache.kinds.xla import tunables
from tunecache.kinds.xla.module_keys import kernel_of

pytestmark = pytest.mark.xla

VERSIONS = {"0.10.2": 45, "0.11.2": 52, "0.12.1": 60, "0.12.2": 66}
NEWEST = "0.12.2"
CODEGEN_VERSION = json.loads((NEWEST_FINGERPRINT / "context.json").read_text())["codegen_version"]
CLASSIC_FORMAT = "--xla_gpu_use_new_autotune_cache_format=false"


def script(release, name, *arguments, input="", flags=None):
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", **({"XLA_FLAGS": flags} if flags else {})}
    command = [python_with(release), ROOT / "tests/xla" / name, *arguments]
    done = subprocess.run(command, env=environment, input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def compile_programs(release, flags):
    (programs,) = script(release, "dump_programs.py", flags=flags)
    assert [program.get("error") for program in programs.values()] == [None] * 14
    return list(programs.values())


def dump_programs(release, directory, flags=""):
    """Return XLA's report on each program, and the modules that `tunecache key` finds in the dump."""
    programs = compile_programs(
        release, f"--xla_dump_to={directory} --xla_dump_hlo_pass_re=autotun {flags}".strip()
    )
    return programs, json.loads(run("key", directory, "--json").stdout)["modules"]


def assert_keys_equal_xlas(release, instructions):
    """Each item of `instructions` is a (module text, computation name, instruction) tuple."""
    requests = "".join(
        json.dumps([text, computation, instruction.name]) + "\n"
        for text, computation, instruction in instructions
    )
    fingerprints = [] if release == "0.10.2" else ["--fingerprints"]
    replies = script(release, "native_keys.py", *fingerprints, input=requests)
    for (_, _, instruction), reply in zip(instructions, replies, strict=True):
        kernel = kernel_of(instruction, Limits(), VERSIONS[release])
        assert reply == {"key_hlo": kernel.hlo} | (
            {"hlo_fingerprint": kernel.fingerprint} if fingerprints else {}
        )


@pytest.mark.parametrize("release", VERSIONS)
def test_handwritten_instructions_are_printed_as_xla_prints_them(release):
    newer = [*NOT_NORMALIZED_BY_NEW_RELEASES, *PRINTED_BY_NEW_RELEASES] if VERSIONS[release] >= 60 else []
    texts = map(module_with, [*NOT_NORMALIZED, *PRINTED, *newer])
    assert_keys_equal_xlas(
        release, [(text, "main", parse_module(text, Limits()).entry.root) for text in texts]
    )


@needs_corpus
def test_keys_of_a_large_public_module_equal_xlas():
    text = lzma.decompress(next(CORPUS.glob("*train_step*.xz")).read_bytes()).decode()
    module = parse_module(text, Limits())
    computation_names = {
        instruction: computation.name
        for computation in module.computations
        for instruction in computation.instructions
    }
    kernels = [kernel for kernel in tunables.kernels(module) if tunables.is_tunable(kernel, {}, None)]
    assert len(kernels) > 100
    # A null module text means the same module as on the previous line.
    requests = [
        (None if index else text, computation_names[kernel], kernel) for index, kernel in enumerate(kernels)
    ]
    assert_keys_equal_xlas(NEWEST, requests)


@pytest.mark.parametrize(
    ("release", "flags"),
    [
        ("0.10.2", ""),
        ("0.10.2", "--xla_gpu_deterministic_ops=true"),
        ("0.10.2", "--xla_gpu_exclude_nondeterministic_ops=true"),
        (NEWEST, f"{CLASSIC_FORMAT} --xla_gpu_experimental_triton_ragged_dot=true"),
    ],
)
def test_classic_keys_equal_those_that_xla_looks_up(release, flags, tmp_path):
    for program, module in zip(*dump_programs(release, tmp_path, flags), strict=True):
        assert module["kind"] == "xla"
        assert {
            (module["device"], instruction["hlo"], module["version"])
            for instruction in module["instructions"]
        } == {(lookup["device"], lookup["hlo"], lookup["version"]) for lookup in program["lookups"]}


@pytest.mark.parametrize("release", VERSIONS)
def test_push_of_a_real_dump_ignores_all_but_its_results(release, embedded, tmp_path):
    flags = f"--xla_dump_to={tmp_path} --xla_dump_hlo_as_text --xla_dump_hlo_as_proto"
    script(release, "dump_programs.py", "ranking", flags=flags)
    (results,) = tmp_path.glob("*.autotune_results.pbtxt")
    report = embedded.namespace().cli_json("push", tmp_path)
    assert report["files"] == 1
    assert set(report["ignored"]) == {str(path) for path in tmp_path.iterdir() if path != results}
    module = next(tmp_path.glob("*.hlo.pb"))
    assert "binary HLO module" in run("key", module, status=1).stderr


def entry_for(module, instruction):
    """Return an entry for the instruction, with a made-up config that compiles."""
    category = instruction["category"]
    classic = module["kind"] == "xla"
    if category == "__triton_gemm":
        backend, config = (
            "TRITON",
            TRITON.replace("num_ctas: 1", f"num_ctas: 1 {'split_k' if classic else 'group_size'}: 1"),
        )
    elif category.startswith("__cublas"):
        backend, config = "CUBLASLT", gemm(0)
    elif category.startswith("__cudnn$conv"):  # A cuDNN fusion's plan could not be built without a GPU.
        backend, config = (
            "CUDNN",
            "algorithm { algo_id: 28 is_cudnn_frontend: true workspace_size { value: 0 } }",
        )
    elif classic:
        any_config = r'type_url: "type.googleapis.com/xla.autotuner.BackendConfig" value: "2\000"'
        config = f'other {{ name: "NATIVE_EMITTER" config {{ {any_config} }} }}'
    else:
        backend, config = "NATIVE_EMITTER", "native_emitter {}"
    if classic:
        return {
            "device": module["device"],
            "hlo": instruction["hlo"],
            "version": module["version"],
            "result": config,
        }
    return {
        "kind": module["kind"],
        "device": module["device_fingerprint"],
        "hlo": instruction["fingerprint"],
        "version": CODEGEN_VERSION,
        "result": f"optimal_config {{ backend: {backend} backend_config {{ {config} }} }}",
    }


@pytest.mark.parametrize("release", ["0.10.2", NEWEST])
def test_check_predicts_xlas_hits_and_misses_for_each_half_of_the_keys(release, embedded, tmp_path):
    dump, pulled = tmp_path / "dump", tmp_path / "results.pb"
    _, modules = dump_programs(release, dump)
    entries = [entry_for(module, instruction) for module in modules for instruction in module["instructions"]]
    entries = list({entry["hlo"]: entry for entry in entries}.values())
    never_hit = []
    for half in (entries[::2], entries[1::2]):
        ns = embedded.namespace()
        ns.write(*half)
        predicted = ns.cli_json("check", dump)
        assert predicted["hits"] and predicted["misses"] and not predicted["uncertain"]
        ns.cli("pull", pulled)
        programs = compile_programs(release, f"--xla_gpu_load_autotune_results_from={pulled}")
        for module, program in zip(modules, programs, strict=True):
            lookups = [lookup for lookup in predicted["lookups"] if lookup["module"] == module["name"]]
            counts = Counter(lookup["status"] for lookup in lookups)
            assert (counts["hit"], counts["miss"]) == (
                program["counters"]["hits"],
                program["counters"]["misses"],
            )
            if module["kind"] == "xla":  # For the other format, XLA logs only counts.
                texts = {instruction["digest"]: instruction["hlo"] for instruction in module["instructions"]}
                assert {(texts[lookup["digest"]], lookup["status"] == "miss") for lookup in lookups} == {
                    (lookup["hlo"], lookup["outcome"] == "miss") for lookup in program["lookups"]
                }
        never_hit.append(
            {lookup["fingerprint"] for lookup in predicted["lookups"] if lookup["status"] == "miss"}
        )
    assert not set.intersection(*never_hit)
