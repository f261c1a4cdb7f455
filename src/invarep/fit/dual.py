"""The smoothed dual of giving each row one of some options, under conditions on the groups' rates.

The options are a classifier's classes, a regressor's values or an encoder's codes. With v their
values, M the rows' estimated memberships and p a price on each group's rate of each option, the
best choice is the option with the largest v - M p. The prices minimise

    T mean(logsumexp((v - M p) / T)) + h(p)

- The temperature T smooths the choice. The first term's gradient is minus the estimated rates.
- h is the caller's. It is the convex conjugate of the caller's condition, less p . d, where the
  bias d is the true groups' rates less the estimated ones.

A caller goes in rounds, each from the last one's prices: measure d, solve, and lower T. Errors in M
then cost utility, and do not break the condition.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import scipy

from invarep._typing import Array
from invarep.criteria import Band
from invarep.kernel.arrays import serial_blas

Objective: TypeAlias = Callable[[Array], tuple[float, Array]]
"""From the variables to a value, and its gradient in their shape."""

FAR = 1e20
"""Stands for no bound. With bounds on both sides, L-BFGS-B first tries the whole Newton step."""


@dataclass(frozen=True)
class SmoothedDual:
    """The first term, near some prices. Options by rows is the fast shape for a maximum."""

    logits: Array  # (options, rows), float32: at those prices, and 0 for each row's best option
    memberships: Array  # (rows, groups), float32
    weights: Array  # (rows,)
    start: Array  # (groups, options): those prices
    temperature: float

    @classmethod
    def of(
        cls, values: Array, memberships: Array, weights: Array, start: Array, temperature: float
    ) -> Self:
        """Scores are taken from each row's best, so that float32 is exact where it matters."""
        memberships = memberships.astype(np.float32, copy=False)
        scores = values - start.T.astype(np.float32) @ memberships.T
        logits = ((scores - scores.max(axis=0)) / temperature).astype(np.float32, order="C")
        return cls(logits, memberships, weights, start, temperature)

    def __call__(self, prices: Array) -> tuple[float, Array]:
        """Return the term, up to a constant, and the estimated rates (groups, options)."""
        chances, totals = softmax(self._logits_at(prices))
        return self.temperature * float(totals @ self.weights), self.means(chances)

    def chances(self, prices: Array) -> Array:
        """(options, rows): the smoothed choice."""
        return softmax(self._logits_at(prices))[0]

    def means(self, chances: Array) -> Array:
        """(groups, options): the estimated rates under these chances, which are overwritten."""
        chances *= self._weights
        return (chances @ self.memberships).T.astype(np.float64)

    def curvatures(self) -> Array:
        """(groups, options): the diagonal of the Hessian at the start."""
        chances = self.chances(self.start)
        slopes = chances * (1 - chances) * self._weights
        return (slopes @ self.memberships**2).T / self.temperature

    def cooled(self, factor: float) -> Self:
        logits = self.logits / np.float32(factor)
        return replace(self, logits=logits, temperature=self.temperature * factor)

    def sampled(self, size: int, influence: Array) -> Self:
        """On about so many rows, drawn by their `influence` and their nearness to a change.

        A sample only tells how the rates change. What it misses of them is part of the bias.
        """
        if len(self.weights) < 2 * size:
            return self
        is_best = self.logits == 0
        runners_up = (self.logits - np.float32(FAR) * is_best).max(axis=0)
        importance = influence / (1 - runners_up * (is_best.sum(axis=0, dtype=np.uint8) == 1))
        chances = np.minimum(importance * (size / importance.sum()), 1)
        rows = np.flatnonzero(np.diff(np.cumsum(chances).astype(int), prepend=0))  # systematically
        return replace(
            self,
            logits=self.logits.take(rows, axis=1),
            memberships=self.memberships[rows],
            weights=self.weights[rows] / chances[rows],
        )

    def _logits_at(self, prices: Array) -> Array:
        change = ((self.start - prices) / self.temperature).astype(np.float32)
        logits = change.T @ self.memberships.T
        logits += self.logits
        return logits

    @cached_property
    def _weights(self) -> Array:
        return self.weights.astype(np.float32)


class Minimum(NamedTuple):
    x: Array
    converged: bool  # or else the steps ran out, or rounding stopped them


@serial_blas()  # or NumPy's threads and SciPy's would fight at every step
def minimise(
    objective: Objective,
    start: Array,
    curvatures: Array,
    tolerances: Array | float,
    *,
    steps: int,
    least: Array | float = -FAR,
) -> Minimum:
    """Run L-BFGS-B until no variable that is free to move has a slope beyond its tolerance.

    `curvatures` are a positive guess at the Hessian's diagonal, which sets the variables' units.
    """
    units = np.broadcast_to(curvatures, start.shape).astype(np.float64) ** -0.5
    lows, converged = least / units, False

    def scaled(flat: Array) -> tuple[float, Array]:
        nonlocal converged
        z = flat.reshape(start.shape)
        value, slopes = objective(z * units)
        converged = bool(np.all(np.where(z > lows, np.abs(slopes), -slopes) <= tolerances))
        return value, (slopes * units).ravel()

    def stop_if_converged(_: Array) -> None:
        if converged:
            raise StopIteration

    found = scipy.optimize.minimize(
        scaled,
        (start / units).ravel(),
        method="L-BFGS-B",
        jac=True,
        bounds=scipy.optimize.Bounds(lows.ravel(), FAR),
        callback=stop_if_converged,
        options={"maxfun": steps, "ftol": 0, "gtol": 0},
    )
    return Minimum(found.x.reshape(start.shape) * units, converged)


def softmax(logits: Array) -> tuple[Array, Array]:
    """Return the softmax over the first axis, in place, and the logsumexp."""
    top = logits.max(axis=0)
    logits -= top
    np.exp(np.maximum(logits, -30, out=logits), out=logits)  # denormal numbers would be slow
    total = logits.sum(axis=0)
    logits /= total
    return logits, top + np.log(total)


class Multipliers(NamedTuple):
    """Where the dual of keeping the rates in a `Band` stands."""

    sides: Array  # (2, groups, options), at least 0: of the upper limits, and of the lower ones
    centres: Array  # (groups, options), the same within a block


def minimise_in_band(
    dual: Objective,
    band: Band,
    start: Multipliers,
    curvatures: Array,
    tolerances: Array | float,
    *,
    stiffness: Array | float,
    steps: int,
) -> tuple[Multipliers, bool]:
    """Minimise `dual`, which gives a value and the rates at some prices, plus the band's conjugate.

    A free centre asks that a block's two sides add up alike. That is left to the method of
    multipliers: the centre gives way to their difference, by `stiffness` for each unit.
    Also return whether the solve converged.
    """
    stiffness, nothing = stiffness * band.is_free, np.zeros_like(start.centres)

    def centres(sides: Array) -> Array:
        return start.centres + stiffness * band.over_blocks(np.add, sides[0] - sides[1])

    def objective(sides: Array) -> tuple[float, Array]:
        (value, rates), moved = dual(band.prices(sides)), centres(sides)
        conjugate = np.vdot(sides, band.room(nothing, (start.centres + moved) / 2))
        return value + float(conjugate), band.room(rates, moved)

    found = minimise(objective, start.sides, curvatures, tolerances, steps=steps, least=0)
    return Multipliers(found.x, centres(found.x)), found.converged
