"""`tunecache key`, which needs no server."""

import json

from tests.support.handwritten import module_with
from tests.support.samples import CLASSIC, FINGERPRINT, FIXTURES, H100, H100_FINGERPRINT, NEWEST_FINGERPRINT
from tests.support.server import COMMAND, run

OLD_DUMP, NEW_DUMP = FIXTURES / "dump-0.10.2", FIXTURES / "dump-0.12.1"


def key_json(*arguments, **options):
    return json.loads(run("key", *arguments, "--json", url="not a server", **options).stdout)


def test_key_names_the_files_that_xla_looks_for():
    old, new = (key_json(dump)["modules"] for dump in (OLD_DUMP, NEW_DUMP))
    assert {(module["device"], module["release"], module["version"]) for module in old} == {
        (H100, "0.10.2", 45)
    }
    digests = {kernel["digest"] for module in old for kernel in module["instructions"]}
    assert digests and digests <= {path.stem for path in (CLASSIC / "dir").iterdir()}
    fingerprints = {kernel["fingerprint"] for module in new for kernel in module["instructions"]}
    assert fingerprints and fingerprints <= {
        path.stem for path in FINGERPRINT.glob(f"*/{H100_FINGERPRINT}/*")
    }


def test_key_finds_the_convolution_fusions_of_jax_0_12_2():
    modules = key_json(FIXTURES / "dump-0.12.2")["modules"]
    assert {(module["device"], module["release"], module["version"]) for module in modules} == {
        (H100, "0.12.2", 66)
    }
    kernels = [kernel for module in modules for kernel in module["instructions"]]
    assert "__cudnn$fusion" in {kernel["category"] for kernel in kernels}
    written_by_xla = (NEWEST_FINGERPRINT / "cache.textproto").read_text()
    assert all(f'hlo_fingerprint: "{kernel["fingerprint"]}"' in written_by_xla for kernel in kernels)


def test_key_takes_the_device_as_a_string_or_a_spec_file():
    text = next(OLD_DUMP.glob("*conv*.txt")).read_text()
    expected, *_ = key_json(next(OLD_DUMP.glob("*conv*.txt")))["modules"][0]["instructions"]
    for device in (H100, next(OLD_DUMP.glob("*gpu_target_config.pbtxt"))):
        printed = run("key", "-", "--device", device, "--version", 45, input=text).stdout
        assert expected["digest"] in printed and expected["hlo"].splitlines()[-1] in printed
    assert "needs both --device and --version" in run("key", "-", input=text).stderr


def test_gpu_model_in_place_of_a_device_string_causes_a_warning():
    for device, is_model in (("h100", True), ("A100-80GB", True), (H100, False), ("my gpu", False)):
        assert ("is a GPU model" in run("key", OLD_DUMP, "--device", device).stderr) == is_model


def test_device_given_by_its_fingerprint_is_the_dumps_own():
    assert key_json(NEW_DUMP, "--device", H100_FINGERPRINT)["warnings"] == []
    assert "not for the given device" in key_json(NEW_DUMP, "--device", "0" * 16)["warnings"][0]


def test_key_takes_the_text_of_a_key(tmp_path):
    kernels = [kernel for module in key_json(OLD_DUMP)["modules"] for kernel in module["instructions"]]
    fusion, call = (next(kernel for kernel in kernels if kernel["hlo"][0] == start) for start in "{(")
    (tmp_path / "key.txt").write_text(f"\n{fusion['hlo']}\n", encoding="utf-8-sig", newline="\r\n")
    for path, expected in ((tmp_path / "key.txt", fusion), ("-", call)):
        (module,) = key_json(path, "--device", H100, "--version", 45, input=call["hlo"])["modules"]
        (given,) = module["instructions"]
        assert (given["digest"], given["fingerprint"]) == (expected["digest"], None)


def test_key_shows_what_is_not_tuned_only_when_asked():
    text = 'x = f32[] custom-call(), custom_call_target="mine"'
    assert "--all" in run("key", "-", input=text).stderr
    assert [
        kernel["name"] for kernel in key_json("-", "--all", input=text)["modules"][0]["instructions"]
    ] == ["x"]


def test_key_warns_of_a_module_from_after_tuning():
    text = module_with("add(x, x)").replace("HloModule m", "HloModule m, is_scheduled=true")
    assert "XLA looks up other keys" in run("key", "-", input=text).stderr


def test_errors_name_the_file_and_the_place(tmp_path):
    (tmp_path / "m.hlo").write_text("x = f32[] negate(y)", encoding="utf-16")
    assert "m.hlo: line 1, column 18: 'y' is not defined" in run("key", tmp_path / "m.hlo", status=1).stderr
    assert "gone.pbtxt: No such file" in run("key", OLD_DUMP, "--device", "gone.pbtxt", status=1).stderr
    assert "--xla_dump_hlo_pass_re=autotun" in run("check", tmp_path, status=1).stderr


def test_closed_standard_input_is_an_empty_module():
    refused = run(command=["sh", "-c", '"$@" key - <&-', "sh", *COMMAND], status=1)
    assert "standard input: line 1, column 1: expected a computation" in refused.stderr
