"""What a frontier asks of an auditor, and `audit` has no call for."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, balanced_accuracy_score

from invarep import InputError, metrics
from tests.auditing.tables import auditor_of
from tests.auditing.test_audit import AMOUNT, MALE, PREDICTED, SCORE, WEIGHTS, N, S, Y

pytestmark = pytest.mark.filterwarnings("error")


def test_training_rows_can_decide_which_groups_count():
    y, predicted, s = Y[:60], PREDICTED[:60], S[:60]
    auditor = auditor_of(y, s, training=(Y[60:], S[60:]))
    gap = metrics.demographic_parity_gap(y, predicted, sensitive_features=s)
    assert (auditor.utility(predicted), auditor.gap_value(predicted)) == pytest.approx(
        (np.mean(y == predicted), gap)
    )
    with pytest.raises(InputError, match="No two groups"):
        auditor_of(y, s)


def test_pairing_resolves_what_separate_intervals_cannot():
    auditor = auditor_of(Y, MALE)
    fairer = (SCORE - 0.1 * MALE > 0.7).astype(int)
    assert auditor.audit(fairer).gap_interval[1] > auditor.audit(PREDICTED).gap_interval[0]
    assert auditor.compare(fairer, PREDICTED).gap.interval[1] < 0
    same = auditor.compare(PREDICTED, PREDICTED)
    assert same.gap.interval[0] < 0 < same.gap.interval[1]
    assert same.utility.interval[0] < 0 < same.utility.interval[1]


def test_relabelling_the_smaller_group_reaches_the_label_bound():
    smaller = MALE & (WEIGHTS < 0.5)
    auditor = auditor_of(PREDICTED, smaller)
    for shift in (0, 0.1, 0.2):
        shifted = SCORE - shift * smaller > 0.7
        utility, gap = auditor.utility(shifted), auditor.gap_value(shifted)
        assert auditor.label_bound([gap])[0] == pytest.approx(utility)


def test_an_auditor_needs_no_target():
    auditor = auditor_of(None, S[:99], training=(None, S[99:]))
    expected = metrics.kolmogorov_smirnov_gap(None, SCORE[:99], sensitive_features=S[:99])
    assert auditor.gap(SCORE[:99]).value == auditor.gap_value(SCORE[:99]) == expected


@pytest.mark.parametrize(("y", "predicted"), [(Y, Y * 0), (AMOUNT, AMOUNT * 0), (AMOUNT, AMOUNT)])
def test_degenerate_predictions_compare_with_finite_figures(y, predicted):
    compared = auditor_of(y, S).compare(predicted, y)
    assert np.isfinite([*compared.gap.interval, *compared.utility.interval]).all()


@given(seed=st.integers(0, 999), n_classes=st.sampled_from([2, 3]), balanced=st.booleans())
def test_ranges_hold_every_way_to_fill_the_missing_outcomes(seed, n_classes, balanced):
    """Accuracy's are reached. Balanced accuracy's take each class at its worst."""
    rng, score = (
        np.random.default_rng(seed),
        balanced_accuracy_score if balanced else accuracy_score,
    )
    y = np.r_[[np.nan] * 2, np.arange(18) % n_classes]
    (a, b), weights = rng.integers(n_classes, size=(2, 20)), rng.random(20)
    options = {"weights": weights, "balanced": balanced, "min_group_size": 1}
    auditor = auditor_of(y, np.arange(20) < 9, **options)
    fillings = [np.r_[f, y[2:]] for f in product(range(n_classes), repeat=2)]
    ours, theirs = (
        np.array([score(f, p, sample_weight=weights) for f in fillings]) for p in (a, b)
    )
    alone, paired = auditor.audit(a), auditor.compare(a, b)
    for truths, (least, most), (low, high) in (
        (ours, alone.utility_range, alone.utility_interval),
        (ours - theirs, paired.utility_range, paired.utility.interval),
    ):
        assert low <= least <= truths.min() + 1e-12
        assert high >= most >= truths.max() - 1e-12
        assert balanced or (least, most) == pytest.approx((truths.min(), truths.max()))


def test_at_the_break_even_two_models_are_as_accurate():
    theirs, ours = np.arange(N) < 1000, (np.arange(N) >= 100) & (np.arange(N) < 1200)
    y = np.where(theirs, np.arange(N) >= 30, np.nan)  # it turns away 30 bad rows and 70 good ones
    found = auditor_of(y, MALE).compare(ours, theirs)
    assert (found.n_undecided, found.n_newly_selected) == (200, 200)
    filled = np.where(theirs, y, np.arange(N) >= 1000 + round(200 * found.break_even))
    assert np.mean(ours == filled) == np.mean(theirs == filled)
    assert found.break_even == pytest.approx(0.4)
