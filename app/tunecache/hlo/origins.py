"""Parses and creates origins.

An origin is XLA's original value: it says which values of the unoptimized module an instruction's result
equals.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from tunecache.core.errors import errors_at, excerpt
from tunecache.core.limits import Limits
from tunecache.hlo.model import Instruction, Module, Shape
from tunecache.hlo.parser import CALLEE_ATTRIBUTES
from tunecache.hlo.scanner import COMMENT, NAME, STRING, Scanner
from tunecache.hlo.strings import quote, unquote

_STRING = re.compile(STRING)
_INTEGER = re.compile(r"-?[0-9]{1,19}")
_GAP = rf"(?:\s++|{COMMENT})*+"
_TOKEN = re.compile(
    rf'{STRING}|{COMMENT}|(?P<unended>"|/\*)|(?P<comma>,{_GAP})?(?P<name>{NAME})(?P<value>{_GAP}={_GAP}(?=\{{))?'
)


@dataclass(frozen=True, slots=True)
class OriginalArray:
    """One array of the unoptimized module, named by the instruction that produces it."""

    name: str
    index: tuple[int, ...] = ()  # This is the path to the array, if the instruction produces a tuple.


Tree: TypeAlias = "OriginalArray | tuple[Tree, ...] | None"  # None is an array of unknown origin.


@dataclass(frozen=True, slots=True)
class Origin:
    """The original arrays of a result, in a tree with the result's shape, and an optional call hierarchy."""

    tree: Tree
    hierarchy: str | None = None

    @property
    def text(self) -> str:
        """The text that follows `origin=`. Unlike XLA, this escapes names, so that it always parses back."""
        if self == SYNTHETIC:
            return "{[synthetic_call]}"
        hierarchy = "" if self.hierarchy is None else f",[{quote(self.hierarchy)}]"
        return f"{{{_tree_text(self.tree)}{hierarchy}}}"

    def arrays(self) -> list[OriginalArray]:
        """Return the original arrays at the leaves of the tree."""
        return list(_arrays(self.tree))


SYNTHETIC = Origin((), "")  # This marks a call that the compiler inserted.


def parse_origin(text: str, limits: Limits) -> Origin:
    """Parse the text that follows `origin=`."""
    scanner = Scanner(text, limits)
    scanner.require("{")
    if scanner.accept("["):
        scanner.require("synthetic_call")
        scanner.require("]")
        origin = SYNTHETIC
    else:
        origin = Origin(() if scanner.sees("}") else _read_tree(scanner, 0))
        if scanner.accept(","):
            scanner.require("[")
            hierarchy = unquote(scanner.need(_STRING, "a quoted call hierarchy")[0])
            scanner.require("]")
            origin = Origin(origin.tree, hierarchy) if hierarchy else SYNTHETIC
    scanner.require("}")
    if not scanner.at_end():
        raise scanner.expected("the end of the origin")
    return origin


def _read_tree(scanner: Scanner, depth: int) -> Tree:
    if scanner.sees("("):
        scanner.check_nesting(depth + 1)
        return tuple(_read_tree(scanner, depth + 1) for _ in scanner.items("(", ")"))
    scanner.require("{")
    if scanner.accept("}"):
        return None
    name = unquote(scanner.need(_STRING, "a quoted name")[0])
    items = scanner.items("{", "}") if scanner.sees("{") else ()
    index = tuple(int(scanner.need(_INTEGER, "an index")[0]) for _ in items)
    scanner.require("}")
    return OriginalArray(name, index)


def _tree_text(tree: Tree) -> str:
    if tree is None:
        return "{}"
    if isinstance(tree, tuple):
        return f"({', '.join(map(_tree_text, tree))})"
    index = f" {{{','.join(map(str, tree.index))}}}" if tree.index else ""
    return f"{{{quote(tree.name)}{index}}}"


def _arrays(tree: Tree) -> Iterator[OriginalArray]:
    if isinstance(tree, tuple):
        for child in tree:
            yield from _arrays(child)
    elif tree:
        yield tree


def written_origins(instructions: Iterable[Instruction], limits: Limits) -> dict[Instruction, Origin]:
    """Parse the `origin=` attribute of each instruction that has one."""
    origins = {}
    for instruction in instructions:
        if (text := instruction.attributes.get("origin")) is not None:
            with errors_at(f"the origin of {excerpt(instruction.name)}"):
                origins[instruction] = parse_origin(text, limits)
    return origins


def create_origin(
    instruction: Instruction, origins: Mapping[Instruction, Origin], prefix: str = ""
) -> Origin | None:
    """Create the origin of an instruction of an unoptimized module, given the `origins` of its operands."""
    operand_origins = [origins.get(operand, SYNTHETIC) for operand in instruction.operands]
    if instruction.opcode == "get-tuple-element":
        tuple_tree = operand_origins[0].tree if operand_origins else None
        index = instruction.integer("index")
        if isinstance(tuple_tree, tuple) and 0 <= index < len(tuple_tree):
            return Origin(tuple_tree[index])
        return None
    if instruction.opcode == "tuple":
        # An operand without an origin still has a shape, so it contributes empty leaves.
        pairs = zip(instruction.operands, operand_origins, strict=True)
        return Origin(
            tuple(
                _tree_for_shape(operand.shape, None) if operand_origin == SYNTHETIC else operand_origin.tree
                for operand, operand_origin in pairs
            )
        )
    origin = Origin(_tree_for_shape(instruction.shape, prefix + instruction.name))
    return origin if origin.arrays() or not _holds_token(instruction.shape) else None


def create_origins(instructions: Iterable[Instruction], prefix: str = "") -> dict[Instruction, Origin]:
    """Create an origin for each instruction. Operands must come before their users, as in a module."""
    origins: dict[Instruction, Origin] = {}
    for instruction in instructions:
        if origin := create_origin(instruction, origins, prefix):
            origins[instruction] = origin
    return origins


def create_missing_origins(module: Module) -> dict[Instruction, Origin]:
    """Create an origin for each instruction of a module that has none, from the instruction's own name.

    The result is empty if any instruction has an origin already. Such a module was optimized with origins
    on, so its other instructions were made by the compiler and stand for no original value.
    """
    instructions = list(module.instructions())
    if any("origin" in instruction.attributes for instruction in instructions):
        return {}
    return create_origins(instructions)


def _tree_for_shape(shape: Shape, name: str | None, path: tuple[int, ...] = ()) -> Tree:
    """Build a tree for `shape` whose leaves refer to the instruction `name`, or are empty without a name."""
    if shape.is_tuple:
        return tuple(
            _tree_for_shape(element, name, (*path, index)) for index, element in enumerate(shape.elements)
        )
    return None if name is None or shape.element_type == "token" else OriginalArray(name, path)


def _holds_token(shape: Shape) -> bool:
    return shape.element_type == "token" or any(map(_holds_token, shape.elements))


def strip_origins(text: str, limits: Limits) -> str:
    """Remove the `origin=` attributes from `text`. Strings, comments and other attributes are unchanged."""
    scanner = Scanner(text, limits)
    text = scanner.text
    pieces = []
    kept_from = position = 0
    while token := _TOKEN.search(text, position):
        position = token.end()
        if token["unended"]:
            raise scanner.error("this string or comment never ends.", token.start())
        # An inline computation is not skipped, because it has origins of its own.
        if token["value"] and token["name"] not in CALLEE_ATTRIBUTES:
            scanner.move_to(position)
            scanner.bracketed()
            position = scanner.token_end
            if token["comma"] and token["name"] == "origin":
                pieces.append(text[kept_from : token.start()])
                kept_from = position
    return "".join([*pieces, text[kept_from:]])
