"""Prints the two texts by which XLA looks an instruction up: the classic key, and the text to fingerprint."""

import re
from collections.abc import Iterator, Mapping

from tunecache.core.errors import InvalidInputError, excerpt
from tunecache.core.limits import Limits
from tunecache.hlo.backend_config import config_text
from tunecache.hlo.errors import UncertainTextError
from tunecache.hlo.model import Computation, Instruction, Shape
from tunecache.hlo.origins import parse_origin
from tunecache.hlo.printer.attributes import Normalizer
from tunecache.hlo.printer.comparisons import Dialect, comparison_attributes
from tunecache.hlo.printer.constants import constant_text
from tunecache.hlo.printer.operations import CALLEE_ATTRIBUTE, COMMON_ATTRIBUTES, OWN_ATTRIBUTES
from tunecache.hlo.shapes import shape_text

# This matches tiles, element size and memory space, in XLA's order and without the zeros that it omits.
_LAYOUT_DETAILS = re.compile(r"(?:T(?:\([1-9]\d*(?:,[1-9]\d*)*\))+)?(?:E\([1-9]\d*\))?(?:S\([1-9]\d*\))?")
_HANDLED_SEPARATELY = frozenset({"origin", "backend_config", "metadata"})


def classic_text(instruction: Instruction, limits: Limits, dialect: Dialect) -> str:
    """Print a classic key: only the body of a fusion, or any other instruction on one line.

    This raises UncertainTextError if XLA might print something else.
    """
    if instruction.opcode == "fusion":
        return _Printer(limits, dialect, for_fingerprint=False).body(_callee(instruction), "")
    return fingerprint_text(instruction, limits, dialect)


def fingerprint_text(instruction: Instruction, limits: Limits, dialect: Dialect) -> str:
    """Print the instruction with every computation that it calls and every backend_config.

    This raises UncertainTextError if XLA might print something else.
    """
    return _Printer(limits, dialect, for_fingerprint=True).line(instruction, {}, "")


def _post_order(computation: Computation) -> list[Instruction]:
    """Order the instructions as XLA does.

    The search goes depth first from each unused instruction, and visits control predecessors before operands.
    """
    used = {operand for instruction in computation.instructions for operand in instruction.operands}
    stack = [(candidate, False) for candidate in reversed(computation.instructions) if candidate not in used]
    ordered = []
    seen = set()
    while stack:
        instruction, finished = stack.pop()
        if finished:
            ordered.append(instruction)
        elif instruction not in seen:
            seen.add(instruction)
            stack.append((instruction, True))
            stack += [
                (candidate, False)
                for candidate in (*instruction.operands[::-1], *instruction.control_predecessors)
            ]
    return ordered


class _Printer:
    """Prints one key, and keeps its total size within a limit."""

    def __init__(self, limits: Limits, dialect: Dialect, *, for_fingerprint: bool) -> None:
        self._dialect = dialect
        self._limits = limits
        self._for_fingerprint = for_fingerprint  # This adds called computations and backend configs.
        self._size = 0
        self._bodies: dict[tuple[Computation, str], str] = {}

    def body(self, computation: Computation, indent: str) -> str:
        """Print a computation. Reusing its text makes calls that double at each level fail quickly."""
        if (computation, indent) in self._bodies:
            # No real kernel has as much repeated text as a whole key may have.
            return self._count(self._bodies[computation, indent], weight=8)
        text = self._bodies[computation, indent] = self._print_body(computation, indent)
        return text

    def _print_body(self, computation: Computation, indent: str) -> str:
        names = {instruction: f"tmp_{number}" for number, instruction in enumerate(_post_order(computation))}
        inner = f"{indent}  "
        lines = []
        for instruction, name in names.items():
            marker = "ROOT " if instruction is computation.root else ""
            lines.append(f"{inner}{marker}{name} = {self.line(instruction, names, inner)}\n")
        return f"{indent}{{\n{''.join(lines)}{indent}}}"

    def line(self, instruction: Instruction, names: Mapping[Instruction, str], indent: str) -> str:
        try:
            head = self._head(instruction, names)
            written = instruction.attributes
            if instruction.opcode == "compare":
                written = comparison_attributes(instruction, self._dialect)
            elif instruction.opcode == "map":
                # XLA prints every dimension of the result, whichever ones the text lists.
                dimensions = ",".join(map(str, range(len(instruction.shape.dimensions))))
                written = {**written, "dimensions": f"{{{dimensions}}}"}
            before = _normalized_attributes(written, OWN_ATTRIBUTES[instruction.opcode])
            after = [
                *_normalized_attributes(written, COMMON_ATTRIBUTES),
                *self._origin_and_config(instruction),
            ]
        except UncertainTextError as error:
            raise error.at(excerpt(instruction.name)) from None
        if self._for_fingerprint and (attribute := CALLEE_ATTRIBUTE.get(instruction.opcode)):
            before.append(f"{attribute}=\n{self.body(_callee(instruction), indent)}")
        return ", ".join([head, *before, *after])

    def _head(self, instruction: Instruction, names: Mapping[Instruction, str]) -> str:
        _check_known(instruction)
        _check_compact_element(instruction)
        if instruction.literal is not None:
            inside = self._count(constant_text(instruction.shape, instruction.literal))
        elif instruction.parameter_number is not None:
            inside = str(instruction.parameter_number)
        else:
            operands = (
                self._shape(operand.shape) + (f" {names[operand]}" if names else "")
                for operand in instruction.operands
            )
            inside = ", ".join(operands)
        return f"{self._shape(instruction.shape)} {instruction.opcode}({inside})"

    def _shape(self, shape: Shape) -> str:
        _check_layouts(shape)
        return self._count(shape_text(shape))

    def _count(self, text: str, weight: int = 1) -> str:
        """Count `text` against the size limit, and return it.

        A computation is printed again for each call, so a short module could produce a text of any length.
        """
        self._size += weight * len(text)
        if self._size > 8 * self._limits.max_item_bytes:
            raise UncertainTextError("the text is far longer than a key may be.")
        return text

    def _origin_and_config(self, instruction: Instruction) -> Iterator[str]:
        self._count("".join(text for name, text in instruction.attributes.items() if name != "metadata"))
        if "origin" in instruction.attributes:
            yield f"origin={_origin_text(instruction.attributes['origin'], self._limits)}"
        elif instruction.opcode == "get-tuple-element" and any(
            map(_is_tuple_of_origins, instruction.operands)
        ):
            raise UncertainTextError("XLA's parser would infer an origin for it. Write that origin out.")
        if self._for_fingerprint and (
            config := config_text(instruction.attributes.get("backend_config", ""))
        ):
            yield f"backend_config={config}"


def _callee(instruction: Instruction) -> Computation:
    attribute = CALLEE_ATTRIBUTE[instruction.opcode]
    if callee := instruction.callee(attribute):
        return callee
    raise UncertainTextError(f"{excerpt(instruction.name)}: it lacks {attribute}=.")


def _check_known(instruction: Instruction) -> None:
    own = OWN_ATTRIBUTES.get(instruction.opcode)
    if own is None:
        raise UncertainTextError(f"how XLA prints {excerpt(instruction.opcode)} is not known.")
    unknown = instruction.attributes.keys() - own.keys() - COMMON_ATTRIBUTES.keys() - _HANDLED_SEPARATELY
    unknown |= instruction.called.keys() - {CALLEE_ATTRIBUTE.get(instruction.opcode)}
    if unknown:
        raise UncertainTextError(f"how XLA prints the attribute {excerpt(min(unknown))} is not known.")


def _check_compact_element(instruction: Instruction) -> None:
    """Refuse an element that is written `x#0` if it may have hidden attributes.

    That notation shows none, but the element probably has those that it inherits from `x`.
    """
    if "#" in instruction.name and instruction.operands[0].attributes.keys() & {"origin", *COMMON_ATTRIBUTES}:
        raise UncertainTextError("it may hide attributes. Dump with --xla_dump_compact_gte=false.")


def _check_layouts(shape: Shape) -> None:
    if not _LAYOUT_DETAILS.fullmatch(shape.layout_details):
        raise UncertainTextError(f"XLA may normalize {excerpt(shape.layout_details)} in a layout.")
    for element in shape.elements:
        _check_layouts(element)


def _normalized_attributes(attributes: Mapping[str, str], normalizers: Mapping[str, Normalizer]) -> list[str]:
    printed = []
    for name, normalize in normalizers.items():
        written = attributes.get(name, "")
        try:
            value = normalize(written)
        except ValueError:
            problem = f"XLA may normalize {name}={excerpt(written)}." if written else f"it lacks {name}=."
            raise UncertainTextError(problem) from None
        if value is not None:
            printed.append(f"{name}={value}")
    return printed


def _origin_text(written: str, limits: Limits) -> str:
    try:
        origin = parse_origin(written, limits)
    except InvalidInputError as error:
        raise UncertainTextError(f"its origin cannot be read: {error}") from None
    if origin.hierarchy is not None or "\\" in origin.text:
        raise UncertainTextError(f"releases differ in how they print the origin {excerpt(written)}.")
    return origin.text


def _is_tuple_of_origins(instruction: Instruction) -> bool:
    return instruction.opcode == "tuple" and any(
        "origin" in operand.attributes for operand in instruction.operands
    )
