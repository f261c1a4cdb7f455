"""A logistic regression on binned columns, whose score is a sum of one term for each column."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls
from scipy.sparse import csr_array, diags_array, issparse
from scipy.special import expit, logit

from invarep._typing import Array
from invarep.kernel.moments import measure
from invarep.kernel.ridge import Whitener

NEWTON_STEPS, EVIDENCE_ROUNDS = 30, 8

SPARSE_ROW = 20
"""With fewer entries in a row, a sparse product is quicker than a dense one."""

PRIOR_STEPS = 0.3
"""A part's variance is drawn to its first guess as if by this many steps."""


@dataclass(frozen=True)
class Design:
    """The matrix X = bins @ steps, which is never formed."""

    bins: csr_array  # (rows, bins): 1 where the row is in the bin
    steps: csr_array  # (bins, steps): 1 where the step lies on the way to the bin
    signs: Array  # (steps,): the sign that each must have, or 0

    def scores(self, theta: Array) -> Array:
        return self.bins @ (self.steps @ theta)

    def gram(self, weights: Array) -> Array:
        """X' diag(weights) X."""
        rows = np.flatnonzero(weights)
        if self.bins.nnz < SPARSE_ROW * len(weights):
            bins = self.bins[rows]
            products = (bins.T @ (diags_array(weights[rows]) @ bins)).toarray()
        else:

            def write(index: Array, out: Array) -> None:
                self.bins[index].toarray(out=out)

            (moments,) = measure(write, [rows], weights, self.bins.shape[1], np.float32)
            products = moments.scatter + moments.weight * np.outer(moments.mean, moments.mean)
        return self.steps.T @ (self.steps.T @ products).T

    def sums(self, values: Any) -> Array:
        """values X, for one row of values or for a sparse matrix of them."""
        sums = (values @ self.bins) @ self.steps
        return sums.toarray() if issparse(sums) else sums

    def clipped(self, theta: Array) -> Array:
        return np.where(self.signs * theta < 0, 0, theta)

    def part(self, rows: Array) -> Self:
        return replace(self, bins=self.bins[rows])

    def keeping(self, kept: Array | slice) -> Self:
        """With these steps alone. Bins that they do not part become one."""
        steps = self.steps[:, kept]
        ways = steps @ np.random.default_rng(0).integers(2**40, size=steps.shape[1]).astype(float)
        _, first, places = np.unique(ways, return_index=True, return_inverse=True)
        scoring = np.flatnonzero(ways)  # the typical bins need no entries
        entries = np.ones(len(scoring), np.float32), (scoring, places[scoring])
        merging = csr_array(entries, (len(ways), len(first)))
        return replace(self, bins=self.bins @ merging, steps=steps[first], signs=self.signs[kept])


@dataclass(frozen=True)
class Logistic:
    """The mean logistic loss, plus gamma theta^2 / 2."""

    design: Design
    outcomes: Array  # 0 or 1, or probabilities
    weights: Array  # adding up to 1
    gamma: Array | float

    def at(self, theta: Array, scores: Array) -> tuple[float, Array]:
        """The loss, and its slope in each row's score."""
        tails = np.exp(-np.abs(scores))
        losses = np.maximum(scores, 0) + np.log1p(tails) - self.outcomes * scores
        p = np.where(scores > 0, 1, tails) / (1 + tails)
        loss = self.weights @ losses + (self.gamma * theta) @ theta / 2
        return float(loss), self.weights * (p - self.outcomes)

    def hessian(self, scores: Array) -> Array:
        gram = self.design.gram(self.weights * expit(scores) * expit(-scores))
        return gram + self.gamma * np.eye(len(gram))

    def improved(self, theta: Array) -> tuple[Array, Array, float]:
        """Take a Newton step within the signs. Also return its `root` and the fall in the loss."""
        design, scores = self.design, self.design.scores(theta)
        root, (before, slopes) = inverse_root(self.hessian(scores)), self.at(theta, scores)
        pull = root @ (design.sums(slopes) + self.gamma * theta)
        if design.signs.any():  # the dual of a quadratic within bounds is a least-squares problem
            walls = (root * design.signs)[:, design.signs != 0]
            pull -= walls @ nnls(walls, pull - solve_triangular(root.T, theta))[0]
        for part in 0.5 ** np.arange(20):
            moved = design.clipped(theta - part * pull @ root)
            if (fall := before - self.at(moved, design.scores(moved))[0]) >= 0:
                break
        return moved, root, fall

    def minimum(self, theta: Array, tolerance: float) -> tuple[Array, Array]:
        """Descend from `theta` until the loss falls by less. Also return the last `root`."""
        theta = self.design.clipped(theta)
        for _ in range(NEWTON_STEPS):
            theta, root, fall = self.improved(theta)
            if fall < tolerance:
                break
        return theta, root

    def keeping(self, kept: Array) -> Self:
        return replace(self, design=self.design.keeping(kept))


def inverse_root(hessian: Array) -> Array:
    """W such that W' W is the inverse."""
    whitener = Whitener.of(hessian, 0, float(np.finfo(np.float32).eps), 1)
    return whitener.whiten(np.eye(len(hessian)))


def smooth_steps(problem: Logistic, shapes: csr_array, families: Array, n_rows: float) -> Array:
    """Fit the steps as a sum of `shapes`, each as large as the evidence allows.

    Every family of shapes gets a prior variance of its own by MacKay's update.
    """
    design = Design(problem.design.bins, problem.design.steps @ shapes, np.zeros(len(families)))
    variances = first_guess = 1 / np.maximum(np.bincount(families), 1)
    theta = np.zeros(len(families))
    theta[0] = logit(problem.weights @ problem.outcomes)
    for _ in range(EVIDENCE_ROUNDS):
        gamma = 1 / (n_rows * variances[families])
        theta, root, _ = replace(problem, design=design, gamma=gamma).improved(theta)
        used = np.bincount(families, 1 - gamma * np.sum(root**2, axis=0)).clip(min=0)
        squares = np.bincount(families, theta**2)
        variances = (squares + PRIOR_STEPS * first_guess) / (used + PRIOR_STEPS)
    return shapes @ theta


def worthwhile_steps(
    theta: Array, root: Array, least: float, unfit: Callable[[Array, Array], Array], spared: Array
) -> Array:
    """Drop, one by one, the steps whose loss the others can make up for to within `least`.

    The loss is taken as quadratic about its minimum `theta`, which has a column for each outcome.
    Steps that `unfit(kept, theta)` marks go whatever that costs, and the `spared` stay. Return
    which are kept.
    """
    inverse, theta = root.T @ root, theta.copy()
    variances, kept = inverse.diagonal().copy(), np.ones(len(theta), bool)
    taken = np.empty_like(inverse)  # a Cholesky factor of the dropped steps' part of the inverse
    for done in range(np.count_nonzero(~spared)):
        costs = np.sum(theta**2, axis=1) / np.where(kept, 2 * variances, 1)
        costs[spared | ~kept] = np.inf
        if costs.min() >= least:
            costs[~unfit(kept, theta)] = np.inf
        if costs[step := costs.argmin()] == np.inf:
            break
        spread = np.sqrt(variances[step])
        taken[done] = (inverse[step] - taken[:done, step] @ taken[:done]) / spread
        theta -= np.outer(taken[done], theta[step] / spread)
        variances -= taken[done] ** 2
        kept[step] = False
    return kept
