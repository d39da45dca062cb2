"""Checks the indexing of seeded random inputs against NumPy, or by trying every point."""

from random import Random

import pytest

from tests.support.indexing import (
    body,
    input_to_output,
    of_kind,
    output_to_input,
    points,
    relation,
    results_at,
)
from tests.support.random_hlo import BOTH_WAYS, OPERATIONS, Program, bitcast, reshape, reverse, transpose
from tunecache.hlo.indexing.analysis import outputs_to_parameters, parameters_to_outputs
from tunecache.hlo.indexing.expressions import VariableKind, dimension, runtime, symbol, total
from tunecache.hlo.indexing.intervals import Interval
from tunecache.hlo.indexing.maps import IndexingMap, compose
from tunecache.hlo.indexing.operands import OperandIndexing
from tunecache.hlo.indexing.simplification import remove_unused_symbols, simplify


def build(seed, operations):
    program = Program(Random(seed))
    value = program.parameter(program.sizes())
    for operation in operations:
        if value.bits.size <= 60 and value.bits.ndim <= 4:
            value = operation(program, value)
    return program, value


def assert_reads_agree(program, value):
    ((_, _, reads),) = outputs_to_parameters(body(*program.lines))
    elements = set(program.elements)
    numbers = {number for number, _ in elements}
    actual = {
        (number, index, target)
        for number in numbers & reads.keys()
        for indexing in reads[number]
        for index, target in relation(indexing, program.data)
    }
    # As in XLA, the map into an update runs past its edges.
    if any("dynamic-update-slice" in line for line in program.lines):
        actual = {read for read in actual if (read[0], read[2]) in elements}
    assert actual == program.reads(value), "\n".join(program.lines)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_operation_reads_what_numpy_reads(operation):
    for seed in range(20):
        assert_reads_agree(*build(seed, [operation]))


@pytest.mark.parametrize("batch", range(4))
def test_fusion_reads_what_numpy_reads(batch):
    for seed in range(batch * 50, batch * 50 + 50):
        assert_reads_agree(*build(seed, Random(-seed).choices(OPERATIONS, k=4)))


def test_long_chain_of_rearrangements_reads_what_numpy_reads():
    for seed in range(60):
        assert_reads_agree(*build(seed, Random(-seed).choices([reshape, bitcast, transpose, reverse], k=7)))


@pytest.mark.parametrize("operation", BOTH_WAYS)
def test_forward_map_is_the_inverse_of_the_backward_map(operation):
    for seed in range(20):
        root = body(*build(seed, [operation])[0].lines).root
        for number, (backward,) in enumerate(output_to_input(root)):
            (forward,) = input_to_output(root, number)
            assert relation(forward) == {(target, index) for index, target in relation(backward)}


def test_fusions_forward_maps_are_the_inverse_of_what_numpy_reads():
    for seed in range(100):
        program, value = build(seed, Random(-seed).choices(BOTH_WAYS, k=4))
        inverted = {
            (number, output_index, input_index)
            for number, _, _, feeds in parameters_to_outputs(body(*program.lines))
            if number in {number for number, _ in program.elements}
            for indexing in feeds.get((), ())
            for input_index, output_index in relation(indexing)
        }
        assert inverted == program.reads(value), "\n".join(program.lines)


def random_expression(random, depth):
    if not depth or random.random() < 0.2:
        return random.choice([dimension(0), dimension(1), symbol(0), symbol(1), runtime(0)])
    parts = (
        random_expression(random, depth - 1) * random.choice([1, 1, 1, -1, 2, 3, 4, -6]) for _ in range(2)
    )
    inner, divisor = total(parts) + random.randint(-4, 4), random.choice([2, 3, 4, 6, 12])
    digits = inner // divisor % 3 * divisor + inner % divisor
    return random.choice([inner, inner // divisor, inner % divisor, digits])


def random_map(random):
    def interval(width):
        low = random.randint(-4, 3)
        return Interval(low, low + random.randint(0, width))

    return IndexingMap(
        results=(random_expression(random, 3), random_expression(random, 1)),
        dimensions=(interval(7), interval(3)),
        symbols=(interval(2), interval(2)),
        runtime_variables=(interval(1),),
        constraints=frozenset(
            (random_expression(random, random.randint(1, 2)), interval(8))
            for _ in range(random.randint(0, 2))
        ),
    )


def meaning(indexing_map):
    """Return the map's relation for all values of its runtime variables."""
    return {
        (
            of_kind(VariableKind.DIMENSION, values),
            of_kind(VariableKind.RUNTIME, values),
            results_at(indexing_map, values),
        )
        for values in points(indexing_map)
    }


def test_simplification_keeps_the_meaning():
    maps = [random_map(Random(seed)) for seed in range(400)]
    for original in maps:
        assert meaning(simplify(original)) == meaning(original), original
    assert sum(simplify(indexing_map).size < indexing_map.size for indexing_map in maps) > 300


def test_removing_unused_symbols_keeps_the_meaning():
    removals = 0
    for seed in range(400):
        original = simplify(random_map(Random(seed)))
        trimmed = remove_unused_symbols(original)
        kept = slice(len(trimmed.runtime_variables))
        assert meaning(trimmed) == {(index, fixed[kept], to) for index, fixed, to in meaning(original)}
        removals += len(trimmed.bounds) < len(original.bounds)
    assert removals > 100


def test_composition_is_that_of_the_relations():
    def without_runtime(indexing_map):
        fixed = {runtime(0).atom: dimension(0)}
        constraints = frozenset((left.substitute(fixed), limits) for left, limits in indexing_map.constraints)
        results = tuple(result.substitute(fixed) for result in indexing_map.results)
        return IndexingMap(results, indexing_map.dimensions, indexing_map.symbols, (), constraints)

    related = 0
    for seed in range(100):
        first, second = (without_runtime(random_map(Random(seed + offset))) for offset in (0, 1000))
        there, onward = relation(OperandIndexing(first)), relation(OperandIndexing(second))
        expected = {(start, end) for start, middle in there for origin, end in onward if middle == origin}
        assert relation(OperandIndexing(compose(first, second))) == expected
        related += bool(expected)
    assert related > 5
