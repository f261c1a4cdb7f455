import numpy as np
import pytest
from scipy.special import expit, logit, softmax

from invarep.models.calibration import LogisticCalibration, log_odds

N = 20_000
rng = np.random.default_rng(0)
odds = 2 * rng.normal(size=N) - 3
outcomes = (rng.random(N) < expit(odds)).astype(int)


def calibrated(scores, outcomes):
    both, weights = log_odds(scores[:, None]), np.full(len(scores), 1 / len(scores))
    return LogisticCalibration.fit(both, outcomes, weights, len(scores))(both)[:, 1]


@pytest.mark.parametrize(
    "scores",
    [odds, 600 + 40 * odds, 1e-9 * odds, np.where(odds > -2, 3 * odds + 4, odds)],
    ids=["log-odds", "points", "tiny", "bent"],
)
def test_any_scale_gives_the_true_probabilities_in_the_same_order(scores):
    p, top = calibrated(scores, outcomes), odds > np.quantile(odds, 0.99)
    assert np.abs(p - expit(odds)).mean() < 0.01
    assert p[top].mean() == pytest.approx(expit(odds[top]).mean(), abs=3 * 0.3 / top.sum() ** 0.5)
    assert np.all(np.diff(p[np.argsort(scores)]) > 0)


@pytest.mark.parametrize("scores", [-odds, rng.normal(size=N), np.zeros(N)])
def test_a_useless_score_gives_the_base_rate(scores):
    np.testing.assert_allclose(calibrated(scores, outcomes), outcomes.mean(), atol=0.02)


def test_a_perfect_score_is_not_certain():
    p = calibrated(odds[:200], (odds[:200] > -3).astype(int))
    assert 0 < p.min() < 0.01 < 0.99 < p.max() < 1


def test_log_odds_of_each_class_against_the_rest():
    logits = rng.normal(size=(50, 4))
    np.testing.assert_allclose(log_odds(logits), logit(softmax(logits, axis=1)))
    assert log_odds(np.array([[1000.0, 0, -np.inf]]))[0, 0] == 1000
