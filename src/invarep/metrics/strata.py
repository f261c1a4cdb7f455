"""Which cells are compared with which, and the largest gap between two of them.

A stratum is a set of rows within which groups are compared: all rows, or those of one true class or
one job. A cell is one group within one stratum. The cells of all strata are numbered in one
sequence, so that a thousand strata take as few steps as one does.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self, final

import numpy as np

from invarep._typing import Array, Label
from invarep.kernel.arrays import slices
from invarep.metrics.cells import Cells, Estimate, Gap, Interval, critical_value

FEWEST_SHOWN = 5
"""The figures of fewer rows are nearly those of single people, and are not sent on."""

BLOCK = 2**20
"""The most numbers held at once, which matters with hundreds of groups and classes."""


@dataclass(frozen=True)
class CellName:
    group: str
    columns: tuple[str, ...]
    true_class: Label | None
    within: str | None

    def __str__(self) -> str:
        name = self.group if self.true_class is None else f"{self.group} in class {self.true_class}"
        return name if self.within is None else f"{name} within {self.within}"


@dataclass(frozen=True, kw_only=True)
class Contrast(Estimate):
    """The difference, or the ratio, between two groups' rates."""

    columns: tuple[str, ...]  # the attributes that the groups are made of
    group: str  # has the lower rate
    reference: str
    rate: float
    reference_rate: float
    predicted_class: Label | None = None  # the rates are shares given this class,
    cutoff: float | None = None  # or shares of predictions above this,
    true_class: Label | None = None  # among the rows of this class
    within: str | None = None  # and of this value of the control features


@dataclass(frozen=True)
class AuditedGap(Gap):
    """A gap over the cells that count. Its `interval` allows for all else too."""

    compared_interval: Interval


@final
@dataclass(frozen=True, kw_only=True)
class AuditedRatio(Contrast):
    """The same for the lowest ratio."""

    compared_interval: Interval


@dataclass(frozen=True, eq=False)
class Strata:
    """The cells of one gap. The arrays have one entry for each."""

    cells: Cells
    undecided: Cells  # rows that may belong to a cell, but have no outcome to tell
    names: Sequence[CellName]
    codes: Array  # of the strata, ascending
    members: Array  # marks the cells that are compared
    large: Array  # those with enough rows
    is_reference: Array
    unstated: Array  # those that no ratio is taken against
    draws: dict[int, Any] = field(default_factory=dict, init=False)  # that serve any predictions

    @cached_property
    def counted(self) -> Self:
        """What the gap's value rests on: large cells, where any reference is large too."""
        able = self.members & self.large & (self._in_stratum(self.is_reference & ~self.large) == 0)
        paired = able & (self._in_stratum(able) > 1)
        if np.array_equal(paired, self.members) and not self.is_open:
            return self
        nobody = self.undecided.among(np.zeros(len(self.cells.design.weights), bool))
        return replace(self, members=paired, undecided=nobody)

    @property
    def left_out(self) -> tuple[list[str], list[str]]:
        """The cells with too few rows, and those that have enough but none to be compared with."""
        others = self.members & ~self.counted.members
        small, stranded = (compress(self.names, others & m) for m in (~self.large, self.large))
        return list(map(str, small)), list(map(str, stranded))

    @property
    def is_open(self) -> bool:
        return len(self.undecided.rows) > 0

    @cached_property
    def blank(self) -> Array:
        """Marks the cells whose predictions are taken to be unknown."""
        return ~self.large & (self.cells.counts < FEWEST_SHOWN)

    @cached_property
    def leaders(self) -> Array:
        """Marks the cells that others can fall short of: a large reference, or else all."""
        lacks_reference = self._in_stratum(self.is_reference & self.large) == 0
        return self.members & (self.is_reference | lacks_reference)

    @cached_property
    def pairs(self) -> tuple[Array, Array]:
        """The cells whose lead counts, and those that they lead."""
        return pairs_within(self.codes, self.leaders, self.members)

    @cached_property
    def n_pairs(self) -> int:
        """The tests to allow for: each pair once, whichever of the two leads, and at least one."""
        high, low = self.pairs
        return max(int(np.count_nonzero((high < low) | ~self.leaders[low])), 1)

    @cached_property
    def starts(self) -> Array:
        """Each stratum's first place among the members."""
        return np.flatnonzero(np.diff(self.codes[self.members], prepend=-1))

    def _in_stratum(self, marks: Array) -> Array:
        """For each cell, the number of marked cells in its stratum."""
        return np.bincount(self.codes, marks)[self.codes]


@dataclass(frozen=True, eq=False)
class PairedGap(ABC):
    """The largest lead in any of the strata's pairs, for one prediction of each row."""

    strata: Strata
    predicted: Array

    @property
    @abstractmethod
    def leads(self) -> Array:
        """One for each pair."""

    @property
    @abstractmethod
    def ends(self) -> tuple[Array, Array]:
        """The lower and the upper end of each lead. They hold for all pairs at once."""

    @abstractmethod
    def noise_floor(self, seed: int) -> float:
        """The mean gap if every cell's predictions were drawn from those of its whole stratum."""

    @abstractmethod
    def _contrast(self, figure: Estimate, high: int, low: int) -> Contrast:
        """Say in what these two cells differ most."""

    @abstractmethod
    def _beside(self, other: Self) -> Iterator[tuple[Array, Array, Array, Array]]:
        """For the rates whose gap this is: the shares of each cell that count in them under these
        predictions alone, and under the other's alone; the cells' sizes; and the upper end of each
        pair's lead, at half the level. Cells or pairs are the last axis."""

    @cached_property
    def counted(self) -> Self:
        """The same gap over the cells that count."""
        counted = self.strata.counted
        return self if counted is self.strata else replace(self, strata=counted)

    @property
    def value(self) -> float:
        return float(self.leads.max(initial=0))

    @cached_property
    def interval(self) -> Interval:
        lower, upper = (end.clip(0, 1) for end in self.ends)
        return (float(lower.max()), float(upper.max())) if len(lower) else (0.0, 1.0)

    def measure(self, seed: int) -> Gap:
        return Gap(self.value, self.interval, self.noise_floor(seed))

    def audited(self, seed: int) -> AuditedGap:
        """More cells can only widen a gap. Missing outcomes can narrow it too."""
        gap = self.counted.measure(seed)
        (low, high), (least, most) = gap.interval, self.interval
        interval = min(low, least) if self.strata.is_open else low, max(high, most)
        return AuditedGap(gap.value, interval, gap.noise_floor, gap.interval)

    def widest(self) -> Contrast:
        """The pair that makes the gap."""
        return self._pair(self.leads.argmax())

    def surest(self, above: float = 0) -> Contrast | None:
        """The pair whose lead has the largest lower end, if that is above the given one."""
        return self._pair(self.ends[0].argmax()) if self.interval[0] > above else None

    def lowest_ratio(self, favorable: int | None) -> AuditedRatio | None:
        """Only the rates of classes have one."""
        return None

    def minus(self, other: Self) -> Estimate:
        """This gap less that of other predictions, with a paired interval."""
        value = self.value - other.value
        return Estimate(value, (min(-other._excess(self), value), max(self._excess(other), value)))

    def _excess(self, other: Self) -> float:
        """Bound from above how far this gap exceeds the other.

        Some pair of cells holds this gap, in some rate. Which they are stays unknown, so the worst
        counts. The other gap is at least the other model's lead in that same place, which gives a
        paired bound, and at least the lower end of its own interval. The smaller of the two bounds
        counts, which is why the second is taken at half the level.
        """
        (high, low), at_least = self.strata.pairs, other.interval[0]
        excess = -at_least  # where no group falls short of a reference, no pair holds it
        for ours, theirs, sizes, most in self._beside(other):
            shifts, variances = ours - theirs, paired_variance(ours, theirs, sizes)
            radii = critical_value() * np.sqrt(variances[..., high] + variances[..., low])
            paired = shifts[..., high] - shifts[..., low] + radii
            excess = max(excess, float(np.minimum(paired, most - at_least).max()))
        return excess

    def _pair(self, pair: np.intp) -> Contrast:
        high, low = (int(cells[pair]) for cells in self.strata.pairs)
        lower, upper = (float(end[pair].clip(-1, 1)) for end in self.ends)
        return self._contrast(Estimate(float(self.leads[pair]), (lower, upper)), high, low)

    def _named(self, figure: Estimate, high: int, low: int, rates: Array, **of: Any) -> Contrast:
        """`rates` are those of `high` and `low`."""
        names, (theirs, ours) = self.strata.names, rates.tolist()
        fields = vars(figure) | vars(names[low]) | of
        return Contrast(**fields, rate=ours, reference=names[high].group, reference_rate=theirs)


def pairs_within(codes: Array, leaders: Array, members: Array) -> tuple[Array, Array]:
    """Pair each leader with every other member that has its code. Codes are ascending."""
    places = np.flatnonzero(members)
    starts = np.searchsorted(codes[places], codes[leaders], "left")
    stops = np.searchsorted(codes[places], codes[leaders], "right")
    sizes = stops - starts
    first = np.repeat(np.flatnonzero(leaders), sizes)
    second = places[np.arange(len(first)) + np.repeat(stops - sizes.cumsum(), sizes)]
    return first[first != second], second[first != second]


def paired_variance(wins: Array, losses: Array, sizes: Array) -> Array:
    """The variance of wins - losses, the shares of rows on which two models differ either way.

    Agresti and Min's half a row in each cell keeps full agreement from looking certain.
    """
    wins, losses = ((share * sizes + 0.5) / (sizes + 2) for share in (wins, losses))
    return (wins + losses - (wins - losses) ** 2) / (sizes + 2)


def chance_rates(
    sizes: Array, shares: Array, n_draws: int, rng: np.random.Generator
) -> Iterator[Array]:
    """Draw each cell's rates from its `shares`, in blocks of (draws, cells, outcomes)."""
    sizes = np.rint(sizes).clip(1).astype(np.int64)
    for draws in slices(n_draws, max(BLOCK // (len(sizes) * shares.shape[-1]), 1)):
        shape = draws.stop - draws.start, len(sizes)
        yield rng.multinomial(sizes, shares, shape) / sizes[:, None]
