"""Where a classifier's scores come from: a ridge regression, or the caller's own model."""

import numpy as np

from invarep._typing import Array
from invarep.core.calibration import Calibration
from invarep.core.chunks import slices
from invarep.core.leverage import Leverage, WhitenedRows, fitted_and_lengths
from invarep.core.logistic import LogisticCalibration
from invarep.core.projection import Projection
from invarep.core.ridge import Whitener
from invarep.core.span import widened
from invarep.fitting.classification.base_score import find_base_score
from invarep.fitting.classification.cross_fitting import cross_fitted_scores
from invarep.fitting.settings import Settings
from invarep.fitting.statistics import Statistics
from invarep.models.class_scores import ClassScores
from invarep.models.scorers import Scorers

COLUMNS_AT_ONCE = 32
"""With a thousand groups, one more copy of all the scores would be most of a fit's memory."""


def fit_class_scores(
    statistics: Statistics, settings: Settings, gains: Array
) -> tuple[Projection | Scorers, float, ClassScores, Array]:
    """Return what gives raw scores, its gamma, their calibration, and the sample's raw scores.

    Those are out of fold: no row's score has seen its subject's labels.
    """
    sample, constrained = statistics.sample, statistics.constrained
    base = None if settings.base_score is None else find_base_score(settings.base_score, statistics)
    scorer: Projection | Scorers
    if settings.estimator is None:
        (scorer, gamma, raw), calibration = ridge_scores(statistics), Calibration
    else:
        (scorer, raw), gamma = cross_fitted_scores(statistics, settings), 0.0
        calibration = LogisticCalibration
    classes, cells = (
        calibration.fit(scores, codes, sample.shares, sample.effective_sizes().item())
        for scores, codes in zip(
            np.hsplit(raw, [len(gains)]), (sample.y.codes, sample.cells), strict=True
        )
    )
    shares = statistics.total.mean[-constrained.size :][constrained.ravel()]
    return scorer, gamma, ClassScores(classes, cells, base, gains, constrained, shares), raw


def ridge_scores(statistics: Statistics) -> tuple[Projection, float, Array]:
    """Regress the raw label columns on phi_x. Also return y's gamma, and the sample's scores.

    The attribute gets a gamma of its own. It is often far larger than the target's, and noise in
    the attribute's scores is multiplied into every decision.
    """
    sample, n_targets = statistics.sample, statistics.plan.labels.target_columns.size
    whiteners = statistics.whiteners(statistics.target_contrast, statistics.sensitive_contrast)
    crosses = np.hsplit(statistics.cross_covariance, [n_targets])
    projection = statistics.projection(np.hstack(list(map(Whitener.solve, whiteners, crosses))))

    raw, lengths = fitted_and_lengths(projection, whiteners, sample.x)
    for scores, means, (codes, basis), whitener, sketched in zip(
        np.hsplit(raw, [n_targets]),
        np.hsplit(statistics.total.mean[-raw.shape[1] :], [n_targets]),
        ((sample.y.codes, sample.y.basis()), (sample.cells, sample.s.basis())),
        whiteners,
        lengths,
        strict=True,
    ):
        whitened = WhitenedRows(sample.x, projection, whitener)
        leverage = Leverage.of(whitened, statistics.omission, sketched)
        for some in slices(len(means), COLUMNS_AT_ONCE):
            owners = np.arange(some.start, some.stop) // basis.shape[1]
            centred = (codes[:, None] == owners) * basis - means[some]
            scores[:, some] = leverage.left_out(scores[:, some], centred)
    return widened(projection), whiteners[0].gamma, raw
