"""The best rule found for a regressor: a tariff from the dual or, for heavy ties, a look-up."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from invarep._typing import Array
from invarep.core.regression.dual import tariffs
from invarep.core.regression.problem import Band, RegressionProblem
from invarep.core.regression.rule import Ironing, Lookup, Tariff

NEGLIGIBLE, PATIENCE = 1e-3, 6
"""The search ends when the loss is this small, or has not fallen by as much in so many rounds."""

MUCH_IRONING = 0.01
"""A loss that tells of ties, which the dual would like to split."""

FEWEST_TIED = 0.25
"""The share of the rows that the commonest kinds must hold for a look-up to be worth finding."""

KINDS, VALUES = 16, 48
"""A look-up is found in about 2^KINDS * KINDS * VALUES steps."""


@dataclass(frozen=True)
class IronedRule:
    """A rule that keeps within the band on the training rows."""

    choice: Tariff | Lookup
    ironing: Ironing
    predicted: Array
    loss: float
    ironed: float  # the part of the loss that is due to the ironing

    @classmethod
    def of(
        cls, choice: Tariff | Lookup, raw: Array, problem: RegressionProblem, band: Band
    ) -> Self:
        ironing = problem.ironing(raw, band)
        loss = problem.loss(predicted := ironing(raw))
        return cls(choice, ironing, predicted, loss, loss - problem.loss(raw))


def best_rule(problem: RegressionProblem, aim: Band, limit: Band) -> IronedRule:
    """Steer for `aim`, and iron out whatever is left beyond `limit`."""
    found = (IronedRule.of(*step, problem, limit) for step in tariffs(problem, aim))
    best, waited = next(found), 0
    while best.loss > NEGLIGIBLE and waited < PATIENCE and (candidate := next(found, None)):
        waited = 0 if candidate.loss < best.loss - NEGLIGIBLE else waited + 1
        best = candidate if candidate.loss < best.loss else best
    if best.ironed > MUCH_IRONING and (lookup := _lookup(problem, limit)):
        candidate = IronedRule.of(*lookup, problem, limit)
        return candidate if candidate.loss < best.loss - NEGLIGIBLE else best
    return best


def _lookup(problem: RegressionProblem, band: Band) -> tuple[Lookup, Array] | None:
    """The best values for the commonest kinds of row, which the other rows join."""
    _, first, inverse = np.unique(problem.fingerprints, return_index=True, return_inverse=True)
    weights = np.bincount(inverse, problem.even_weights)
    commonest = np.argsort(-weights, kind="stable")[:KINDS]
    if weights[commonest].sum() < FEWEST_TIED:
        return None
    rows = first[commonest]
    kinds = np.column_stack([problem.expected[rows], problem.memberships[rows]])
    lookup = Lookup(kinds, kinds[:, 0])
    kind = lookup.nearest(problem.expected, problem.memberships)
    mass, total = (
        np.bincount(kind, problem.weights * of, len(rows)) for of in (1, problem.expected)
    )
    sets = np.indices((2,) * len(rows), dtype=float).reshape(len(rows), -1)
    shares = problem.totals(kind, len(rows))
    parts = np.array_split(sets, len(band.reaches), axis=1)
    allowed = np.concatenate([band.holds(shares @ part) for part in parts])
    allowed[[0, -1]] = True
    values = np.linspace(kinds[:, 0].min(), kinds[:, 0].max(), VALUES)
    losses = np.outer(values**2, mass) - 2 * np.outer(values, total)
    lookup = replace(lookup, values=values[_cheapest_chain(sets[:, allowed], losses)])
    return lookup, lookup.values[kind]


def _cheapest_chain(sets: Array, losses: Array) -> Array:
    """Each kind's value, such that the kinds at or below any value form one of the `sets`.

    This is dynamic programming. `sets` is (kinds, sets), from the empty set to the full one, and
    `losses` is (values, kinds).
    """
    n_kinds = len(sets)
    codes = (2 ** np.arange(n_kinds) @ sets).astype(int)
    least, rests = np.where(codes == 0, 0, np.inf), []
    for costs in losses @ sets:
        rests.append(least - costs)
        of_subsets = np.full(2**n_kinds, np.inf)
        of_subsets[codes] = rests[-1]
        for bit in range(n_kinds):
            halves = of_subsets.reshape(-1, 2, 2**bit)
            np.minimum(halves[:, 1], halves[:, 0], out=halves[:, 1])
        least = of_subsets[codes] + costs
    places, current = np.full(n_kinds, len(losses) - 1), len(codes) - 1
    for rest in rests[:0:-1]:
        current = int(np.where(codes & ~codes[current], np.inf, rest).argmin())
        places -= sets[:, current].astype(int)
    return places
