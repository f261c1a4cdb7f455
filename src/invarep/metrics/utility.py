"""What a model or a representation is worth, and the most that it could be at a parity gap."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp
from sklearn.metrics import roc_curve

from invarep._typing import Array
from invarep.kernel.arrays import slices
from invarep.metrics.cells import Cells, Estimate, Interval, Sampling, critical_value
from invarep.metrics.rates import Rates
from invarep.metrics.strata import paired_variance

UtilityName: TypeAlias = Literal["accuracy", "balanced_accuracy", "r2"]

NEIGHBORS = 10
MOST_ROWS, MOST_QUERIES = 5000, 1000
"""Neighbours are sought among this many rows, and for this many, both evenly spaced."""

CELLS_AT_ONCE = 500


@dataclass(frozen=True, eq=False)
class Accuracy:
    """The share of rows predicted correctly or, if `balanced`, its mean over the classes.

    Targets and predictions are class codes. A row whose target is -1 has none, and it could be any:
    each figure comes with the range that this leaves it, and its interval spans that range.
    """

    y: Array
    design: Sampling
    balanced: bool

    @property
    def constant(self) -> float:
        """The score of the best prediction that is the same for every row."""
        totals = np.bincount(self.y + 1, self.design.weights)[1:]
        return float(1 / np.count_nonzero(totals) if self.balanced else totals.max() / totals.sum())

    def value(self, predicted: Array) -> float:
        """On the rows that have a target."""
        return float(np.nanmean(self._known.means(predicted == self.y)))

    def measure(self, predicted: Array) -> tuple[Estimate, Interval | None]:
        """Wilson's interval; over classes, their distances to the ends add in quadrature."""

        def lowest(marks: Callable[[Array], Array]) -> tuple[float, float]:
            parts = [(c.means(v), c.sizes_for(v)) for c, v in self._at_worst(marks, least=0)]
            rates = Rates(*np.hstack(parts))
            radius = np.linalg.norm(rates.values - rates.limits[0]) / len(parts)
            return float(rates.values.mean()), float(rates.values.mean() - radius)

        (least, low), (fewest, few) = map(lowest, (predicted.__eq__, predicted.__ne__))
        ends = (least, 1 - fewest) if self.y.min() < 0 else None
        return Estimate(self.value(predicted), (low, 1 - few)), ends

    def difference(self, first: Array, second: Array) -> tuple[Estimate, Interval | None]:
        """A normal interval, from the rows that just one of the models gets right.

        Its value is the middle of its range, which is what the rows with a target contribute.
        """

        def lowest(ours: Array, theirs: Array) -> tuple[float, float]:
            parts = self._at_worst(lambda y: 1.0 * (ours == y) - (theirs == y), -1.0 * is_open)
            shares = [(c.means(v > 0), c.means(v < 0), c.sizes_for(v)) for c, v in parts]
            wins, losses, sizes = np.hstack(shares)
            radius = critical_value() * np.sqrt(paired_variance(wins, losses, sizes).sum())
            lead = float((wins - losses).mean())
            return lead, max(lead - float(radius) / len(sizes), -1.0)

        is_open = first != second
        (least, low), (fewest, few) = lowest(first, second), lowest(second, first)
        ends = (least, 0 - fewest) if self.y.min() < 0 else None
        return Estimate((least - fewest) / 2, (low, -few)), ends

    def _at_worst(
        self, gains: Callable[[Array], Array], least: Array | float
    ) -> Iterator[tuple[Cells, Array]]:
        """Each part's rows and their gains, with the missing targets where they lower it most.

        `gains` gives each row's for some targets, and `least` is the lowest for any.
        """
        everyone, missing = self._everyone, self.y < 0
        if not self.balanced:
            yield everyone, np.where(missing, least, gains(self.y))
            return
        for code in np.unique(self.y[~missing]):
            values = gains(code)
            taken = (self.y == code) | missing & (values < 0)
            if (taken * values) @ self.design.weights > 0:
                taken |= missing & (values == 0)
            yield everyone.among(taken), values

    @cached_property
    def _everyone(self) -> Cells:
        return Cells.of(np.zeros_like(self.y), self.design, 1)

    @cached_property
    def _known(self) -> Cells:
        known = self._everyone.among(self.y >= 0)
        return known.split(self.y, self.y.max() + 1) if self.balanced else known


@dataclass(frozen=True, eq=False)
class RSquared:
    """One minus the mean squared error over the variance of y, of one column or of several.

    A row with no target has no weight. It could be anything, so there is no range to give.
    """

    y: Array
    design: Sampling
    constant: float = 0.0

    def value(self, predicted: Array) -> float:
        return self.measure(predicted)[0].value

    def measure(self, predicted: Array) -> tuple[Estimate, None]:
        """By the delta method on log(1 - R2), which is nearer to normal and stays below 1."""
        ratio, radius = self._over_variance(_squared_lengths(predicted - self.y))
        factor = float(np.exp(radius / ratio)) if ratio else 1
        return Estimate(1 - ratio, (1 - ratio * factor, 1 - ratio / factor)), None

    def difference(self, first: Array, second: Array) -> tuple[Estimate, None]:
        value, radius = self._over_variance((second - self.y) ** 2 - (first - self.y) ** 2)
        return Estimate(value, (value - radius, value + radius)), None

    def _over_variance(self, losses: Array) -> tuple[float, float]:
        """Return mean(losses) / var(y), and the radius of its normal interval."""
        shares = self.design.weights / self.design.weights.sum()
        squares = _squared_lengths(self.y - shares @ self.y)
        variance = shares @ squares
        ratio = float(shares @ losses / variance)
        influence = shares * (losses - ratio * squares) / variance
        return ratio, critical_value() * float(np.linalg.norm(self.design.by_subject(influence)))


def explained(
    y: Array, predicted: Array, weights: Array, subjects: Array | None = None
) -> Estimate:
    """R2 under sampling weights. `subjects` are codes from 0."""
    return RSquared(y, Sampling(weights, np.ones(len(y)), subjects)).measure(predicted)[0]


def _squared_lengths(rows: Array) -> Array:
    return np.square(rows).reshape(len(rows), -1).sum(axis=1)


def separation(cells: Cells, scores: Array, good: Array) -> tuple[Array, Array, Array]:
    """Return each group's AUC, its interval, and KS; NaN for a group with one outcome only.

    KS is the largest difference, at any cutoff, between the shares of good and bad rows that pass.
    """
    high = scores > np.median(scores[cells.rows]) if len(cells.rows) else good
    m, n = (np.minimum(c.sizes, c.sizes_for(high)) for c in (cells.among(good), cells.among(~good)))
    areas, distances = np.full((2, cells.n_groups), np.nan)
    for group in np.flatnonzero((m > 0) & (n > 0)):
        rows = cells.members[group]
        weights = cells.design.weights[rows]
        bads, goods, _ = roc_curve(good[rows], scores[rows], pos_label=True, sample_weight=weights)
        areas[group], distances[group] = np.trapezoid(goods, bads), np.abs(goods - bads).max()
    # Newcombe's form of Hanley and McNeil's variance, as the size of a binomial sample with it.
    spread = (1 - areas) / (2 - areas) + areas / (1 + areas)
    sizes = 1.0 * m * n / (1 + ((m + n) / 2 - 1) * spread)
    return areas.clip(0, 1), Rates(areas, sizes).intervals, distances


def neighbors_kept(X: Array, Z: Array) -> float:
    """The share of a row's ten nearest rows in X that are among its ten nearest in Z."""
    step = -(-len(X) // MOST_ROWS)
    before, after = _nearest(X[::step]), _nearest(Z[::step])
    return float(np.mean((before[:, :, None] == after[:, None]).any(axis=2)))


def _nearest(rows: Array) -> Array:
    rows = rows - rows.mean(axis=0, dtype=float)
    queries = np.arange(0, len(rows), -(-len(rows) // MOST_QUERIES))
    k = min(NEIGHBORS, len(rows) - 1)
    distances = np.sum(rows**2, axis=1) - 2 * rows[queries] @ rows.T
    distances[np.arange(len(queries)), queries] = np.inf
    return np.argpartition(distances, k)[:, :k]


def label_bound(
    counts: Array,
    gaps: Sequence[float],
    *,
    balanced: bool = False,
    constrained: Array | None = None,
    selection_rate: float | None = None,
    favorable: int = -1,
) -> Array:
    """Return the best accuracy that any predictor can have at each of the parity `gaps`.

    A predictor enters accuracy and gap only through P(prediction | y, s), so the bound is a linear
    program. It needs less than that whole table: if a group's rate of predicting class k is r, then
    at most min(r, P(y = k | group)) of the group are right about k, and that can be reached for all
    classes at once. With r and that share, c, as unknowns:

        maximise    sum over groups g and classes k of  value[g, k] c[g, k]
        subject to  c <= r,  c <= P(y = k | g),  sum over k of r[g, k] = 1,
                    low[k] <= r[g, k] <= low[k] + gap  for the constrained groups

    Parameters
    ----------
    counts : ndarray of shape (n_classes, n_groups)
        The number, or weight, of rows of each class in each group.
    gaps : sequence of float
        Largest differences between two constrained groups in the rate of any predicted class.
    balanced : bool, default=False
        Bound the mean recall over the classes that occur, in place of accuracy.
    constrained : boolean ndarray of shape (n_groups,), optional
        The groups that the gap is taken over; by default all.
    selection_rate : float, optional
        The share of all rows that must be predicted to be of class number `favorable`.
    """
    present = counts.sum(axis=0) > 0
    joint = counts.T[present] / counts.sum()  # (n_groups, n_classes) from here on
    (n_groups, n_classes), size = joint.shape, joint.size
    shares, priors = joint.sum(axis=1, keepdims=True), joint.sum(axis=0)
    worth = np.ones(n_classes)
    if balanced:
        worth = np.divide(1 / np.count_nonzero(priors), priors, out=worth, where=priors > 0)

    # The unknowns are r, c and low. Each name below is the matrix that picks its part out.
    unknowns = sparse.eye_array(2 * size + n_classes, format="csr")
    r, c, low = unknowns[:size], unknowns[size : 2 * size], unknowns[2 * size :]
    group_of, class_of = np.divmod(np.arange(size), n_classes)
    held = (
        np.arange(size) if constrained is None else np.flatnonzero(constrained[present][group_of])
    )
    above_low = r[held] - low[class_of[held]]
    sums = [sparse.kron(sparse.eye_array(n_groups), np.ones((1, n_classes))) @ r]
    totals = [1.0] * n_groups
    if selection_rate is not None:
        sums.append(sparse.csr_array(shares.T) @ r[class_of == favorable % n_classes])
        totals.append(selection_rate)
    upper = np.r_[np.ones(size), (joint / shares).ravel(), np.ones(n_classes)]
    cost, A = -(shares * worth).ravel() @ c, sparse.vstack([r - c, *sums, above_low], "csc")

    def best(gaps: Array) -> Array:
        """Several at once, since setting a small program up takes longer than solving it.

        Each is feasible, since all groups can have the same rates.
        """
        count, least = len(gaps), np.r_[np.zeros(size), totals, np.zeros(len(held))]
        most = np.r_[*(np.r_[np.ones(size), totals, np.full(len(held), gap)] for gap in gaps)]
        rows = LinearConstraint(sparse.block_diag([A] * count), np.tile(least, count), most)
        x = milp(np.tile(cost, count), constraints=rows, bounds=Bounds(0, np.tile(upper, count))).x
        return np.minimum(-x.reshape(count, -1) @ cost, 1)

    batches = slices(len(gaps), max(CELLS_AT_ONCE // size, 1))
    return np.concatenate([[], *(best(np.minimum(gaps[some], 1)) for some in batches)])
