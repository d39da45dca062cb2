import json

import pytest

from tests.support.handwritten import UNCERTAIN, module_with, parse_module
from tests.support.samples import FIXTURES, H100
from tests.support.variants import VARIANTS
from tunecache.core.errors import InvalidInputError
from tunecache.core.limits import Limits
from tunecache.hlo.printer.canonical import fingerprint_text
from tunecache.kinds.xla.devices import device_of_spec
from tunecache.kinds.xla.module_keys import dialect_of, kernel_of, tunable_kernels
from tunecache.kinds.xla.releases import RELEASES

LIMITS = Limits()
EDGE, REAL = (json.loads((FIXTURES / f"key-{name}-cases.json").read_text()) for name in ("edge", "real"))
SPEC = next((FIXTURES / "dump-0.10.2").glob("*mlp.gpu_target_config.pbtxt")).read_text()


def kernel(text):
    return kernel_of(parse_module(text, LIMITS).entry.root, LIMITS)


@pytest.mark.parametrize("case", EDGE + REAL, ids=lambda case: case.get("name", case["instruction"]))
def test_keys_equal_xlas(case):
    module = parse_module(case["module"], LIMITS)
    (computation,) = (candidate for candidate in module.computations if candidate.name == case["computation"])
    (instruction,) = (
        candidate for candidate in computation.instructions if candidate.name == case["instruction"]
    )
    computed = kernel_of(instruction, LIMITS)
    assert fingerprint_text(instruction, LIMITS, dialect_of(None)) == case["fingerprint_text"]
    assert (computed.hlo, computed.fingerprint, computed.uncertain) == (
        case["key_hlo"],
        case["hlo_fingerprint"],
        None,
    )


def test_the_tunable_instructions_are_those_that_xla_looked_up():
    for text in {case["module"] for case in REAL}:
        assert {
            tunable_kernel.fingerprint
            for tunable_kernel in tunable_kernels(parse_module(text, LIMITS), LIMITS)
        } == {case["hlo_fingerprint"] for case in REAL if case["module"] == text}


CUDNN_FUSION = 'fusion(), kind=kCustom, calls=plain, FUSION{"kind":"__cudnn$fusion","cudnn_fusion_config":'


@pytest.mark.parametrize(
    ("attributes", "tunable"),
    [
        ("fusion(), kind=kInput, calls=plain", True),
        ("fusion(), kind=kInput, calls=scatters", False),
        ("fusion(), kind=kCustom, calls=plain", False),
        ('fusion(), kind=kCustom, calls=plain, FUSION{"kind":"__triton"}}', False),
        ('fusion(), kind=kCustom, calls=plain, FUSION{"kind":"__cudnn$fusion"}}', True),
        (
            'fusion(), kind=kCustom, calls=plain, FUSION{"kind":"__triton_gemm","triton_gemm_config":{}}}',
            False,
        ),
        (f'{CUDNN_FUSION}{{"precision_config":{{}}}}}}}}', True),
        (f'{CUDNN_FUSION}{{"plan_id":"0","precision_config":{{}}}}}}}}', False),
        ('fusion(), kind=kCustom, calls=ragged, FUSION{"kind":"__triton"}}', True),
        ('CALL"__cublas$lt$matmul$f8"', True),
        (
            'CALL"__cublas$lt$matmul", backend_config={"gemm_backend_config":{"selected_algorithm":"0"}}',
            False,
        ),
        ('CALL"__cudnn$convForward", backend_config={"cudnn_conv_backend_config":{"algorithm":{}}}', False),
        ('CALL"__cudnn$fmhaSoftmax"', False),
    ],
)
def test_only_what_still_needs_a_config_is_tunable(attributes, tunable):
    attributes = attributes.replace("FUSION", 'backend_config={"fusion_backend_config":')
    text = f"""
        plain {{ x = f32[] fusion(), kind=kLoop, calls={{ y = f32[] constant(0) }} }}
        scatters {{ x = f32[] scatter() }}
        ragged {{ x = f32[] ragged-dot() }}
        ENTRY main {{
          ROOT target = f32[] {attributes.replace("CALL", "custom-call(), custom_call_target=")}
          a = f32[] fusion(), kind=kCustom, calls=plain
        }}"""
    assert [
        tunable_kernel.name for tunable_kernel in tunable_kernels(parse_module(text, LIMITS), LIMITS)
    ] == (["target"] if tunable else [])


TOP_THREE = {"xla_gpu_fusion_autotune_top_k_configs": "3"}


@pytest.mark.parametrize(
    ("version", "flags", "expected"),
    [
        (56, TOP_THREE, ["zeros"]),
        (60, {}, ["zeros"]),
        (60, TOP_THREE, ["zeros", "softmax"]),
        (66, {}, []),
        (66, TOP_THREE, ["softmax"]),
        (66, TOP_THREE | {"xla_gpu_experimental_enable_fusion_autotuner": "false"}, []),
        (None, {}, ["zeros"]),
        (None, {RELEASES[0].first_flag: "0"}, []),
    ],
)
def test_release_and_flags_decide_whether_constant_and_triton_fusions_are_tunable(version, flags, expected):
    text = """
        zeros = f32[] fusion(), kind=kLoop, calls={ y = f32[] constant(0) }
        softmax = f32[] fusion(zeros), kind=kCustom, calls={ y = f32[] parameter(0) },
          backend_config={"fusion_backend_config":{"kind":"__triton"}}"""
    kernels = tunable_kernels(parse_module(text, LIMITS), LIMITS, version, flags=flags)
    assert [kernel.name for kernel in kernels] == expected


@pytest.mark.parametrize(("line", "reason"), UNCERTAIN.items())
def test_text_that_xla_might_print_differently_gets_a_reason_and_no_key(line, reason):
    computed = kernel(module_with(line))
    assert (computed.hlo, computed.fingerprint) == (None, None)
    assert computed.uncertain.startswith("'r': ") and reason in computed.uncertain


def test_an_element_that_may_hide_an_origin_gets_no_key():
    line = "(f32[], f32[]) tuple(z, z)@\n s = f32[] negate(r#0)"
    assert kernel(module_with(line.replace("@", ""))).hlo
    assert "compact_gte" in kernel(module_with(line.replace("@", ', origin={({"a"}, {})}'))).uncertain


def test_classic_key_is_kept_when_only_the_fingerprint_is_uncertain():
    computed = kernel(module_with('f32[4,4] abs(x), backend_config="{not json"'))
    assert computed.hlo == kernel(module_with("f32[4,4] abs(x)")).hlo is not None
    assert computed.fingerprint is None and "backend_config" in computed.uncertain


def test_calls_that_double_at_each_level_do_not_print_forever():
    call = "f32[] fusion(), kind=kLoop, calls=c"
    levels = "".join(f"c{n + 1} {{ a = {call}{n}\n b = {call}{n} }}\n" for n in range(60))
    module = parse_module("c0 { a = f32[] constant(0) }\n" + levels, LIMITS)
    assert "far longer" in kernel_of(module.entry.root, Limits(max_item_bytes=1000)).uncertain


def test_op_names_and_origins_come_from_inside_the_fusion_too():
    inner = r'f32[4,4] abs(x), origin={{"o"}}, metadata={op_type="op_name=\"no\"" op_name="caf\303\251"}'
    computed = kernel(module_with(inner).replace("calls=body", 'calls=body, metadata={op_name="outer"}'))
    assert computed.op_names == ("outer", "café")
    assert [origin.text for origin in computed.origins] == ['{{"o"}}']


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_spec_gives_xlas_device_string_however_it_was_saved(variant):
    assert device_of_spec(VARIANTS[variant](SPEC), LIMITS) == H100


def test_each_release_takes_the_dnn_version_from_its_own_place():
    spec = SPEC.replace('"9.10.0"', '"9.3.1"').encode()
    assert [device_of_spec(spec, LIMITS, version).rpartition(" ")[2] for version in (45, 60)] == [
        "9.10.0",
        "9.3.1",
    ]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("version: 3", "not a GPU spec"),
        (SPEC.replace("core_count", "cores"), "has no core_count"),
        (SPEC.replace("1.98", "fast"), r"line \d+: clock_rate_ghz is 'fast'"),
        (SPEC[:200].rpartition("\n")[0], "line 1: this block is never closed"),
    ],
)
def test_a_bad_spec_is_refused(spec, message):
    with pytest.raises(InvalidInputError, match=message):
        device_of_spec(spec.encode(), LIMITS)
