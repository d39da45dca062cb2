"""Simplifies indexing maps without changing their meaning."""

from collections.abc import Iterable, Mapping
from itertools import islice, product
from math import gcd

from tunecache.hlo.indexing.arithmetic import Arithmetic
from tunecache.hlo.indexing.expressions import Division, Expression, Variable, VariableKind, from_atom, sum_of
from tunecache.hlo.indexing.intervals import Interval
from tunecache.hlo.indexing.maps import Constraint, IndexingMap, emptied

# These limit searches that could take very long. Stopping early gives a longer map, but never a wrong one.
_MAX_ROUNDS = 8
_EFFORT_PER_TERM = 8
_MAX_POINTS_TRIED = 64


def simplify(original: IndexingMap) -> IndexingMap:
    """Shorten the expressions, turn constraints into bounds, and drop constraints that always hold."""
    if original.is_unknown:
        return original
    if original.is_known_empty:
        return emptied(original)
    bounds = original.bounds
    constraints: Iterable[Constraint] = original.constraints
    for _ in range(_MAX_ROUNDS):
        arithmetic = Arithmetic(bounds, _EFFORT_PER_TERM * original.size)
        effective = _effective_constraints(constraints, arithmetic)
        tighter = _tighten_bounds(bounds, effective)
        if any(limits.is_empty for limits in (*effective.values(), *tighter.values())):
            return emptied(original)
        constraints = [
            (expression, limits)
            for expression, limits in effective.items()
            if not _narrowable_variable(expression)
        ]
        if tighter == bounds:
            break
        bounds = tighter
    return _build_map(map(arithmetic.simplify, original.results), bounds, constraints)


def remove_unused_symbols(original: IndexingMap) -> IndexingMap:
    """Remove the symbols and runtime variables that nothing uses, and renumber the others."""
    bounds = original.bounds
    removable = [variable for variable in bounds if variable.kind != VariableKind.DIMENSION]
    if not removable:
        return original
    if original.is_known_empty:
        return emptied(original)
    constraints = original.constraints - _redundant_constraints(original)
    used = _variables_in([*original.results, *(expression for expression, _ in constraints)])
    renumbering = {
        variable: from_atom(Variable(kind, number))
        for kind in (VariableKind.SYMBOL, VariableKind.RUNTIME)
        for number, variable in enumerate(kept for kept in removable if kept.kind == kind and kept in used)
        if number != variable.number
    }
    return _build_map(
        (result.substitute(renumbering) for result in original.results),
        {
            variable: limits
            for variable, limits in bounds.items()
            if variable.kind == VariableKind.DIMENSION or variable in used
        },
        ((expression.substitute(renumbering), limits) for expression, limits in constraints),
    )


def _effective_constraints(
    constraints: Iterable[Constraint], arithmetic: Arithmetic
) -> dict[Expression, Interval]:
    """Return the constraints that may fail, merged so that there is one for each expression."""
    effective: dict[Expression, Interval] = {}
    for written, wanted in constraints:
        expression, limits = _normalize_constraint(arithmetic.simplify(written), wanted)
        possible = arithmetic.range_of(expression)
        if possible & limits != possible:
            effective[expression] = effective.get(expression, possible) & limits
    return effective


def _normalize_constraint(expression: Expression, limits: Interval) -> Constraint:
    """Rewrite a constraint so that constants, common factors and outer quotients move into its limits."""
    while expression.terms:
        low, high = limits.low - expression.constant, limits.high - expression.constant
        common = gcd(*(factor for _, factor in expression.terms))
        if expression.terms[0][1] < 0:
            common, low, high = -common, high, low
        expression = sum_of((atom, factor // common) for atom, factor in expression.terms)
        limits = Interval(-(-low // common), high // common)
        atom = expression.atom
        if not isinstance(atom, Division) or atom.is_remainder:
            break
        expression = atom.dividend
        limits = Interval(limits.low * atom.divisor, (limits.high + 1) * atom.divisor - 1)
    return expression, limits


def _tighten_bounds(
    bounds: Mapping[Variable, Interval], constraints: Mapping[Expression, Interval]
) -> dict[Variable, Interval]:
    """Narrow the bounds of the variables as far as the constraints allow."""
    tighter = dict(bounds)
    # They are sorted, so that the outcome does not depend on the order of a set.
    for expression, limits in sorted(constraints.items(), key=lambda constraint: str(constraint[0])):
        atom = expression.atom
        if variable := _narrowable_variable(expression):
            tighter[variable] &= limits
        elif isinstance(atom, Division) and atom.is_remainder and limits.is_point:
            shift, step = atom.dividend.constant, atom.divisor
            if variable := _narrowable_variable(atom.dividend - shift):
                low, high = tighter[variable].low, tighter[variable].high
                residue = limits.low - shift
                tighter[variable] = Interval(low + (residue - low) % step, high - (high - residue) % step)
    return tighter


def _narrowable_variable(expression: Expression) -> Variable | None:
    """Return the variable if the expression is a single dimension or symbol, whose bounds may be narrowed.

    A runtime variable is clamped to its bounds, so narrowing those would change its value.
    """
    atom = expression.atom
    return atom if isinstance(atom, Variable) and atom.kind != VariableKind.RUNTIME else None


def _redundant_constraints(original: IndexingMap) -> set[Constraint]:
    """Return the constraints on symbols that nothing else uses, if values are found that satisfy them all."""
    bounds = original.bounds
    needed = _variables_in(original.results) | {
        variable for variable in bounds if variable.kind != VariableKind.SYMBOL
    }
    redundant = set(original.constraints)
    while linked := {
        constraint for constraint in redundant if not needed.isdisjoint(constraint[0].variables)
    }:
        redundant -= linked
        needed |= _variables_in(expression for expression, _ in linked)
    free = sorted(_variables_in(expression for expression, _ in redundant))
    points = product(*(bounds[variable].values()[:_MAX_POINTS_TRIED] for variable in free))
    for point in islice(points, _MAX_POINTS_TRIED):
        values = dict(zip(free, point, strict=True))
        if all(expression.evaluate(values) in limits for expression, limits in redundant):
            return redundant
    return set()


def _variables_in(expressions: Iterable[Expression]) -> set[Variable]:
    return {variable for expression in expressions for variable in expression.variables}


def _build_map(
    results: Iterable[Expression], bounds: Mapping[Variable, Interval], constraints: Iterable[Constraint]
) -> IndexingMap:
    indices, symbols, runtimes = (
        tuple(limits for variable, limits in bounds.items() if variable.kind == kind) for kind in VariableKind
    )
    return IndexingMap(
        results=tuple(results),
        dimensions=indices,
        symbols=symbols,
        runtime_variables=runtimes,
        constraints=frozenset(constraints),
    )
