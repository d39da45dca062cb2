"""Provides HLO for tests: a public corpus, and instructions in forms that people write but XLA does not."""

import pytest

from tests.support.processes import ROOT
from tunecache.hlo.parser import parse_modules

CORPUS = ROOT.parent / "shared/corpus/hlo"
needs_corpus = pytest.mark.skipif(
    not CORPUS.is_dir(), reason="the corpus of public HLO is not beside the checkout"
)

_MODULE = """HloModule m
sum {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] add(a, b)
}
less {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = pred[] compare(a, b), direction=LT
}
body {
  x = f32[4,4] iota(), iota_dimension=0
  i = s32[4,1] iota(), iota_dimension=0
  z = f32[] constant(0)
  image = f32[1,4,4,2] broadcast(z), dimensions={}
  r = LINE
  ROOT last = f32[] negate(z)
}
ENTRY main {
  ROOT target = f32[] fusion(), kind=kLoop, calls=body
}
"""


def parse_module(text, limits):
    """Parse a text that holds exactly one module."""
    (module,) = parse_modules(text, limits)
    return module


def module_with(line):
    return _MODULE.replace("LINE", line)


_DOT = "f32[4,4] dot(x, x), rhs_contracting_dims={ 0 }, lhs_contracting_dims={1}"
_CONV = "f32[1,4,4,1] convolution(image, image), dim_labels=b01f_o01i->b01f"
_CALL = 'f32[4,4] custom-call(x), custom_call_target="f"'

# XLA prints each of these differently from how it is written here.
NOT_NORMALIZED = [
    _DOT,
    f"{_DOT}, lhs_batch_dims={{}}, operand_precision={{default,default}}",
    f"{_DOT}, algorithm=dot_bf16_bf16_f32, operand_precision={{HIGH, default}}",
    f"{_DOT}, algorithm=unset",
    "f32[4,4,4,4] dot(x, x)",
    f"{_CONV}, window={{pad=1_2x1_2 stride=1x1 size=4x4}}, feature_group_count=1",
    f"{_CONV}, operand_precision={{highest,highest}}, batch_group_count=2, feature_group_count=2, "
    "window={rhs_reversal=1x0 rhs_dilate=1x2 lhs_dilate=2x1 size=4x4 pad=0_0x0_0}",
    "f32[2,2] slice(x), slice={[0:2:1],[1:3]}",
    "f32[2,2] slice(x), slice={[0:2], [0:4:2]}",
    "f32[5,5] pad(x, z), padding=0_1_0x-1_2_0",
    "f32[8,5] pad(x, z), padding=0_1_1x0_1",
    "f32[4] reduce(x, z), to_apply=sum, dimensions={ 01 }",
    "f32[] reduce(x, z), to_apply=sum, dimensions={1, 0}",
    "f32[2,2] reduce-window(x, z), to_apply=sum, window={stride=2x2 size=2x2}",
    "f32[4,4] reduce-precision(x), mantissa_bits=3, exponent_bits=4",
    "f32[4,4] sort(x), to_apply=less, is_stable=false, dimensions={0}",
    "f32[4,4] sort(x), is_stable=true, to_apply=less, dimensions={0}",
    "f32[] call(z, z), to_apply=sum",
    "f32[] fusion(z, z), calls=sum, output_to_operand_aliasing={{}: (0, {})}, kind=kLoop",
    "f32[4,4] gather(x, i), slice_sizes={1,4}, indices_are_sorted=false, index_vector_dim=1, "
    "start_index_map={0}, collapsed_slice_dims={0}, offset_dims={1}",
    "f32[4] gather(x, i), slice_sizes={1,1}, indices_are_sorted=true, index_vector_dim=1, offset_dims={}, "
    "start_index_map={1}, collapsed_slice_dims={1}, start_indices_batching_dims={0}, "
    "operand_batching_dims={0}",
    "f32[4,4] exponential(x), result_accuracy={mode=highest}",
    "f32[4,4]{0, 1:T(2,2)E(32)S(1)} copy(f32[4,4] %x)",
    "f32[<=4,?] copy(x)",
    "f32[]{:S(1)} copy(z)",
    "(f32[], (), token[]) tuple(z, z, z)",
    "add(x, x)",
    "f32[4,4] add(x, x), control-predecessors={i, image}",
    "f32[4,4] abs(x), frontend_attributes={}",
    'f32[4,4] abs(x), frontend_attributes={z="<@m, [{}]>", a.b="1"}, sharding={maximal device=0}',
    r'f32[4,4] abs(x), frontend_attributes={a="[{\"x\"}]"}',
    'f32[4,4] abs(x), origin={ {"a"{}} }',
    'f32[4,4] abs(x), origin={({"a" {1, 2}},/*c*/({}))}',
    "f32[4,4] abs(x), origin={{}}",
    "f32[4,4] abs(x), origin={}",
    'f32[4,4] abs(x), backend_config={"b" : [ {"z":1e3, "a":null} ], "a b":"\\u0041", "a":true}',
    'f32[4,4] abs(x), backend_config="plain text"',
    'f32[4,4] abs(x), backend_config=""',
    "f32[4,4] abs(x), backend_config={}",
    f"{_CALL}, api_version=API_VERSION_ORIGINAL, custom_call_has_side_effect=false",
    f"{_CALL}, api_version=API_VERSION_TYPED_FFI, output_to_operand_aliasing={{{{}}: (0, {{}})}}, "
    "custom_call_has_side_effect=true, operand_precision={high,high}, feature_group_count=2",
    "f32[] constant(1.0e0)",
    "f32[] constant(nan)",
    "f32[] constant(1e-45)",
    "bf16[] constant(0.9961)",
    "f8e4m3fn[] constant(1.125)",
    "s32[] constant(-007)",
    "u64[] constant(18446744073709551615)",
    "s4[2] constant({-8,7})",
    "s32[2,2] constant({{1,2},{3,4}})",
    "s32[2,1]{0,1} constant({{1},{2}})",
    "s32[1,1,2] constant({{{1,1}}})",
    "s32[1,2] constant({{1,2}})",
    "pred[2] constant({true,false})",
    "pred[] constant(false)",
    "c64[] constant((1, 0))",
    "c64[] constant((0, 1))",
    "c128[2] constant({(0,0),(0,-0)})",
    "pred[4,4] compare(x, x), type=TOTALORDER, direction=LT",
    "pred[4,4] compare(x, x), type=FLOAT, direction=LT",
    "pred[4,1] compare(i, i), type=SIGNED, direction=LT",
    "f32[4,4] scaled-dot(x, x, x, x), rhs_contracting_dims={0}, lhs_contracting_dims={1}",
    "f32[4,4] ragged-dot(x, x, i), rhs_group_dims={}, lhs_ragged_dims={0}, rhs_contracting_dims={0}, "
    "lhs_contracting_dims={0}",
    "f32[4,4] ragged-dot(x, x, i), operand_precision={high,high}, rhs_group_dims={0}, lhs_ragged_dims={0}, "
    "rhs_batch_dims={1}, lhs_batch_dims={1}, rhs_contracting_dims={0}, lhs_contracting_dims={0}",
    f"{_CONV}, window={{size=4x4}}, convolution_kind=fprop",
    f"{_CONV}, operand_precision={{high,high}}, convolution_kind=wgrad, "
    "batch_group_count=2, window={size=4x4}",
    'f32[4,4] abs(x), frontend_attributes={a={"b": 1}}',
]

# JAX 0.10.2 cannot parse these.
NOT_NORMALIZED_BY_NEW_RELEASES = [
    "pred[4,4] compare(x, x), order=TOTAL, direction=LT",
    f"{_CONV}, algorithm=dot_f32_f32_f32, convolution_kind=dgrad, window={{size=4x4}}",
    "pred[4,1] compare(i, i), order=TOTAL, direction=LT",
    "(f32[], f32[]) tuple(z, z)\n s = f32[] add(r#1, r#0)",
    "(f32[], f32[]) tuple(z, z)\n s = f32[] add(r#0, r#0)",
]

# No key is computed for these. Each maps to a part of the reason that is given.
UNCERTAIN = {
    "bf16[] constant(1.001)": "may round to 0 or 1",
    "f16[] constant(1e-9)": "may round to 0 or 1",
    "s32[12] constant({...})": "--xla_dump_large_constants",
    "s32[1,1,2] constant({{{1,2}}})": "more than two dimensions",
    "s8[] constant(300)": "not a value of s8",
    "f32[0] constant({})": "not a plain array",
    "f32[4,4]{1,0:S(0)} copy(x)": "in a layout",
    "f32[4,4] abs(x), sharding={devices=[2,1]0,1}": "may normalize sharding",
    'f32[4,4] abs(x), frontend_attributes={a="{}"}': "may normalize frontend_attributes",
    "f32[4,4] abs(x), origin={[synthetic_call]}": "releases differ",
    r'f32[4,4] abs(x), origin={{"a\"b"}}': "releases differ",
    "f32[4,4] abs(x), novelty=1": "'novelty' is not known",
    "f32[4,4] cholesky(x), lower=true": "'cholesky' is not known",
    "pred[4,4] compare(x, x), direction=LT, type=TOTALORDER": "--version",
    "pred[4,4] compare(x, x)": "lacks direction",
}
