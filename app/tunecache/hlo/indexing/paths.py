"""Composes indexing maps along every path through a computation, including through its fusions.

To "read" is to go from a result to its operands, and to "feed" is to go from an operand to a result.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tunecache.core.errors import TooLargeError, errors_at
from tunecache.hlo.indexing import rules
from tunecache.hlo.indexing.checks import require, sizes_of
from tunecache.hlo.indexing.layouts import identity_map
from tunecache.hlo.indexing.operands import UNKNOWN_OPERAND, OperandIndexing, compose_operands
from tunecache.hlo.model import Computation, Instruction, Shape

# This limits the maps of one instruction. Each diamond in a graph can double their number.
MAX_MAPS = 1_024
# This limits the work of one analysis. A step is about one variable or term of one composed map.
MAX_STEPS = 250_000

# An element is the position of an array inside nested tuples. It is empty if the value is not a tuple.
Element = tuple[int, ...]
Reached = dict[Instruction, dict[Element, set[OperandIndexing]]]
# A read is an operand's number, an array of that operand, and a map into it.
Read = tuple[int, Element, OperandIndexing]
# A feed is an array of a result, and a map into it.
Feed = tuple[Element, OperandIndexing]


class Paths:
    """The state of one analysis: its cached results, and how much work it has done."""

    def __init__(self) -> None:
        self._steps = 0
        self._body_reads: dict[tuple[Computation, Element], list[Read]] = {}
        self._body_feeds: dict[tuple[Instruction, Element], list[Feed]] = {}
        self._tuple_feeds: dict[Instruction, dict[tuple[int, Element], list[Feed]]] = {}
        self._compositions: dict[tuple[OperandIndexing, OperandIndexing], OperandIndexing] = {}

    def _reach(self, start: Instruction, element: Element) -> Reached:
        """Return the maps from one array of `start` to each instruction that it depends on."""
        reached: Reached = {start: {element: {_identity(start, element)}}}
        for user in self._users_first(start):
            for own_element, paths in reached.get(user, {}).items():
                for number, operand_element, step in self.reads(user, own_element):
                    operand = user.operands[number]
                    maps = reached.setdefault(operand, defaultdict(set))[operand_element]
                    for path in paths:
                        maps.add(self._extend_path(user, path, step))
                        if len(maps) > MAX_MAPS:
                            raise TooLargeError(f"{operand.name}: it is read in more than {MAX_MAPS:,} ways.")
        return reached

    def reads(self, instruction: Instruction, element: Element) -> list[Read]:
        """Return the maps from one array of the instruction's result to its operands."""
        self._spend_on_rule(instruction)
        if not _shape_at(instruction.shape, element).is_tuple:
            if instruction.opcode in ("tuple", "get-tuple-element"):
                return [_read_through_tuple(instruction, element)]
            # A classic key leaves out the body of a fusion inside it.
            if instruction.opcode == "fusion" and (body := instruction.callee()):
                self._check_fusion(instruction, body)
                return self.parameter_reads(body, element)
            return [(number, (), indexing) for number, indexing in enumerate(rules.reads(instruction))]
        return [(number, (), UNKNOWN_OPERAND) for number in range(len(instruction.operands))]

    def parameter_reads(self, body: Computation, element: Element) -> list[Read]:
        """Return the maps from one array of the computation's root to its parameters."""
        if (body, element) not in self._body_reads:
            # Start below the root's tuple. Otherwise each output would spend steps on all the others.
            start, inner = body.root, element
            while start.opcode == "tuple" and not _shape_at(start.shape, inner).is_tuple:
                number, inner, _ = _read_through_tuple(start, inner)
                start = start.operands[number]
                self._spend(start, 1)
            self._body_reads[body, element] = [
                (instruction.parameter_number, part, indexing)
                for instruction, parts in self._reach(start, inner).items()
                if instruction.parameter_number is not None
                for part, maps in parts.items()
                for indexing in maps
            ]
        return self._body_reads[body, element]

    def output_feeds(self, body: Computation, parameter: Instruction, element: Element) -> list[Feed]:
        """Return the maps from one array of a parameter to the arrays of the computation's root."""
        if (parameter, element) not in self._body_feeds:
            reached: Reached = {parameter: {element: {_identity(parameter, element)}}}
            for user in reversed(self._users_first(body.root)):
                for number, operand in enumerate(user.operands):
                    for operand_element, paths in reached.get(operand, {}).items():
                        for own_element, step in self.feeds(user, number, operand_element):
                            maps = reached.setdefault(user, defaultdict(set))[own_element]
                            maps.update(self._extend_path(user, path, step) for path in paths)
                            if len(maps) > MAX_MAPS:
                                raise TooLargeError(f"{user.name}: it is fed in more than {MAX_MAPS:,} ways.")
            self._body_feeds[parameter, element] = [
                (output, indexing) for output, maps in reached.get(body.root, {}).items() for indexing in maps
            ]
        return self._body_feeds[parameter, element]

    def feeds(self, instruction: Instruction, number: int, element: Element) -> list[Feed]:
        """Return the maps from one array of an operand to the arrays of the instruction's result."""
        if instruction.opcode in ("tuple", "get-tuple-element"):
            return self._feeds_through_tuple(instruction).get((number, element), [])
        self._spend_on_rule(instruction)
        if instruction.opcode == "fusion" and (body := instruction.callee()):
            self._check_fusion(instruction, body)
            feeds = self.output_feeds(body, body.parameters[number], element)
            # The check compares sizes only, so it takes an empty tuple and a scalar for the same shape.
            return [feed for feed in feeds if not _shape_at(instruction.shape, feed[0]).is_tuple]
        step = UNKNOWN_OPERAND if element else OperandIndexing(rules.feeds(instruction, number))
        return [(output, step) for output, _ in arrays_in(instruction.shape)]

    def _feeds_through_tuple(self, instruction: Instruction) -> dict[tuple[int, Element], list[Feed]]:
        """Say where a tuple or a get-tuple-element puts each array, by operand number and position."""
        if instruction not in self._tuple_feeds:
            feeds = {}
            for output, _ in arrays_in(instruction.shape):
                self._spend(instruction, 1)
                number, element, step = _read_through_tuple(instruction, output)
                feeds[number, element] = [(output, step)]
            self._tuple_feeds[instruction] = feeds
        return self._tuple_feeds[instruction]

    def _check_fusion(self, fusion: Instruction, body: Computation) -> None:
        self._spend(fusion, len(body.instructions))
        inside = (body.root, *body.parameters)
        outside = (fusion, *fusion.operands)
        is_valid = len(inside) == len(outside) and all(
            self._same_sizes(fusion, inner.shape, outer.shape)
            for inner, outer in zip(inside, outside, strict=True)
        )
        require(fusion, is_valid, f"the fusion's operands and result do not fit those of {body.name}")

    def _extend_path(
        self, user: Instruction, path: OperandIndexing, step: OperandIndexing
    ) -> OperandIndexing:
        """Compose the map of a path with the map of one more step, which `user` contributes."""
        if user.opcode == "fusion":
            step = _with_outer_sources(step, user)
        self._spend(user, 1 + (path.size + step.size) // 16)
        # Long runs of elementwise operations repeat the same composition many times.
        if (path, step) not in self._compositions:
            with errors_at(user.name):
                composed = compose_operands(path, step)
            self._spend(user, composed.size)
            with errors_at(user.name):
                self._compositions[path, step] = composed.normalized()
        return self._compositions[path, step]

    def _users_first(self, start: Instruction) -> list[Instruction]:
        """List `start` and everything that it depends on, with each instruction before its operands."""
        order = []
        seen = {start}
        stack = [(start, iter(start.operands))]
        while stack:
            user, operands = stack[-1]
            if operand := next((candidate for candidate in operands if candidate not in seen), None):
                seen.add(operand)
                stack.append((operand, iter(operand.operands)))
            else:
                self._spend(user, 1 + len(user.operands))
                order.append(stack.pop()[0])
        return order[::-1]

    def _same_sizes(self, fusion: Instruction, first: Shape, second: Shape) -> bool:
        self._spend(fusion, 1)
        return (first.dimensions, len(first.elements)) == (second.dimensions, len(second.elements)) and all(
            self._same_sizes(fusion, *pair) for pair in zip(first.elements, second.elements, strict=True)
        )

    def _spend_on_rule(self, instruction: Instruction) -> None:
        """Charge in advance for the most expensive rule, a reshape, which is quadratic in the rank."""
        rank = max(len(value.shape.dimensions) for value in (instruction, *instruction.operands))
        self._spend(instruction, len(instruction.operands) * (1 + rank * rank // 4))

    def _spend(self, instruction: Instruction, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise TooLargeError(f"{instruction.name}: the indexing takes more than {MAX_STEPS:,} steps.")


def arrays_in(shape: Shape, element: Element = ()) -> Iterator[tuple[Element, Shape]]:
    """Yield the position and shape of each array in `shape`, however deeply its tuples are nested."""
    if not shape.is_tuple:
        yield element, shape
    for number, inner in enumerate(shape.elements):
        yield from arrays_in(inner, (*element, number))


def _shape_at(shape: Shape, element: Element) -> Shape:
    for number in element:
        shape = shape.elements[number]
    return shape


def _identity(instruction: Instruction, element: Element) -> OperandIndexing:
    shape = _shape_at(instruction.shape, element)
    if shape.is_tuple or shape.dynamic:
        return UNKNOWN_OPERAND
    sizes_of(instruction, shape)
    return OperandIndexing(identity_map(shape))


def _read_through_tuple(instruction: Instruction, element: Element) -> Read:
    """Find the operand array that a tuple or a get-tuple-element passes on, unchanged, as `element`."""
    if instruction.opcode == "tuple":
        require(instruction, element and element[0] < len(instruction.operands), "an operand is missing")
        number, inner = element[0], element[1:]
    else:
        require(instruction, len(instruction.operands) == 1, "get-tuple-element takes one operand")
        number, inner = 0, (instruction.integer("index"), *element)
    shape = instruction.operands[number].shape
    for index in inner:
        require(instruction, 0 <= index < len(shape.elements), f"its operand has no element {index}")
        shape = shape.elements[index]
    is_valid = not shape.is_tuple and shape.dimensions == _shape_at(instruction.shape, element).dimensions
    require(instruction, is_valid, "the result's shape does not fit its operand's")
    return number, inner, _identity(instruction, element)


def _with_outer_sources(step: OperandIndexing, fusion: Instruction) -> OperandIndexing:
    """Replace each source that is a parameter of the fusion's body with the fusion's matching operand."""
    sources = (
        source
        if (number := source.instruction.parameter_number) is None
        else replace(source, instruction=fusion.operands[number])
        for source in step.sources
    )
    return replace(step, sources=tuple(sources))
