"""Scores from clones of the caller's classifier, each for the fold that it did not learn from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from invarep._errors import Argument, warn
from invarep._typing import Array
from invarep.data.schema import NativeRows
from invarep.fit.sample import Sample
from invarep.fit.statistics import Statistics
from invarep.fit.trees import EARLY_STOPPING, FOR_THE_TARGET, for_cloning, forest_of, raw_scores
from invarep.kernel.ridge import FOLDS
from invarep.models.scorers import (
    EstimatorScorer,
    NoScorer,
    Scorer,
    Scorers,
    TreeScorer,
    tree_columns,
)

SMALLEST_CELL = 10
"""Fewer rows teach nothing, and many classifiers refuse a class that they cannot split."""

ABOUT_THE_TARGET = (
    "class_prior",
    "class_weight",
    "monotone_constraints",
    "monotonic_cst",
    "priors",
    "scale_pos_weight",
)
"""Parameters that would be wrong, or refused, in the clones that learn the groups."""


def cross_fitted_scores(statistics: Statistics, *, learns_classes: bool) -> tuple[Scorers, Array]:
    """Return the scorers that learned from the whole population, and its scores out of fold."""
    sample, settings = statistics.population, statistics.plan.settings
    estimator = settings.estimator
    if np.ptp(sample.weights) and _weight_argument(estimator) is None:
        warn(
            f"{type(estimator).__name__} takes no ",
            Argument("sample_weight"),
            ", so it learns without the weights. They count in the calibration and the budget.",
        )
    kind = Learner if isinstance(sample.x, NativeRows) else TreeLearner
    if kind is TreeLearner:
        estimator = for_cloning(estimator)
    classes = kind(
        "the target",
        _seeded(estimator, settings.seed, for_groups=False),
        sample,
        sample.y.codes,
        labels=np.array(statistics.table.classes),
        usable=(sample.y.codes >= 0) & learns_classes,
        by_name=kind is Learner,
    )
    cell_sizes = np.bincount(sample.cells + 1)[sample.cells + 1]
    cells = kind(
        "the groups",
        _seeded(estimator, settings.seed, for_groups=True),
        sample,
        sample.cells,
        labels=np.arange(statistics.table.constrained.size),
        usable=(sample.cells >= 0) & (cell_sizes >= SMALLEST_CELL),
    )
    folds = _folds(sample, settings.seed)
    (of_classes, first), (of_cells, second) = classes.cross_fit(folds), cells.cross_fit(folds)
    return Scorers(of_classes, of_cells), np.hstack([first, second])


@dataclass(frozen=True)
class Learner:
    """An estimator, and one variable for it to learn."""

    variable: str
    estimator: Any
    sample: Sample
    codes: Array  # (rows,)
    labels: Array  # of each code, in sorted order
    usable: Array  # (rows,): whether to learn from it
    by_name: bool = False  # or else it is shown 0, 1, 2, ..., which is all that some boosters take

    def cross_fit(self, folds: Array) -> tuple[Scorer, Array]:
        """Return the final scorer, and each row's score from another fold, on the final scale.

        A budget is set on these scores and then applied to the final scorer's, whose tails may lie
        elsewhere. So a fold's scores are mapped to the final ones of the same rank, among rows
        that both have learned from. Rows whose features recur keep the final scores, since all new
        rows like them will get those.
        """
        learner, x = self.prepared(folds == 0), self.sample.x
        final = learner.scorer(self.usable, final=True)
        seen, recurs = final(x), self.sample.left_out == 0
        scores = seen.copy()
        for fold in np.unique(folds[~recurs]):
            held_out = folds == fold
            own = learner.scorer(self.usable & ~held_out, final=False)(x)
            rows = held_out & ~recurs
            for k in final.labels:
                scores[rows, k] = _matched(own[rows, k], own[~held_out, k], seen[~held_out, k])
        return final, scores

    def prepared(self, held_out: Array) -> Self:
        return self

    def scorer(self, chosen: Array, *, final: bool) -> Scorer:
        rows, taught = np.flatnonzero(chosen), np.unique(self.codes[chosen])
        if len(taught) < 2:
            return NoScorer(taught[:0], len(self.labels))
        try:
            return self._taught(rows, taught, final)
        except Exception as error:
            error.add_note(
                f"This comes from a clone of your estimator, which was learning {self.variable} "
                f"({len(taught)} classes) from {len(rows):,} rows of X."
            )
            raise

    def _taught(self, rows: Array, taught: Array, final: bool) -> Scorer:
        assert isinstance(self.sample.x, NativeRows)
        return EstimatorScorer(
            taught, len(self.labels), self._fit(self.sample.x.native(rows), rows)
        )

    def _fit(self, X: Any, rows: Array, **arguments: Any) -> Any:
        weights, name = self.sample.shares[rows], _weight_argument(self.estimator)
        if name and np.ptp(weights):
            arguments[name] = weights / weights.mean()
        estimator = clone(self.estimator)
        taught, y = np.unique(self.codes[rows], return_inverse=True)
        if self.by_name:
            y = self.labels[taught][y]
        elif isinstance(given := getattr(estimator, "class_weight", None), Mapping):
            gains = (given.get(label, 1) for label in self.labels[taught])
            estimator.set_params(class_weight=dict(enumerate(gains)))
        with config_context(enable_metadata_routing=False):
            estimator.fit(X, y, **arguments)
        return estimator


class TreeLearner(Learner):
    """LightGBM reads the columns as the schema codes them, so that its trees can be stored."""

    def prepared(self, held_out: Array) -> Self:
        """Where early stopping is asked for, one fold settles the number of rounds for all."""
        parameters = self.estimator.get_params()
        patience = {name: 0 for name in EARLY_STOPPING if parameters.get(name)}
        if not patience:
            return self
        estimator = clone(self.estimator).set_params(**patience)
        rows = np.flatnonzero(self.usable & ~held_out)
        checks = np.flatnonzero(held_out & np.isin(self.codes, self.codes[rows]))
        if len(checks) and np.ptp(self.codes[rows]):
            trial = self._boost(
                rows,
                eval_X=tree_columns(self.sample.x, checks),
                eval_y=np.searchsorted(np.unique(self.codes[rows]), self.codes[checks]),
                eval_sample_weight=[self.sample.shares[checks] / self.sample.shares.mean()],
            )
            estimator.set_params(n_estimators=trial.best_iteration or parameters["n_estimators"])
        return replace(self, estimator=estimator)

    def _taught(self, rows: Array, taught: Array, final: bool) -> Scorer:
        booster = self._boost(rows)
        forest = forest_of(booster, self._blanks(rows)) if final else partial(raw_scores, booster)
        return TreeScorer(taught, len(self.labels), forest)

    def _blanks(self, rows: Array) -> Array:
        """An unforeseen blank is its column's centre, as for the kernel. To LightGBM it is 0."""
        x = self.sample.x
        blanks = np.zeros(len(x.schema.kinds))
        centres = np.where(np.isnan(x.numbers[rows]).any(axis=0), 0, x.schema.scaling.centre)
        blanks[np.not_equal(x.schema.kinds, "category")] = centres
        return blanks

    def _boost(self, rows: Array, **arguments: Any) -> Any:
        x = self.sample.x
        categories = [place for place, kind in enumerate(x.schema.kinds) if kind == "category"]
        X = tree_columns(x, rows)
        return self._fit(X, rows, categorical_feature=categories, **arguments).booster_


def _folds(sample: Sample, seed: int) -> Array:
    """Deal the subjects out in turn, by class and cell, so that each fold has its share of all."""
    first = np.unique(sample.subjects, return_index=True)[1]
    draws = sample.rows.draws(seed, "folds")
    order = np.lexsort((draws[first], sample.cells[first], sample.y.codes[first]))
    return (np.argsort(order) % FOLDS)[sample.subjects]


def _matched(scores: Array, source: Array, target: Array) -> Array:
    """Apply the rising map that takes the quantiles of `source` to those of `target`."""
    values, ranks, counts = np.unique(np.sort(source), return_inverse=True, return_counts=True)
    shifts = np.bincount(ranks, np.sort(target)) / counts - values
    return scores + np.interp(scores, values, shifts)


def _seeded(estimator: Any, seed: int, *, for_groups: bool) -> Any:
    """A clone whose every part has a seed. That for the groups is told nothing of the target."""
    parameters, changes = estimator.get_params(), dict[str, Any]()
    for path, value in parameters.items():
        owner, _, name = path.rpartition("__")
        is_lightgbm = type(parameters.get(owner, estimator)).__name__ == "LGBMClassifier"
        if name == "random_state" and value is None:
            changes[path] = seed
        elif for_groups and (name in ABOUT_THE_TARGET or (is_lightgbm and name in FOR_THE_TARGET)):
            changes[path] = None
    return clone(estimator).set_params(**changes)


def _weight_argument(estimator: Any) -> str | None:
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return (inner := _weight_argument(last)) and f"{name}__{inner}"
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None
