"""Estimates of P(y | x) and of P(cell | x), which is all that a budgeted rule looks at."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from invarep._errors import InputError, listing
from invarep._typing import Array, Data
from invarep.core.calibration import Calibration
from invarep.core.leverage import fitted_and_lengths, leave_one_out
from invarep.core.projection import Projection
from invarep.core.ridge import Whitener
from invarep.data.schema import Encoded, Schema, named_columns
from invarep.fitting.sample import Examples
from invarep.fitting.statistics import Study


@dataclass(frozen=True)
class BaseScore:
    """The caller's own probabilities, in columns of X."""

    places: Array  # among the numeric columns
    reversed: bool  # whether a single column is the probability of the first class

    @classmethod
    def find(cls, columns: Data, schema: Schema, examples: Examples, n_classes: int) -> Self:
        names = named_columns(columns, schema.names, "base_score")
        if len(names) != n_classes and (len(names), n_classes) != (1, 2):
            raise InputError(
                f"base_score names {len(names)} columns for {n_classes} classes. Name one column "
                "of probabilities for each class, in sorted order, or just one for two classes."
            )
        if wrong := [name for name in names if name not in schema.numeric_names]:
            raise InputError(f"base_score must be numeric, unlike {listing(wrong)}. Convert it.")
        places = np.array([schema.numeric_names.index(name) for name in names])
        last = cls(places, reversed=False).read(examples.x)[:, -1]
        trend = examples.weights @ (
            (last - np.average(last, weights=examples.weights)) * examples.y.codes
        )
        return cls(places, reversed=bool(len(names) == 1 and trend < 0))

    def read(self, x: Encoded) -> Array:
        p = x.numbers[:, self.places].astype(np.float64)
        if bad := np.count_nonzero(~((p >= 0) & (p <= 1)).all(axis=1)):
            names = [x.schema.numeric_names[place] for place in self.places]
            raise InputError(
                f"The base score {listing(names)} is missing or outside 0 to 1 in {bad:,} rows. "
                "Give a probability for every row."
            )
        if p.shape[1] > 1:
            return p
        return np.hstack([p, 1 - p] if self.reversed else [1 - p, p])


@dataclass(frozen=True)
class ClassScores:
    """From ridge estimates of the raw label columns to the inputs of a `Rule`."""

    classes: Calibration
    cells: Calibration
    base: BaseScore | None
    gains: Array  # (classes,): the class weights, at most 1
    constrained: Array  # (conditions, groups)
    shares: Array  # (constrained cells,): P(cell)

    def __call__(self, ridge: Array, x: Encoded) -> tuple[Array, Array]:
        """Return the values (rows, classes) and the memberships (rows, constrained cells)."""
        n_classes = len(self.gains)
        p = self.classes(ridge[:, :n_classes]) if self.base is None else self.base.read(x)
        cells = self.cells(ridge[:, n_classes:]).reshape(len(p), *self.constrained.shape)
        if self.base and cells.shape[1] > 1:  # P(y, s | x) = P(s | y, x) times the caller's score
            cells *= (p / cells.sum(axis=2))[..., None]
        return p * self.gains, cells[:, self.constrained] / self.shares


def ridge_scores(study: Study) -> tuple[Projection, float, Array]:
    """Regress the raw label columns on phi_x. Also return y's gamma, and the sample's scores.

    The attribute gets a gamma of its own. It is often far larger than the target's, and noise in
    the attribute's scores is multiplied into every decision.
    """
    examples, labels = study.examples, study.plan.labels
    n_classes = len(study.classes)
    whiteners = [study.whitener(study.target_contrast), study.whitener(study.sensitive_contrast)]
    crosses = np.hsplit(study.cross_covariance, [n_classes])
    projection = study.projection(np.hstack(list(map(Whitener.solve, whiteners, crosses))))

    shares = study.own_shares * examples.left_out
    fitted, lengths = fitted_and_lengths(projection, whiteners, examples.x, study.n_rows)
    leverage = np.repeat(lengths * shares[:, None], [n_classes, labels.width - n_classes], axis=1)
    return projection, whiteners[0].gamma, leave_one_out(fitted, study.centred_labels(), leverage)
