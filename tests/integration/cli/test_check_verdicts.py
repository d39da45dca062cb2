"""`check` and `explain` say "hit" only where XLA would hit. tests/xla compares them with real XLA."""

import json
import shutil
from collections import Counter

import pytest

from tests.support.nginx import Nginx
from tests.support.samples import CLASSIC, FINGERPRINT, FIXTURES, H100, OLDER_FINGERPRINT, gemm
from tests.support.server import run

OLD_DUMP, NEW_DUMP = FIXTURES / "dump-0.10.2", FIXTURES / "dump-0.12.1"


@pytest.fixture
def local(embedded):
    """Return a namespace on SQLite only, for behaviour that depends on the client alone."""
    return embedded.namespace()


def upload(ns, fixture, **options):
    ns.upload((fixture / "cache.pb").read_bytes(), **options)


def verdicts(ns, *arguments):
    report = ns.cli_json("check", *arguments)
    return report["hits"], report["misses"], report["uncertain"]


def edited(dump, tmp_path, files, old, new):
    copy = shutil.copytree(dump, tmp_path / "dump")
    for file in copy.glob(files):
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))
    return copy


def instructions(*arguments, **options):
    modules = json.loads(run("key", *arguments, "--json", **options).stdout)["modules"]
    return [instruction for module in modules for instruction in module["instructions"]]


def test_entry_of_another_release_hits_only_if_its_backend_is_unchanged(local):
    upload(local, OLDER_FINGERPRINT, toolchain="old")
    for tag in ("", "old", "new"):
        assert verdicts(local, NEW_DUMP, "--toolchain", tag) == (3, 3, 0)
    failed = local.cli("check", NEW_DUMP, "--min-hit-rate", "51%", status=1)
    assert "its TRITON version is a77e7c79" in failed.stdout
    explained = local.cli_json("explain", NEW_DUMP)["results"]
    assert Counter(result["status"] for result in explained) == {"hit": 3, "miss": 3}


def test_entries_of_the_dumps_own_release_pass_whatever_their_tag(local):
    upload(local, FINGERPRINT, toolchain="ours")
    local.cli("check", NEW_DUMP, "--min-hit-rate", "100%", "--toolchain", "theirs")


def test_usable_variant_that_a_directory_would_not_get_is_uncertain(ns):
    upload(ns, FINGERPRINT, toolchain="new")
    upload(ns, OLDER_FINGERPRINT, toolchain="old")
    assert verdicts(ns, NEW_DUMP) == (3, 0, 3)
    assert verdicts(ns, NEW_DUMP, "--toolchain", "new") == (6, 0, 0)


def test_variants_of_one_write_are_judged_in_the_order_that_pull_has_them(ns):
    ns.upload(b"".join((fixture / "cache.pb").read_bytes() for fixture in (OLDER_FINGERPRINT, FINGERPRINT)))
    assert verdicts(ns, NEW_DUMP) == (3, 0, 3)


@pytest.mark.parametrize(
    ("files", "old", "new", "entries", "expected"),
    [
        ("*target_config.pbtxt", '"9.10.0"', '"9.12.0"', FINGERPRINT, (5, 1, 0)),
        ("*.config.pbtxt", "libraries: false", "libraries: true", FINGERPRINT, (5, 1, 0)),
        ("*.config.pbtxt", "xla_config_assigner_backends: TRITON", "", FINGERPRINT, (4, 2, 0)),
        ("*.config.pbtxt", "codegen_match: false", "codegen_match: true", FINGERPRINT, (6, 0, 0)),
        ("*.config.pbtxt", "codegen_match: false", "codegen_match: true", OLDER_FINGERPRINT, (0, 6, 0)),
    ],
)
def test_libraries_and_flags_of_the_dump_decide_what_is_accepted(
    local, tmp_path, files, old, new, entries, expected
):
    upload(local, entries)
    assert verdicts(local, edited(NEW_DUMP, tmp_path, files, old, new)) == expected


def test_later_release_is_uncertain_unless_the_entries_have_its_tag(local, tmp_path):
    flag = "xla_autotune_rtol: 0.1"
    later_flags = "xla_gpu_graph_max_graph_size: 0 xla_gpu_flag_of_tomorrow: true"
    dump = edited(NEW_DUMP, tmp_path, "*.config.pbtxt", flag, f"{flag} {later_flags}")
    upload(local, FINGERPRINT, toolchain="ours")
    assert verdicts(local, dump) == verdicts(local, dump, "--version", 60) == (0, 0, 6)
    assert verdicts(local, dump, "--toolchain", "ours") == (6, 0, 0)
    classic = edited(dump, tmp_path / "classic", "*.config.pbtxt", "format: true", "format: false")
    assert "Give its key version with --version" in local.cli("check", classic, status=1).stderr


def test_module_without_its_other_files_is_judged_by_the_given_version(local):
    upload(local, OLDER_FINGERPRINT)
    text = next(NEW_DUMP.glob("*mlp*.txt")).read_text()
    for version, hits in ((52, 4), (60, 2), (61, 0)):
        done = local.cli("check", "-", "--device", H100, "--version", version, "--json", input=text)
        assert json.loads(done.stdout)["hits"] == hits


def test_padding_is_not_advised_to_a_size_that_only_another_toolchain_has(local, tmp_path):
    upload(local, OLDER_FINGERPRINT)
    local.cli("push", "--hlo", NEW_DUMP)
    smaller = edited(NEW_DUMP, tmp_path, "*mlp*.txt", "[128,", "[96,")
    advice = [
        lookup["category"]
        for lookup in local.cli_json("check", smaller)["lookups"]
        if "to hit" in (lookup["summary"] or "")
    ]
    assert "__triton_gemm" not in advice
    upload(local, FINGERPRINT)
    assert "pad to 128 to hit" in local.cli("check", smaller).stdout


def test_result_that_exists_in_one_encoding_only_is_not_a_hit(local):
    first, second, *_ = instructions(OLD_DUMP)
    key = {"device": H100, "version": 45}
    local.write(
        {**key, "hlo": first["hlo"], "result": "gemm { algorithm: 1 field_of_tomorrow: 1 }"},
        {**key, "hlo": second["hlo"], "result_base64": "MgQIAXgB"},  # gemm { algorithm: 1 15: 1 }
    )
    hits, _, uncertain = verdicts(local, OLD_DUMP)
    assert (hits, uncertain) == (0, 2)
    config = f"optimal_config {{ backend: CUBLASLT backend_config {{ {gemm(1)} }} field_of_tomorrow: 1 }}"
    context = json.loads((FINGERPRINT / "context.json").read_text())
    key = {"kind": "xla-fingerprint", "device": context["device"], "version": context["codegen_version"]}
    local.write({**key, "hlo": instructions(NEW_DUMP)[0]["fingerprint"], "result": config})
    assert verdicts(local, NEW_DUMP) == (0, 5, 1)


def test_hits_that_a_pulled_file_would_lack_are_pointed_out(local):
    local.cli("push", CLASSIC / "dir")
    assert "not through a pulled file" in local.cli("check", OLD_DUMP, "--min-hit-rate", 1).stderr


def test_gate_fails_where_some_lookups_are_not_in_the_dump(local, tmp_path):
    upload(local, FINGERPRINT)
    dump = shutil.copytree(NEW_DUMP, tmp_path / "dump")
    conv = next(dump.glob("*conv*.txt"))
    text, given = conv.read_text(), ("--device", H100, "--version", 60)
    other_stage = conv.rename(dump / "module_3314.jit_conv.0007.fusion.after_cse.before_dce.txt")
    scheduled = tmp_path / "scheduled.hlo"
    scheduled.write_text(text.replace("HloModule jit_conv", "HloModule jit_conv, is_scheduled=true"))
    for arguments in ([dump], [other_stage, *given], [scheduled, *given]):
        failed = local.cli("check", *arguments, "--min-hit-rate", "100%", status=1)
        assert "were not checked" in failed.stderr
    assert "not the module as the autotuner sees it" in run("key", other_stage).stderr
    assert "its module is not in the dump" in local.cli("explain", dump).stderr


def test_gate_of_zero_still_needs_a_lookup(local):
    arguments = ("check", "-", "--device", H100, "--version", 45, "--min-hit-rate", 0)
    local.cli(*arguments, input="a = f32[] parameter(0)", status=1)


def test_large_kernels_are_linked_and_checked_behind_nginx(local):
    def call(number, length):
        target = f'custom_call_target="__cublas$lt$matmul", backend_config={{"a":"{"x" * length}"}}'
        return f"c{number} = f32[{number + 1}] custom-call(), {target}"

    # Together the small ones are over nginx's default limit, and the last is over it by itself.
    module = "\n".join([*(call(number, 100_000) for number in range(12)), call(12, 1_100_000)])
    location = f"location / {{ proxy_pass {local.server.url}; proxy_set_header Host $http_host; }}"
    with Nginx(lambda port: f"server {{ listen 127.0.0.1:{port}; {location} }}") as nginx:
        options = {"input": module, "url": nginx.url}
        assert "Linked 13 kernels" in local.cli("push", "--hlo", "-", **options).stdout
        for version in (45, 60):
            checked = local.cli("check", "-", "--device", H100, "--version", version, **options)
            assert "0 will hit, 13 will miss." in checked.stdout
