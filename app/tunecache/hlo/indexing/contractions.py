"""Gives the indexing rules of operations that combine many elements: reductions, dots and convolutions."""

from collections.abc import Sequence
from dataclasses import replace

from tunecache.hlo.indexing.attributes import WindowAxis, axis_labels, window
from tunecache.hlo.indexing.checks import (
    Sizes,
    axes,
    operand_sizes,
    require,
    require_sizes,
    result_sizes,
    sizes_of,
)
from tunecache.hlo.indexing.expressions import Expression, dimension, dimensions, symbol
from tunecache.hlo.indexing.maps import IndexingMap, compose, map_over
from tunecache.hlo.indexing.movement import padded_to_data_map, scalar_feeds_all
from tunecache.hlo.indexing.simplification import remove_unused_symbols, simplify
from tunecache.hlo.model import Instruction


def reduce_reads(instruction: Instruction) -> list[IndexingMap]:
    count, data, result = _reduction_sizes(instruction)
    kept, reduced = _kept_and_reduced(instruction, data, result)
    index = (
        dimension(kept.index(axis)) if axis in kept else symbol(reduced.index(axis))
        for axis in range(len(data))
    )
    data_map = map_over(result, index, (data[axis] for axis in reduced))
    return [data_map] * count + [map_over(result, ())] * count


def reduce_feeds(instruction: Instruction, operand: int) -> IndexingMap:
    count, data, result = _reduction_sizes(instruction)
    kept, _ = _kept_and_reduced(instruction, data, result)
    return map_over(data, map(dimension, kept)) if operand < count else scalar_feeds_all(result)


def _reduction_sizes(instruction: Instruction) -> tuple[int, Sizes, Sizes]:
    """Return how many arrays are reduced together, their sizes, and the sizes of their results."""
    results = [sizes_of(instruction, shape) for shape in instruction.shape.elements or [instruction.shape]]
    count = len(results)
    operands = operand_sizes(instruction, 2 * count)
    is_valid = operands == [operands[0]] * count + [()] * count and results == [results[0]] * count
    require(instruction, is_valid, "a reduction takes arrays of one size, then a scalar for each")
    return count, operands[0], results[0]


def _kept_and_reduced(instruction: Instruction, data: Sizes, result: Sizes) -> tuple[list[int], list[int]]:
    reduced = sorted(axes(instruction, "dimensions", len(data)))
    kept = [axis for axis in range(len(data)) if axis not in reduced]
    require_sizes(instruction, "the result", result, (data[axis] for axis in kept))
    return kept, reduced


def reduce_window_reads(instruction: Instruction) -> list[IndexingMap]:
    count, data, result = _reduction_sizes(instruction)
    window_axes = window(instruction, len(data))
    require_sizes(instruction, "the result", result, map(WindowAxis.positions, window_axes, data))
    window_map = _normalized(_window_map(result, dimensions(len(result)), window_axes, data))
    return [window_map] * count + [map_over(result, ())] * count


def _window_map(
    result: Sizes, position: Sequence[Expression], window_axes: Sequence[WindowAxis], data: Sequence[int]
) -> IndexingMap:
    """Map an output index to the data under the window at `position`, with a symbol for each window axis."""
    window_index = (
        position[number] * axis.stride + symbol(number) * axis.dilation
        for number, axis in enumerate(window_axes)
    )
    paddings = [axis.padding for axis in window_axes]
    padded = [padding.padded(size) for padding, size in zip(paddings, data, strict=True)]
    return compose(
        map_over(result, window_index, (axis.size for axis in window_axes)),
        padded_to_data_map(padded, paddings, data),
    )


def dot_reads(instruction: Instruction) -> list[IndexingMap]:
    return _dot_maps(instruction, *operand_sizes(instruction, 2))


def scaled_dot_reads(instruction: Instruction) -> list[IndexingMap]:
    """Return the maps of a dot, followed by those of its scales. Each scale covers a block of its operand."""
    operands = operand_sizes(instruction, 4)
    maps = _dot_maps(instruction, *operands[:2])
    for data, scales, read in zip(operands[:2], operands[2:], maps[:2], strict=True):
        pairs = list(zip(data, scales, strict=False))
        is_valid = len(scales) in (0, len(data)) and all(
            0 < scale_size <= data_size and data_size % scale_size == 0 for data_size, scale_size in pairs
        )
        require(instruction, is_valid, "the sizes of a scale must divide those of its operand")
        blocks = (
            read.results[axis] // (data_size // scale_size)
            for axis, (data_size, scale_size) in enumerate(pairs)
        )
        maps.append(replace(read, results=tuple(blocks)))
    return maps


def _dot_maps(instruction: Instruction, left: Sizes, right: Sizes) -> list[IndexingMap]:
    result = result_sizes(instruction)
    indices = []
    shared_sizes = []
    free_sizes: list[int] = []
    for side, sizes in (("lhs", left), ("rhs", right)):
        batch = axes(instruction, f"{side}_batch_dims", len(sizes))
        contracting = axes(instruction, f"{side}_contracting_dims", len(sizes))
        require(
            instruction, not {*batch} & {*contracting}, f"an axis of the {side} is both batch and contracting"
        )
        index = {axis: dimension(number) for number, axis in enumerate(batch)}
        index |= {axis: symbol(number) for number, axis in enumerate(contracting)}
        for axis, size in enumerate(sizes):
            if axis not in index:
                index[axis] = dimension(len(batch) + len(free_sizes))
                free_sizes.append(size)
        indices.append([index[axis] for axis in range(len(sizes))])
        shared_sizes.append(([sizes[axis] for axis in batch], [sizes[axis] for axis in contracting]))
    require(instruction, shared_sizes[0] == shared_sizes[1], "the batch or contracting axes do not pair up")
    batch_sizes, contracting_sizes = shared_sizes[0]
    require_sizes(instruction, "the result", result, batch_sizes + free_sizes)
    return [map_over(result, index, contracting_sizes) for index in indices]


def convolution_reads(instruction: Instruction) -> list[IndexingMap]:
    result = result_sizes(instruction)
    operands = operand_sizes(instruction, 2)
    rank = len(result)
    require(
        instruction, all(len(sizes) == rank for sizes in operands), "the operands' ranks are not the result's"
    )
    labels = axis_labels(instruction, rank)
    # These dicts hold sizes by axis label. Those further down hold index expressions by axis label.
    data, kernel, out = (
        dict(zip(*labels_and_sizes, strict=True))
        for labels_and_sizes in zip(labels, [*operands, result], strict=True)
    )
    spatial = [str(axis) for axis in range(rank - 2)]
    window_axes = window(instruction, len(spatial))
    feature_groups = instruction.integer("feature_group_count", 1)
    batch_groups = instruction.integer("batch_group_count", 1)
    require(
        instruction,
        min(feature_groups, batch_groups) > 0
        and (data["f"], data["b"], kernel["o"])
        == (kernel["i"] * feature_groups, out["b"] * batch_groups, out["f"])
        and out["f"] % feature_groups == 0,
        "the batch and feature sizes do not fit each other and the group counts",
    )
    extent = [data[label] for label in spatial]
    require_sizes(
        instruction, "the window", [axis.size for axis in window_axes], map(kernel.__getitem__, spatial)
    )
    require_sizes(
        instruction,
        "the image",
        [out[label] for label in spatial],
        map(WindowAxis.positions, window_axes, extent),
    )

    position = dict(zip(labels[2], dimensions(rank), strict=True))
    window_map = _window_map(result, [position[label] for label in spatial], window_axes, extent)
    feature, batch_group = symbol(len(window_axes)), symbol(len(window_axes) + 1)
    data_index = dict(zip(spatial, window_map.results, strict=True)) | {
        "f": position["f"] // (out["f"] // feature_groups or 1) * kernel["i"] + feature,
        "b": batch_group * out["b"] + position["b"],
    }
    kernel_index = {"i": feature, "o": position["f"]} | {
        str(number): symbol(number) * -1 + (axis.size - 1) if axis.is_reversed else symbol(number)
        for number, axis in enumerate(window_axes)
    }
    symbol_sizes = [*(axis.size for axis in window_axes), kernel["i"], batch_groups]
    return [
        _normalized(
            map_over(result, (data_index[label] for label in labels[0]), symbol_sizes, window_map.constraints)
        ),
        _normalized(map_over(result, (kernel_index[label] for label in labels[1]), symbol_sizes)),
    ]


def _normalized(indexing_map: IndexingMap) -> IndexingMap:
    return remove_unused_symbols(simplify(indexing_map))
