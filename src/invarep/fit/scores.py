"""Scores for the target and the groups, each row's made without its own labels.

They come from a ridge regression, from clones of the caller's classifier, or from the caller's own
column of scores.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from invarep._errors import Argument, InputError, counted, listing
from invarep._typing import Array, Data
from invarep.data.schema import named_columns
from invarep.fit.cross_fitting import cross_fitted_scores
from invarep.fit.sample import Sample
from invarep.fit.statistics import Statistics
from invarep.kernel.arrays import BLOCK_CELLS, slices
from invarep.kernel.choice import widened
from invarep.kernel.features import Projection
from invarep.kernel.ridge import Leverage, Whitener, fitted_and_lengths
from invarep.models.calibration import Calibration, LogisticCalibration
from invarep.models.classifier import BaseScore, ClassScores
from invarep.models.scorers import Scorers

MOSTLY = 0.9
"""With this share between 0 and 1 a column holds probabilities, and the rest are mistakes."""


def find_base_score(columns: Data, statistics: Statistics) -> BaseScore:
    schema, sample = statistics.plan.schema, statistics.sample
    n_classes = len(statistics.table.classes)
    names = named_columns(columns, schema.names, "base_score")
    if len(names) != n_classes and (len(names), n_classes) != (1, 2):
        raise InputError(
            Argument("base_score"),
            f" names {counted(len(names), 'column')} for {n_classes} classes. Name one column of "
            "scores for each class, in sorted order, or just one for two classes.",
        )
    if wrong := [name for name in names if name not in schema.numeric_names]:
        raise InputError(
            Argument("base_score"), f" must be numeric, unlike {listing(wrong)}. Convert it."
        )
    places = np.array([schema.numeric_names.index(name) for name in names])
    scores = sample.x.numbers[:, places].astype(np.float64)
    ranks = np.searchsorted(np.sort(scores[:, -1]), scores[:, -1])  # an outlier cannot turn these
    trend = sample.shares @ ((ranks - sample.shares @ ranks) * sample.y.codes)
    base = BaseScore(places, reversed=bool(len(names) == 1 and trend < 0))
    if np.mean(~((scores < 0) | (scores > 1))) >= MOSTLY:
        return base
    n_rows = sample.effective_sizes().item()
    calibration = LogisticCalibration.fit(base.raw(sample.x), sample.y.codes, sample.shares, n_rows)
    return BaseScore(places, base.reversed, calibration)


COLUMNS_AT_ONCE = 32
"""With a thousand groups, one more copy of all the scores would be most of a fit's memory."""


def fit_class_scores(
    statistics: Statistics, gains: Array, base_score: Data = None
) -> tuple[Projection | Scorers, float, ClassScores, Array]:
    """Return what gives raw scores, its gamma, their calibration, and the population's raw scores.

    Those are out of fold: no row's score has seen its subject's labels.
    """
    rows, constrained = statistics.population, statistics.table.constrained
    base = None if base_score is None else find_base_score(base_score, statistics)
    scorer: Projection | Scorers
    if statistics.plan.settings.estimator is None:
        (scorer, gamma, raw), calibration = _population_scores(statistics), Calibration
    else:
        (scorer, raw), gamma = cross_fitted_scores(statistics, learns_classes=base is None), 0.0
        calibration = LogisticCalibration

    def calibrated(scores: Array, codes: Array) -> Calibration:
        known = rows if codes.min() >= 0 else statistics.sample  # whose rows come first
        n, n_rows = len(known.shares), known.effective_sizes().item()
        return calibration.fit(scores[:n], codes[:n], known.shares, n_rows)

    classes, cells = map(calibrated, np.hsplit(raw, [len(gains)]), (rows.y.codes, rows.cells))
    shares = cells.shares[constrained.ravel()].clip(min=rows.shares.min())
    scores = ClassScores(classes, cells, base, gains, constrained, shares)
    if len(constrained) > 1:
        scores = replace(scores, independence=_independence(scores, raw, statistics.sample))
    return scorer, gamma, scores, raw


def _independence(scores: ClassScores, raw: Array, sample: Sample) -> float:
    """The blend with the least squared error in the constrained cells, a rare one counting more."""
    importance = np.zeros(scores.constrained.size)
    importance[scores.constrained.ravel()] = 1 / scores.shares
    gain, length = 0, 1e-12
    for rows in slices(len(sample.cells), BLOCK_CELLS // raw.shape[1]):
        cells = scores.cells(raw[rows, len(scores.gains) :])
        step = scores.product(cells, scores.probabilities(raw[rows], sample.x.part(rows))) - cells
        errors = (sample.cells[rows, None] == np.arange(len(importance))) - cells
        gain += sample.shares[rows] @ (step * errors) @ importance
        length += sample.shares[rows] @ step**2 @ importance
    return float(np.clip(gain / length, 0, 1))


def _population_scores(statistics: Statistics) -> tuple[Projection, float, Array]:
    """Rows without an outcome are new to the target's scores, and teach those of the groups."""
    projection, gamma, left_out = ridge_scores(statistics)
    if (everyone := statistics.everyone) is None:
        return projection, gamma, left_out
    raw, taught = projection(everyone.sample.x), np.flatnonzero(statistics.sample.left_out)
    raw[taught] = left_out[taught]
    if statistics.table.labels.by_class:  # their cells are not known
        return projection, gamma, raw
    k, (other, _, scores) = len(statistics.table.classes), ridge_scores(everyone)
    coefficients = np.hstack([projection.coefficients[:, :k], other.coefficients[:, k:]])
    raw[:, k:] = scores[:, k:] + (other.mean - projection.mean) @ coefficients[:, k:]
    return replace(projection, coefficients=coefficients), gamma, raw


def ridge_scores(statistics: Statistics) -> tuple[Projection, float, Array]:
    """Regress the raw label columns on phi_x. Also return y's gamma, and the sample's scores.

    The attribute gets a gamma of its own. It is often far larger than the target's, and noise in
    the attribute's scores is multiplied into every decision.
    """
    sample, covariances = statistics.sample, statistics.covariances
    n_targets = statistics.table.labels.target_columns.size
    whiteners = covariances.whiteners(covariances.gammas, statistics.plan.settings.precision)
    crosses = np.hsplit(covariances.cross_covariance, [n_targets])
    projection = covariances.projection(np.hstack(list(map(Whitener.solve, whiteners, crosses))))

    raw, lengths = fitted_and_lengths(projection, whiteners, sample.x)
    (first, merge), recurring = sample.merged, np.flatnonzero(sample.left_out == 0)
    raw[recurring] = raw[first[merge.indices[recurring]]]  # or rounding would tell them apart

    def whitened(whitener: Whitener, rows: Array) -> Array:
        phi = projection.features(sample.x[rows], projection.dtype)
        phi -= projection.mean
        return whitener.whiten(phi.T).T

    shares = sample.weights * sample.left_out / covariances.total.weight
    for scores, means, (codes, basis), whitener, sketched in zip(
        np.hsplit(raw, [n_targets]),
        np.hsplit(covariances.total.mean[-raw.shape[1] :], [n_targets]),
        ((sample.y.codes, sample.y.basis()), (sample.cells, sample.s.basis())),
        whiteners,
        lengths,
        strict=True,
    ):
        A = partial(whitened, whitener)
        leverage = Leverage(A, sketched, shares, sample.subjects, sample.chances)
        for some in slices(len(means), COLUMNS_AT_ONCE):
            owners, parts = np.divmod(np.arange(some.start, some.stop), basis.shape[1])
            centred = (codes[:, None] == owners) * basis[:, parts] - means[some]
            scores[:, some] = leverage.left_out(scores[:, some], centred)
    return widened(projection), whiteners[0].gamma, raw
