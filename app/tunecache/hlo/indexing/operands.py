"""Pairs an indexing map with the instructions that supply its runtime variables."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice

from tunecache.hlo.indexing import simplification
from tunecache.hlo.indexing.expressions import Expression, VariableKind
from tunecache.hlo.indexing.maps import UNKNOWN, IndexingMap, as_dimensions, compose, renumbered_after
from tunecache.hlo.model import Instruction


@dataclass(frozen=True, slots=True)
class RuntimeSource:
    """Says where a runtime variable gets its value.

    The value is the element of `instruction` that `map` selects, clamped to the variable's bounds.
    """

    # Unlike XLA, this hashes the instruction. A set of maps that differ only in it would otherwise be slow.
    instruction: Instruction
    map: IndexingMap

    def __str__(self) -> str:
        source = self.instruction
        argument = source.literal if source.parameter_number is None else source.parameter_number
        return f"{source.name if argument is None else f'{source.opcode}({argument})'}; {self.map}"


@dataclass(frozen=True, slots=True)
class OperandIndexing:
    """One way in which an operand is read. All of its maps use the same numbering of variables."""

    map: IndexingMap
    sources: tuple[RuntimeSource, ...] = ()
    # For a read through an all-gather, this says which member of the group holds the element.
    replica: IndexingMap | None = None

    def normalized(self) -> "OperandIndexing":
        """Simplify the maps, and then remove the variables that are no longer used, with their sources."""
        simplified = _unstacked(simplification.simplify(self._stacked()), self)
        trimmed = replace(simplified, sources=simplified._needed_sources())
        return _unstacked(simplification.remove_unused_symbols(trimmed._stacked()), trimmed)

    def _needed_sources(self) -> tuple[RuntimeSource, ...]:
        """Return the sources whose variables the map uses, directly or to index another needed source."""
        pending = [*self.map.results, *(expression for expression, _ in self.map.constraints)]
        pending += self.replica.results if self.replica else ()
        needed: set[int] = set()
        while pending:
            for variable in pending.pop().variables:
                if variable.kind == VariableKind.RUNTIME and variable.number not in needed:
                    needed.add(variable.number)
                    pending += self.sources[variable.number].map.results
        return tuple(self.sources[number] for number in sorted(needed))

    def _maps(self) -> list[IndexingMap]:
        return [self.map, *(source.map for source in self.sources), *([self.replica] if self.replica else [])]

    def _stacked(self) -> IndexingMap:
        """Join the results of all maps in one map, so that they are simplified and renumbered together."""
        return replace(
            self.map,
            results=tuple(result for indexing_map in self._maps() for result in indexing_map.results),
        )

    @property
    def size(self) -> int:
        return 1 + sum(indexing_map.size for indexing_map in self._maps())

    def __str__(self) -> str:
        lines = [str(self.map)]
        if self.sources:
            lines += [
                "runtime variables:",
                *(f"rt{number}: {source}" for number, source in enumerate(self.sources)),
            ]
        if self.replica:
            lines.append(f"replica id: {self.replica}")
        return "\n".join(lines)


UNKNOWN_OPERAND = OperandIndexing(UNKNOWN)

# The maps in such a set together cover every element that is read or fed.
IndexingSet = frozenset[OperandIndexing]


def _auxiliary_map(main: IndexingMap, results: Iterable[Expression]) -> IndexingMap:
    """Build the map of a source or a replica.

    It has the variables of `main`, but without the runtime variables if it uses none of them.
    """
    results = tuple(results)
    has_runtime = any(
        variable.kind == VariableKind.RUNTIME for result in results for variable in result.variables
    )
    return IndexingMap(results, main.dimensions, main.symbols, main.runtime_variables if has_runtime else ())


def compose_operands(first: OperandIndexing, second: OperandIndexing) -> OperandIndexing:
    """Apply `first` and then `second`. Sources follow their variables, so those of `second` come first."""
    main = compose(first.map, second.map)
    # One replica number cannot describe two all-gathers in a row.
    if main.is_unknown or (first.replica and second.replica):
        return UNKNOWN_OPERAND
    renumbering = renumbered_after(first.map, second.map)
    substitution = as_dimensions([result.substitute(renumbering) for result in first.map.results])
    sources: list[RuntimeSource] = []
    replica = None
    for owner, values in ((second, substitution), (first, renumbering)):
        for source in owner.sources:
            index = (result.substitute(values) for result in source.map.results)
            sources.append(RuntimeSource(source.instruction, _auxiliary_map(main, index)))
        if owner.replica:
            replica = _auxiliary_map(main, (result.substitute(values) for result in owner.replica.results))
    return OperandIndexing(main, tuple(sources), replica)


def _unstacked(stacked: IndexingMap, template: OperandIndexing) -> OperandIndexing:
    """Split a map from `_stacked` back into maps with the same structure as `template`."""
    results = iter(stacked.results)

    def take(original: IndexingMap) -> tuple[Expression, ...]:
        return tuple(islice(results, len(original.results)))

    main = replace(stacked, results=take(template.map))
    if main.is_known_empty:
        return OperandIndexing(main)
    sources = tuple(
        replace(source, map=_auxiliary_map(main, take(source.map))) for source in template.sources
    )
    return OperandIndexing(main, sources, template.replica and _auxiliary_map(main, take(template.replica)))
