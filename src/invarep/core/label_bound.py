"""The best accuracy that any predictor, from any features, can have at a parity gap.

A predictor enters accuracy and gap only through P(prediction | y, s), so the bound is a linear
program. It needs less than that whole table: if a group's rate of predicting class k is r, then
at most min(r, P(y = k | group)) of the group are right about k, and that can be reached for all
classes at once. With r and that share, c, as unknowns:

    maximise    sum over groups g and classes k of  value[g, k] c[g, k]
    subject to  c <= r,  c <= P(y = k | g),  sum over k of r[g, k] = 1,
                low[k] <= r[g, k] <= low[k] + gap  for the constrained groups
"""

from collections.abc import Iterable

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from invarep._errors import InputError, check_share
from invarep._typing import Array


def label_bound(
    counts: Array,
    gaps: Iterable[float],
    *,
    balanced: bool = False,
    constrained: Array | None = None,
    selection_rate: float | None = None,
    favorable: int = -1,
) -> Array:
    """Return the bound at each of `gaps`.

    Parameters
    ----------
    counts : ndarray of shape (n_classes, n_groups)
        The number, or weight, of rows of each class in each group.
    gaps : iterable of float
        Largest differences between two constrained groups in the rate of any predicted class.
    balanced : bool, default=False
        Bound the mean recall over the classes that occur, in place of accuracy.
    constrained : boolean ndarray of shape (n_groups,), optional
        The groups that the gap is taken over; by default all.
    selection_rate : float, optional
        The share of all rows that must be predicted to be of class number `favorable`.
    """
    gaps = list(gaps)
    if not all(gap >= 0 for gap in gaps):
        raise InputError(f"A gap cannot be negative or NaN, as in {gaps}. Pass 0 or more.")
    if selection_rate is not None:
        check_share("selection_rate", selection_rate)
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

    def best(gap: float) -> float:
        """Always feasible, since all groups can have the same rates."""
        least = np.r_[np.zeros(size), totals, np.zeros(len(held))]
        most = np.r_[np.ones(size), totals, np.full(len(held), min(gap, 1))]
        rows = LinearConstraint(A, least, most)
        return min(-milp(cost, constraints=rows, bounds=Bounds(0, upper)).fun, 1.0)

    return np.array(list(map(best, gaps)))
