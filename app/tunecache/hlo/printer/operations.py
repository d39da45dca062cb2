"""Lists the operations that can be printed, with a normalizer for each attribute, in XLA's order."""

from collections.abc import Mapping

from tunecache.hlo.printer import attributes
from tunecache.hlo.printer.attributes import Normalizer, integer, integers, matching, optional

_WITHOUT_ATTRIBUTES = """
    abs add add-dependency after-all and atan2 bitcast bitcast-convert call ceil clamp complex constant
    convert copy count-leading-zeros divide dynamic-update-slice floor fma imag is-finite maximum minimum
    mulhi multiply negate not or parameter partition-id popcnt power real remainder replica-id reshape
    round-nearest-afz round-nearest-even select shift-left shift-right-arithmetic shift-right-logical sign
    stochastic-convert subtract tuple xor
"""
_WITH_RESULT_ACCURACY = """
    acos acosh asin asinh atanh cbrt cosh cosine erf exp2 exponential exponential-minus-one log log-plus-one
    log2 logistic rsqrt sine sinh sqrt tan tanh
"""

_FLAG = optional(matching("true|false"), "false")
_LIST_IF_ANY = optional(integers, "{}")
_DIM_LABELS = matching(r"[bf0-9]+_[io0-9]+->[bf0-9]+")
_INDEX = r"\{(?:[0-9]+(?:,[0-9]+)*)?\}"
_ALIAS = rf"{_INDEX}: \([0-9]+, {_INDEX}\)"
_ALIASING = optional(matching(rf"\{{(?:{_ALIAS}(?:, {_ALIAS})*)?\}}"), "{}")
_PRECISION: dict[str, Normalizer] = {
    "operand_precision": attributes.precisions,
    "algorithm": optional(matching(r"unset|dot_[a-z0-9_]+"), "unset"),
}
_DOT_DIMENSIONS: dict[str, Normalizer] = {
    "lhs_batch_dims": _LIST_IF_ANY,
    "lhs_contracting_dims": integers,
    "rhs_batch_dims": _LIST_IF_ANY,
    "rhs_contracting_dims": integers,
}
_DOT = _DOT_DIMENSIONS | _PRECISION
_GROUP_COUNTS = dict.fromkeys(("feature_group_count", "batch_group_count"), optional(integer, "1"))

OWN_ATTRIBUTES: Mapping[str, Mapping[str, Normalizer]] = {
    **{opcode: {} for opcode in _WITHOUT_ATTRIBUTES.split()},
    **{
        opcode: {"result_accuracy": optional(attributes.accuracy, "{mode=default}")}
        for opcode in _WITH_RESULT_ACCURACY.split()
    },
    **{opcode: {"dimensions": integers} for opcode in ("broadcast", "concatenate", "reduce", "reverse")},
    "compare": {
        "direction": matching("EQ|NE|GE|GT|LE|LT"),
        "type": optional(matching("TOTALORDER")),
        "order": optional(matching("TOTAL")),
    },
    "convolution": {
        "window": attributes.window,
        "dim_labels": _DIM_LABELS,
        **_GROUP_COUNTS,
        "convolution_kind": optional(matching("fprop|dgrad|wgrad")),
        **_PRECISION,
    },
    "custom-call": {
        "window": attributes.window,
        "dim_labels": optional(_DIM_LABELS),
        **_GROUP_COUNTS,
        "operand_precision": attributes.precisions,
        "custom_call_target": attributes.string,
        "custom_call_has_side_effect": _FLAG,
        "output_to_operand_aliasing": _ALIASING,
        "api_version": optional(matching("API_VERSION_[A-Z_]+"), "API_VERSION_ORIGINAL"),
    },
    "dot": _DOT,
    "dynamic-slice": {"dynamic_slice_sizes": integers},
    "fusion": {"kind": matching("kLoop|kInput|kOutput|kCustom"), "output_to_operand_aliasing": _ALIASING},
    "gather": {
        "offset_dims": integers,
        "collapsed_slice_dims": integers,
        "start_index_map": integers,
        "operand_batching_dims": _LIST_IF_ANY,
        "start_indices_batching_dims": _LIST_IF_ANY,
        "index_vector_dim": integer,
        "slice_sizes": integers,
        "indices_are_sorted": _FLAG,
    },
    "get-tuple-element": {"index": integer},
    "iota": {"iota_dimension": integer},
    "map": {"dimensions": integers},
    "pad": {"padding": attributes.padding},
    "ragged-dot": {
        **_DOT_DIMENSIONS,
        "lhs_ragged_dims": integers,
        "rhs_group_dims": _LIST_IF_ANY,
        **_PRECISION,
    },
    "reduce-precision": {"exponent_bits": integer, "mantissa_bits": integer},
    "reduce-window": {"window": attributes.window},
    "scaled-dot": _DOT,
    "slice": {"slice": attributes.slices},
    "sort": {"dimensions": integers, "is_stable": _FLAG},
    "transpose": {"dimensions": integers},
}

# These are printed after an operation's own attributes and its called computation.
COMMON_ATTRIBUTES: Mapping[str, Normalizer] = {
    "sharding": optional(matching(r"\{(?:replicated|manual|maximal device=(?:0|[1-9][0-9]*))\}")),
    "frontend_attributes": attributes.frontend_attributes,
}

CALLEE_ATTRIBUTE: Mapping[str, str] = {
    "fusion": "calls",
    **dict.fromkeys(("call", "map", "reduce", "reduce-window", "sort"), "to_apply"),
}
