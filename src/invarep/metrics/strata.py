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
from typing import Any, Self

import numpy as np

from invarep._errors import Argument, InputError
from invarep._typing import Array, Label
from invarep.metrics.cells import Cells, Estimate, Gap, Interval, Mixture

BLOCK = 2**20
"""The most numbers drawn at once, which matters with hundreds of groups and classes."""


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
class CellName:
    group: str
    columns: tuple[str, ...] = ()
    true_class: Label | None = None
    within: str | None = None

    def __str__(self) -> str:
        name = self.group if self.true_class is None else f"{self.group} in class {self.true_class}"
        return name if self.within is None else f"{name} within {self.within}"


@dataclass(frozen=True, eq=False)
class Strata:
    """The arrays have one entry for each cell."""

    cells: Cells | Mixture
    names: Sequence[CellName]
    codes: Array  # of the strata, ascending
    leaders: Array  # marks the cells that others can fall short of: all, or a named reference
    blank: Array  # marks those whose predictions are taken to be unknown
    unstated: Array  # marks those that no ratio is taken against
    undecided: Cells | Mixture | None = None  # rows that may belong to a cell, but have no outcome
    draws: dict[Any, Any] = field(default_factory=dict, init=False)  # that serve any predictions

    def only(self, kept: Array) -> Self:
        names, undecided = list(compress(self.names, kept)), self.undecided
        marks = self.codes[kept], self.leaders[kept], self.blank[kept], self.unstated[kept]
        return type(self)(self.cells.only(kept), names, *marks, undecided and undecided.only(kept))

    @cached_property
    def pairs(self) -> tuple[Array, Array]:
        """The cells whose lead counts, and those that they lead."""
        return pairs_within(self.codes, self.leaders)

    @cached_property
    def paired(self) -> Array:
        """Marks the cells that have another to be compared with."""
        return np.bincount(np.concatenate(self.pairs), minlength=len(self.codes)) > 0

    @cached_property
    def n_pairs(self) -> int:
        """Each counted once, whichever of the two leads."""
        high, low = self.pairs
        return int(np.count_nonzero((high < low) | ~self.leaders[low]))

    @cached_property
    def starts(self) -> Array:
        """Each stratum's first cell."""
        return np.flatnonzero(np.diff(self.codes, prepend=-1))

    @cached_property
    def estimates(self) -> list[Self]:
        """Where the groups are probabilities, an interval must span two."""
        if not isinstance(self.cells, Mixture):
            return [self]
        undecided = self.undecided.weighted if isinstance(self.undecided, Mixture) else None
        return [self, replace(self, cells=self.cells.weighted, undecided=undecided)]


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
    def _rates(self, high: int, low: int) -> dict[str, Any]:
        """The fields of a `Contrast` that say in what these two cells differ."""

    @abstractmethod
    def _excess(self, other: Self) -> float:
        """Bound from above how far this gap exceeds that of other predictions."""

    @property
    def value(self) -> float:
        return max(float(self.leads.max()), 0.0)

    @property
    def interval(self) -> Interval:
        lower, upper = (float(end.max().clip(0, 1)) for end in self.ends)
        return lower, upper

    def measure(self, seed: int) -> Gap:
        return Gap(self.value, self.interval, self.noise_floor(seed))

    def widest(self) -> Contrast:
        """The pair that makes the gap."""
        return self._contrast(int(self.leads.argmax()))

    def surest(self, above: float = 0) -> Contrast | None:
        """The pair whose lead has the largest lower end, if that is above the given one."""
        pair = int(self.ends[0].argmax())
        return self._contrast(pair) if self.ends[0][pair] > above else None

    def minus(self, other: Self) -> Estimate:
        """This gap less that of other predictions, with a paired interval."""
        value = self.value - other.value
        return Estimate(value, (min(-other._excess(self), value), max(self._excess(other), value)))

    def _contrast(self, pair: int) -> Contrast:
        high, low = (int(cells[pair]) for cells in self.strata.pairs)
        lower, upper = (float(end[pair].clip(-1, 1)) for end in self.ends)
        figure = Estimate(float(self.leads[pair]), (lower, upper))
        return self._named(figure, high, low, **self._rates(high, low))

    def _named(self, figure: Estimate, high: int, low: int, **rates: Any) -> Contrast:
        name, reference = self.strata.names[low], self.strata.names[high].group
        return Contrast(**vars(figure), **vars(name), reference=reference, **rates)


def pairs_within(codes: Array, leaders: Array) -> tuple[Array, Array]:
    """Pair each of the marked cells with every other that has its code. Codes are ascending."""
    starts, stops = (np.searchsorted(codes, codes[leaders], side) for side in ("left", "right"))
    sizes = stops - starts
    first = np.repeat(np.flatnonzero(leaders), sizes)
    second = np.arange(len(first)) + np.repeat(stops - sizes.cumsum(), sizes)
    return first[first != second], second[first != second]


def chance_rates(
    sizes: Array, shares: Array, n_draws: int, rng: np.random.Generator
) -> Iterator[Array]:
    """Draw each cell's rates from its `shares`, in blocks of (draws, cells, outcomes)."""
    sizes = np.rint(sizes).clip(1).astype(np.int64)
    step = max(BLOCK // (len(sizes) * shares.shape[-1]), 1)
    for start in range(0, n_draws, step):
        shape = min(step, n_draws - start), len(sizes)
        yield rng.multinomial(sizes, shares, shape) / sizes[:, None]


def largest_leads(rates: Array, leaders: Array, starts: Array) -> Array:
    """From (draws, cells, outcomes) to (draws, strata, outcomes)."""
    highest = np.maximum.reduceat(np.where(leaders[:, None], rates, -np.inf), starts, axis=1)
    return highest - np.minimum.reduceat(rates, starts, axis=1)


def too_few_rows(min_group_size: int, rows: str, *advice: str) -> InputError:
    remedy = "Pass more rows, merge groups, or lower ", Argument("min_group_size"), "."
    cause = f"No two groups have {max(min_group_size, 1):,} or more {rows}. "
    return InputError(cause, *remedy, *advice)
