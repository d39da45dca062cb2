"""Rules for operations that combine many elements into one: reductions, dots and convolutions."""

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
from tunecache.hlo.indexing.movement import scalar_to_all, unpadding
from tunecache.hlo.indexing.simplification import remove_unused_symbols, simplify
from tunecache.hlo.model import Instruction


def reduce_reads(instruction: Instruction) -> list[IndexingMap]:
    count, data, result = _reduction(instruction)
    kept, reduced = _kept_and_reduced(instruction, data, result)
    index = (
        dimension(kept.index(axis)) if axis in kept else symbol(reduced.index(axis))
        for axis in range(len(data))
    )
    along = map_over(result, index, (data[axis] for axis in reduced))
    return [along] * count + [map_over(result, ())] * count


def reduce_feeds(instruction: Instruction, operand: int) -> IndexingMap:
    count, data, result = _reduction(instruction)
    kept, _ = _kept_and_reduced(instruction, data, result)
    return map_over(data, map(dimension, kept)) if operand < count else scalar_to_all(result)


def _reduction(instruction: Instruction) -> tuple[int, Sizes, Sizes]:
    """How many arrays are reduced together, their sizes, and the sizes of their results."""
    results = [sizes_of(instruction, each) for each in instruction.shape.elements or [instruction.shape]]
    count = len(results)
    operands = operand_sizes(instruction, 2 * count)
    is_sound = operands == [operands[0]] * count + [()] * count and results == [results[0]] * count
    require(instruction, is_sound, "a reduction takes arrays of one size, then a scalar for each")
    return count, operands[0], results[0]


def _kept_and_reduced(instruction: Instruction, data: Sizes, result: Sizes) -> tuple[list[int], list[int]]:
    reduced = sorted(axes(instruction, "dimensions", len(data)))
    kept = [axis for axis in range(len(data)) if axis not in reduced]
    require_sizes(instruction, "the result", result, (data[axis] for axis in kept))
    return kept, reduced


def reduce_window_reads(instruction: Instruction) -> list[IndexingMap]:
    count, data, result = _reduction(instruction)
    frame = window(instruction, len(data))
    require_sizes(instruction, "the result", result, map(WindowAxis.positions, frame, data))
    under = _tidied(_window_map(result, dimensions(len(result)), frame, data))
    return [under] * count + [map_over(result, ())] * count


def _window_map(
    result: Sizes, position: Sequence[Expression], frame: Sequence[WindowAxis], data: Sequence[int]
) -> IndexingMap:
    """To the data under the window at `position`, with a symbol for each of the window's axes."""
    taps = (position[at] * axis.stride + symbol(at) * axis.dilation for at, axis in enumerate(frame))
    around = [axis.padding for axis in frame]
    padded = [padding.padded(size) for padding, size in zip(around, data, strict=True)]
    return compose(map_over(result, taps, (axis.size for axis in frame)), unpadding(padded, around, data))


def dot_reads(instruction: Instruction) -> list[IndexingMap]:
    return _dot_maps(instruction, *operand_sizes(instruction, 2))


def scaled_dot_reads(instruction: Instruction) -> list[IndexingMap]:
    """Each scale covers a block of its operand."""
    operands = operand_sizes(instruction, 4)
    maps = _dot_maps(instruction, *operands[:2])
    for data, scales, read in zip(operands[:2], operands[2:], maps[:2], strict=True):
        pairs = list(zip(data, scales, strict=False))
        is_sound = len(scales) in (0, len(data)) and all(
            0 < few <= many and many % few == 0 for many, few in pairs
        )
        require(instruction, is_sound, "the sizes of a scale must divide those of its operand")
        blocks = (read.results[axis] // (many // few) for axis, (many, few) in enumerate(pairs))
        maps.append(replace(read, results=tuple(blocks)))
    return maps


def _dot_maps(instruction: Instruction, left: Sizes, right: Sizes) -> list[IndexingMap]:
    result = result_sizes(instruction)
    indices, shared_sizes, free_sizes = [], [], list[int]()
    for side, sizes in (("lhs", left), ("rhs", right)):
        batch = axes(instruction, f"{side}_batch_dims", len(sizes))
        summed = axes(instruction, f"{side}_contracting_dims", len(sizes))
        require(instruction, not {*batch} & {*summed}, f"an axis of the {side} is both batch and contracting")
        index = {axis: dimension(at) for at, axis in enumerate(batch)}
        index |= {axis: symbol(at) for at, axis in enumerate(summed)}
        for axis, size in enumerate(sizes):
            if axis not in index:
                index[axis] = dimension(len(batch) + len(free_sizes))
                free_sizes.append(size)
        indices.append([index[axis] for axis in range(len(sizes))])
        shared_sizes.append(([sizes[axis] for axis in batch], [sizes[axis] for axis in summed]))
    require(instruction, shared_sizes[0] == shared_sizes[1], "the batch or contracting axes do not pair up")
    batch_sizes, summed_sizes = shared_sizes[0]
    require_sizes(instruction, "the result", result, batch_sizes + free_sizes)
    return [map_over(result, index, summed_sizes) for index in indices]


def convolution_reads(instruction: Instruction) -> list[IndexingMap]:
    result, operands = result_sizes(instruction), operand_sizes(instruction, 2)
    rank = len(result)
    require(
        instruction, all(len(each) == rank for each in operands), "the operands' ranks are not the result's"
    )
    labels = axis_labels(instruction, rank)
    # Sizes, and below them indices, by label.
    data, kernel, out = (
        dict(zip(*each, strict=True)) for each in zip(labels, [*operands, result], strict=True)
    )
    spatial = [str(axis) for axis in range(rank - 2)]
    frame = window(instruction, len(spatial))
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
    require_sizes(instruction, "the window", [each.size for each in frame], map(kernel.__getitem__, spatial))
    require_sizes(
        instruction, "the image", [out[each] for each in spatial], map(WindowAxis.positions, frame, extent)
    )

    position = dict(zip(labels[2], dimensions(rank), strict=True))
    under = _window_map(result, [position[label] for label in spatial], frame, extent)
    feature, batch_group = symbol(len(frame)), symbol(len(frame) + 1)
    data_index = dict(zip(spatial, under.results, strict=True)) | {
        "f": position["f"] // (out["f"] // feature_groups or 1) * kernel["i"] + feature,
        "b": batch_group * out["b"] + position["b"],
    }
    kernel_index = {"i": feature, "o": position["f"]} | {
        str(at): symbol(at) * -1 + (axis.size - 1) if axis.is_reversed else symbol(at)
        for at, axis in enumerate(frame)
    }
    symbol_sizes = [*(axis.size for axis in frame), kernel["i"], batch_groups]
    return [
        _tidied(
            map_over(result, (data_index[label] for label in labels[0]), symbol_sizes, under.constraints)
        ),
        _tidied(map_over(result, (kernel_index[label] for label in labels[1]), symbol_sizes)),
    ]


def _tidied(raw: IndexingMap) -> IndexingMap:
    return remove_unused_symbols(simplify(raw))[0]
