import pytest

from tests.support.indexing import (
    bare_maps,
    body,
    flat,
    input_to_output,
    operation,
    output_to_input,
    relation,
    texts,
)
from tunecache.core.errors import InvalidInputError
from tunecache.hlo.indexing.analysis import outputs_to_parameters
from tunecache.hlo.indexing.expressions import constant, dimension, dimensions, runtime, symbol
from tunecache.hlo.indexing.intervals import ZERO, Interval
from tunecache.hlo.indexing.layouts import (
    bitcast_map,
    delinearize_in_bounds,
    identity_map,
    linearize,
    logical_to_physical,
    physical_to_logical,
    row_major,
)
from tunecache.hlo.indexing.maps import UNKNOWN, IndexingMap, compose, map_over
from tunecache.hlo.indexing.operands import (
    OperandIndexing,
    RuntimeSource,
    compose_operands,
)
from tunecache.hlo.indexing.report import inputs_report
from tunecache.hlo.indexing.simplification import remove_unused_symbols, simplify

d0, d1 = dimensions(2)
s0, s1 = symbol(0), symbol(1)


def without_domains(maps):
    """Return the text of each map without its domain."""
    return [text.partition(",\n")[0] for text in texts(maps)]


def parameter_maps(*lines):
    ((_, _, reads),) = outputs_to_parameters(body(*lines))
    return reads


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        (d0 + s0 * 3 - 1, "s0 * 3 + d0 - 1"),
        (d0 * -1 + 7, "-d0 + 7"),
        (d0 * 4 - runtime(0) * 2, "d0 * 4 - rt0 * 2"),
        ((d0 + 1) // 2 * 5 + d1 % 3, "((d0 + 1) floordiv 2) * 5 + d1 mod 3"),
        (d0 // 2 % 3 * -1, "-((d0 floordiv 2) mod 3)"),
        (constant(-7) // 2 + constant(-7) % 2 + d0 - d0, "-3"),
    ],
)
def test_expression_prints_in_xlas_notation(expression, text):
    assert str(expression) == text


def test_indexing_prints_bounds_constraints_and_sources():
    fused = body(
        "data = f32[5] parameter(0)",
        "at = s32[] parameter(1)",
        "zero = f32[] constant(0)",
        "spread = f32[9] pad(data, zero), padding=0_0_1",
        "part = f32[6] dynamic-slice(spread, at), dynamic_slice_sizes={6}",
        "sums = f32[4] reduce-window(part, zero), window={size=3}",
    )
    ((_, _, reads),) = outputs_to_parameters(fused)
    assert texts(reads[0]) == [
        "(d0)[s0]{rt0} -> ((d0 + s0 + rt0) floordiv 2),\n"
        "domain: d0 in [0, 3], s0 in [0, 2], rt0 in [0, 3], (d0 + s0 + rt0) mod 2 in [0, 0]\n"
        "runtime variables:\n"
        "rt0: parameter(1); (d0)[s0] -> (),\n"
        "domain: d0 in [0, 3], s0 in [0, 2]"
    ]
    assert [*map(texts, output_to_input(operation("f32[] add(f32[], f32[])")))] == [["() -> ()"]] * 2


def test_constraints_become_bounds_or_vanish_or_empty_the_map():
    def constrained(expression, limits):
        return flat(simplify(map_over([20], [d0], constraints=[(expression, limits)])))

    assert constrained((d0 * -3 + 40) // 2, Interval(2, 8)) == "(d0) -> (d0), domain: d0 in [8, 12]"
    assert constrained(d0 % 7, Interval(0, 6)) == "(d0) -> (d0), domain: d0 in [0, 19]"
    assert constrained((d0 + 1) % 6, ZERO) == "(d0) -> (d0), domain: d0 in [5, 17], (d0 + 1) mod 6 in [0, 0]"
    assert constrained(d0 * 2, Interval(5, 5)) == "KNOWN EMPTY"


def test_constraint_on_an_unused_symbol_goes_only_if_it_can_be_met():
    possible, impossible = (
        map_over([3], [d0], [8], [(s0 * 2 % 4, Interval(position, position))]) for position in (2, 3)
    )
    assert remove_unused_symbols(possible) == map_over([3], [d0])
    assert remove_unused_symbols(impossible) == impossible


@pytest.mark.parametrize(
    "shapes",
    [
        [[360], [6, 60], [360]],
        [[6, 60], [8, 45], [4, 9, 10], [6, 60]],
        [[3, 4, 30], [360], [5, 2, 6, 6], [3, 4, 30]],
    ],
)
def test_reshapes_that_end_where_they_began_are_the_identity(shapes):
    steps = [
        f"v{position + 1} = f32{sizes} reshape(v{position})" for position, sizes in enumerate(shapes[1:])
    ]
    reads = parameter_maps(f"v0 = f32{shapes[0]} parameter(0)", *steps)
    assert bare_maps(reads[0]) == {identity_map(row_major(shapes[0]))}


def test_composition_numbers_the_second_maps_symbols_first():
    composed = compose(map_over([2], [d0 + s0], [3]), map_over([3], [d0, s0], [9]))
    assert flat(composed) == (
        "(d0)[s0, s1] -> (d0 + s1, s0), domain: d0 in [0, 1], s0 in [0, 8], s1 in [0, 2], d0 + s1 in [0, 2]"
    )
    assert compose(composed, UNKNOWN) == compose(UNKNOWN, composed) == UNKNOWN
    with pytest.raises(InvalidInputError, match="2 results cannot feed one of 1 dimensions"):
        compose(composed, composed)


def test_offsets_and_indices_convert_both_ways():
    assert str(linearize([2, 3, 4], dimensions(3))) == "d0 * 12 + d1 * 4 + d2"
    assert delinearize_in_bounds([1, 2, 3, 4], d0) == [constant(0), d0 // 12, d0 // 4 % 3, d0 % 4]
    assert delinearize_in_bounds([2, 0], d0) == [constant(0)] * 2


def test_layout_maps_order_axes_from_major_to_minor():
    copy = operation("f32[2,3,4]{1,0,2} copy(f32[2,3,4]{0,1,2})")
    there, back = logical_to_physical(copy.shape), physical_to_logical(copy.shape)
    assert there == map_over([2, 3, 4], map(dimension, [2, 0, 1]))
    assert simplify(compose(there, back)) == identity_map(copy.shape)
    assert bitcast_map(row_major([4, 6]), copy.shape) == map_over([4, 6], [d1 // 3, d1 % 3, d0])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("f32[3] select(pred[], f32[3], f32[3])", ["(d0) -> ()", "(d0) -> (d0)", "(d0) -> (d0)"]),
        ("f32[3] map(f32[3]), dimensions={0}", ["(d0) -> (d0)"]),
        ("s32[3] bitcast-convert(f32[3])", ["(d0) -> (d0)"]),
        ("f32[3] get-tuple-element((s8[], f32[3])), index=1", ["(d0) -> (d0)"]),
        ("f32[0,3] reshape(f32[5,0])", ["KNOWN EMPTY"]),
        ("s32[3] iota(), iota_dimension=0", []),
        (
            "f32[2] scaled-dot(f8e5m2[2,64], f8e5m2[64], f32[2,2], f32[]), "
            "lhs_contracting_dims={1}, rhs_contracting_dims={0}",
            [f"(d0)[s0] -> ({index})" for index in ("d0, s0", "s0", "d0, s0 floordiv 32", "")],
        ),
    ],
)
def test_rule_gives_its_maps(text, expected):
    assert [head for maps in output_to_input(operation(text)) for head in without_domains(maps)] == expected


@pytest.mark.parametrize(
    "text",
    [
        "f32[3] sort(f32[3]), dimensions={0}",
        "(f32[3]) copy((f32[3]))",
        "f32[3] fusion(f32[3]), kind=kLoop",
        "u8[3,4] bitcast-convert(f32[3])",
        "u8[12] bitcast(f32[3])",
        "f32[64] bitcast(f32[8,8]{1,0:T(4,4)})",
        "f32[<=3] reverse(f32[<=3]), dimensions={0}",
        "f32[2] dynamic-slice(f32[3], s32[1]), dynamic_slice_sizes={2}",
        "f32[2] gather(f32[3], s32[2,1]), collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1",
    ],
)
def test_operation_without_a_rule_is_unknown(text):
    root = operation(text)
    assert [texts(maps) for maps in output_to_input(root)] == [["unknown indexing"]] * len(root.operands)


def test_forward_maps_of_scalars_reach_every_element():
    def forward(text, operand=0):
        return [indexing.map for indexing in input_to_output(operation(text), operand)]

    everywhere = map_over([], [s0], [3])
    reduction = "(f32[3], s8[3]) reduce(f32[3,4], s8[3,4], f32[], s8[]), dimensions={1}"
    assert forward(reduction, 3) == [everywhere] * 2
    assert forward("f32[3] clamp(f32[], f32[3], f32[])") == [everywhere]
    assert forward("(f32[], f32[2]) tuple(f32[], f32[2])", 1) == [map_over([2], [d0])]
    assert forward("f32[] dot(f32[], f32[])") == [UNKNOWN]


def test_inputs_are_followed_through_tuples_and_fusions_to_each_output():
    report = inputs_report(
        body(
            "pair = (f32[2], f32[3]) parameter(0)",
            "unused = f32[] parameter(1)",
            "first = get-tuple-element(pair), index=0",
            "second = get-tuple-element(pair), index=1",
            "fused = f32[3] fusion(second), calls={ p = f32[3] parameter(0) \n"
            "r = f32[3] reverse(p), dimensions={0} }",
            "sorted = f32[2] sort(first), dimensions={0}",
            "out = tuple(fused, first, sorted)",
        )
    )
    assert [(item["parameter"], item["element"], item["name"], item["shape"]) for item in report] == [
        (0, [0], "pair", "f32[2]{0}"),
        (0, [1], "pair", "f32[3]{0}"),
        (1, [], "unused", "f32[]"),
    ]
    assert [item["feeds"] for item in report] == [
        [
            {"output": [1], "shape": "f32[2]{0}", "maps": ["(d0) -> (d0),\ndomain: d0 in [0, 1]"]},
            {"output": [2], "shape": "f32[2]{0}", "maps": ["unknown indexing"]},
        ],
        [{"output": [0], "shape": "f32[3]{0}", "maps": ["(d0) -> (-d0 + 2),\ndomain: d0 in [0, 2]"]}],
        [],
    ]


def test_unknown_operation_affects_only_the_paths_through_it():
    reads = parameter_maps(
        "a = f32[3] parameter(0)",
        "b = f32[3] parameter(1)",
        "unused = f32[3] parameter(2)",
        "negated = f32[3] negate(a)",
        "sorted = f32[3] sort(negated), dimensions={0}",
        "sum = f32[3] add(sorted, b)",
    )
    assert {number: without_domains(maps) for number, maps in reads.items()} == {
        0: ["unknown indexing"],
        1: ["(d0) -> (d0)"],
    }


def test_each_output_of_a_fusion_reads_its_own_operands():
    fusion = operation(
        "(f32[3], f32[2]) fusion(f32[3], f32[4]), calls={\n"
        "a = f32[3] parameter(0) \n b = f32[4] parameter(1) \n"
        "half = f32[2] slice(b), slice={[1:4:2]} \n both = (f32[3], f32[2]) tuple(a, half) }"
    )
    assert [[without_domains(maps) for maps in output_to_input(fusion, output)] for output in (0, 1)] == [
        [["(d0) -> (d0)"], []],
        [[], ["(d0) -> (d0 * 2 + 1)"]],
    ]


def test_offset_in_a_nested_fusion_is_traced_to_the_outer_instruction():
    inner = (
        "{ x = f32[9] parameter(1) \n i = s32[] parameter(0) \n"
        "y = f32[2] dynamic-slice(x, i), dynamic_slice_sizes={2} }"
    )
    reads = parameter_maps(
        "data = f32[9] parameter(0)",
        "start = s32[] parameter(1)",
        "doubled = s32[] add(start, start)",
        f"one = f32[2] fusion(start, data), calls={inner}",
        f"other = f32[2] fusion(doubled, data), calls={inner}",
        "sum = f32[2] add(one, other)",
    )
    assert {indexing.sources[0].instruction.name for indexing in reads[0]} == {"start", "doubled"}
    assert len(bare_maps(reads[0])) == 1


def test_offset_keeps_the_bounds_that_it_is_clamped_to():
    (read,) = parameter_maps(
        "data = f32[1] parameter(0)",
        "at = s32[] parameter(1)",
        "zero = f32[] constant(0)",
        "wide = f32[4] pad(data, zero), padding=3_0",
        "one = f32[1] dynamic-slice(wide, at), dynamic_slice_sizes={1}",
    )[0]
    assert [position for position in range(-1, 6) if relation(read, {"at": {(): position}})] == [3, 4, 5]


@pytest.mark.parametrize(("axis", "index"), [(0, "d0 + d1"), (1, "d1")])
def test_iota_indices_replace_their_runtime_variable(axis, index):
    reads = parameter_maps(
        "data = f32[9] parameter(0)",
        f"rows = s32[4,1] iota(), iota_dimension={axis}",
        "out = f32[4,2] gather(data, rows), offset_dims={1}, start_index_map={0}, index_vector_dim=1, "
        "slice_sizes={2}",
    )
    assert without_domains(reads[0]) == [f"(d0, d1) -> ({index})"]


def test_all_gather_says_which_replica_holds_an_element():
    lines = ["share = f32[4] parameter(0)", "whole = f32[8] all-gather(share), dimensions={0}"]
    assert [*map(flat, parameter_maps(*lines, "rows = f32[2,4] reshape(whole)")[0])] == [
        "(d0, d1) -> (d1), domain: d0 in [0, 1], d1 in [0, 3] "
        "replica id: (d0, d1) -> (d0), domain: d0 in [0, 1], d1 in [0, 3]"
    ]
    assert texts(parameter_maps(*lines, "x = f32[16] all-gather(whole), dimensions={0}")[0]) == [
        "unknown indexing"
    ]


def test_sources_stay_with_their_variables():
    def moving(source, max_offset):
        main = IndexingMap(
            (d0 + runtime(0),), (Interval(0, 99),), (Interval(0, 1),), (Interval(0, max_offset),)
        )
        return OperandIndexing(main, (RuntimeSource(source, map_over([100], [])),))

    near, far = operation("s32[] add(s32[], s32[])").operands
    both = compose_operands(moving(near, 5), moving(far, 0))
    assert len(both.sources) == len(both.map.runtime_variables)
    assert [source.instruction for source in both.sources] == [far, near]
    trimmed = both.normalized()
    assert [source.instruction for source in trimmed.sources] == [near]
    assert trimmed.map.runtime_variables == (Interval(0, 5),)
