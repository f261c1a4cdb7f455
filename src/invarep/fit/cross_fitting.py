"""Scores from clones of the caller's classifier, each for the fold that it did not learn from."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from invarep._errors import Argument, warn
from invarep._typing import Array
from invarep.data.schema import NativeRows
from invarep.fit.statistics import Statistics
from invarep.fit.trees import DEFAULTS, EARLY_STOPPING, FOR_THE_TARGET, forest_of, raw_scores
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
    # Deal the subjects out in turn, by class and cell, so that each fold has its share of all.
    first = np.unique(sample.subjects, return_index=True)[1]
    draws = sample.rows.draws(settings.seed, "folds")
    order = np.lexsort((draws[first], sample.cells[first], sample.y.codes[first]))
    folds = (np.argsort(order) % FOLDS)[sample.subjects]

    kind = Learner if isinstance(sample.x, NativeRows) else TreeLearner
    classes = np.where(learns_classes, sample.y.codes, -1)
    is_large = np.bincount(sample.cells + 1)[sample.cells + 1] >= SMALLEST_CELL
    cells = np.where(is_large, sample.cells, -1)
    of_classes, class_scores = kind(statistics, classes, is_target=True).cross_fit(folds)
    of_cells, cell_scores = kind(statistics, cells, is_target=False).cross_fit(folds)
    return Scorers(of_classes, of_cells), np.hstack([class_scores, cell_scores])


class Learner:
    """Clones of the caller's estimator that learn the target, or the groups."""

    def __init__(self, statistics: Statistics, codes: Array, *, is_target: bool) -> None:
        """`codes` are the rows' places among the classes or cells, or -1 to teach nothing."""
        settings, table = statistics.plan.settings, statistics.table
        self.sample, self.codes, self.is_target = statistics.population, codes, is_target
        self.labels = np.array(table.classes) if is_target else np.arange(table.constrained.size)

        # Every part gets a seed, and those that learn the groups are told nothing of the target.
        self.estimator = clone(settings.estimator)
        parameters = self.estimator.get_params()
        for path, value in parameters.items():
            owner, _, name = path.rpartition("__")
            is_lightgbm = type(parameters.get(owner, self.estimator)).__name__ == "LGBMClassifier"
            is_for_target = name in ABOUT_THE_TARGET or (is_lightgbm and name in FOR_THE_TARGET)
            if name == "random_state" and value is None:
                self.estimator.set_params(**{path: settings.seed})
            elif is_for_target and not is_target:
                self.estimator.set_params(**{path: None})

    def cross_fit(self, folds: Array) -> tuple[Scorer, Array]:
        """Return the final scorer, and each row's score from another fold, on the final scale.

        A budget is set on these scores and then applied to the final scorer's, whose tails may lie
        elsewhere. So a fold's scores are mapped to the final ones of the same rank, among rows
        that both have learned from. Rows whose features recur keep the final scores, since all new
        rows like them will get those.
        """
        final, x = self._scorer(np.zeros(len(folds), bool)), self.sample.x
        seen, recurs = final(x), self.sample.left_out == 0
        scores = seen.copy()
        for fold in np.unique(folds[~recurs]):
            held_out = folds == fold
            own, rows = self._scorer(held_out)(x), held_out & ~recurs
            for k in final.labels:
                scores[rows, k] = _matched(own[rows, k], own[~held_out, k], seen[~held_out, k])
        return final, scores

    def _scorer(self, held_out: Array) -> Scorer:
        rows = np.flatnonzero((self.codes >= 0) & ~held_out)
        if len(taught := np.unique(self.codes[rows])) < 2:
            return NoScorer(taught[:0], len(self.labels))
        try:
            return self._taught(rows, taught, is_final=not held_out.any())
        except Exception as error:
            error.add_note(
                "This comes from a clone of your estimator, which was learning the "
                f"{'target' if self.is_target else 'groups'} ({len(taught)} classes) from "
                f"{len(rows):,} rows of X."
            )
            raise

    def _taught(self, rows: Array, taught: Array, *, is_final: bool) -> Scorer:
        assert isinstance(self.sample.x, NativeRows)
        places = np.searchsorted(taught, self.codes[rows])  # all that some boosters take
        y = self.labels[self.codes[rows]] if self.is_target else places
        fitted = self._fit(clone(self.estimator), self.sample.x.native(rows), y, rows)
        return EstimatorScorer(taught, len(self.labels), fitted)

    def _fit(self, estimator: Any, X: Any, y: Array, rows: Array, **arguments: Any) -> Any:
        weights, name = self.sample.shares[rows], _weight_argument(estimator)
        if name and np.ptp(weights):
            arguments[name] = weights / weights.mean()
        with config_context(enable_metadata_routing=False):
            estimator.fit(X, y, **arguments)
        return estimator


class TreeLearner(Learner):
    """LightGBM reads the columns as the schema codes them, so that its trees can be stored."""

    def cross_fit(self, folds: Array) -> tuple[Scorer, Array]:
        # Left to itself, each of a dozen clones prints its log and ignores a limit on threads.
        given = self.estimator.get_params()
        for names in ("verbose", "verbosity"), ("n_jobs",):
            if all(given.get(name) is None for name in names):
                self.estimator.set_params(**{names[0]: DEFAULTS[names[0]]})

        # Where early stopping is asked for, one fold settles the number of rounds for all.
        patience = {name: 0 for name in EARLY_STOPPING if given.get(name)}
        rows = np.flatnonzero((folds > 0) & (self.codes >= 0))
        checks = np.flatnonzero((folds == 0) & np.isin(self.codes, self.codes[rows]))
        if patience and len(checks) and np.ptp(self.codes[rows]):
            trial = self._boost(
                rows,
                eval_X=tree_columns(self.sample.x)[checks],
                eval_y=np.searchsorted(np.unique(self.codes[rows]), self.codes[checks]),
                eval_sample_weight=[self.sample.shares[checks] / self.sample.shares.mean()],
            )
            self.estimator.set_params(n_estimators=trial.best_iteration or given["n_estimators"])
        self.estimator.set_params(**patience)
        return super().cross_fit(folds)

    def _taught(self, rows: Array, taught: Array, *, is_final: bool) -> Scorer:
        booster, x = self._boost(rows), self.sample.x
        if not is_final:
            return TreeScorer(taught, len(self.labels), partial(raw_scores, booster))
        # An unforeseen blank is its column's centre, as for the kernel. To LightGBM it is 0.
        blanks = np.zeros(len(x.schema.kinds))
        centres = np.where(np.isnan(x.numbers[rows]).any(axis=0), 0, x.schema.scaling.centre)
        blanks[np.not_equal(x.schema.kinds, "category")] = centres
        return TreeScorer(taught, len(self.labels), forest_of(booster, blanks))

    def _boost(self, rows: Array, **arguments: Any) -> Any:
        estimator, x = clone(self.estimator), self.sample.x
        taught, y = np.unique(self.codes[rows], return_inverse=True)
        if isinstance(given := estimator.class_weight, Mapping):
            gains = (given.get(label, 1) for label in self.labels[taught])
            estimator.set_params(class_weight=dict(enumerate(gains)))
        categories = [place for place, kind in enumerate(x.schema.kinds) if kind == "category"]
        arguments["categorical_feature"] = categories
        return self._fit(estimator, tree_columns(x)[rows], y, rows, **arguments).booster_


def _matched(scores: Array, source: Array, target: Array) -> Array:
    """Apply the rising map that takes the quantiles of `source` to those of `target`."""
    values, ranks, counts = np.unique(np.sort(source), return_inverse=True, return_counts=True)
    shifts = np.bincount(ranks, np.sort(target)) / counts - values
    return scores + np.interp(scores, values, shifts)


def _weight_argument(estimator: Any) -> str | None:
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return (inner := _weight_argument(last)) and f"{name}__{inner}"
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None
