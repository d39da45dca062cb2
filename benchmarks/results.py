"""The types that a benchmark reports."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Target:
    """The ratio to a baseline that a measurement should reach."""

    ratio: float
    higher_is_better: bool

    def __str__(self) -> str:
        return f"{'≥' if self.higher_is_better else '≤'} {self.ratio:g}"

    def margin(self, ratio: float) -> float:
        """Return how many times better than the target `ratio` is. Below 1, the target is missed."""
        return ratio / self.ratio if self.higher_is_better else self.ratio / ratio


def at_least(ratio: float) -> Target:
    return Target(ratio, higher_is_better=True)


def at_most(ratio: float) -> Target:
    return Target(ratio, higher_is_better=False)


@dataclass(frozen=True, slots=True)
class Comparison:
    """A measurement of tunecache and one of a baseline, with an optional target for their ratio."""

    work: str
    baseline: str
    unit: str
    value: float
    baseline_value: float
    target: Target | None = None

    @property
    def ratio(self) -> float:
        return self.value / self.baseline_value


@dataclass(frozen=True, slots=True)
class Figure:
    """A single formatted measurement that has no baseline."""

    name: str
    value: str


@dataclass(frozen=True, slots=True)
class Table:
    """Formatted measurements of several systems, with a column for each."""

    head: Sequence[str]
    rows: Sequence[Sequence[str]]


Result = Comparison | Figure | Table
