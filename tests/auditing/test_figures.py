"""Each figure of a group table against another library, or against its textbook formula."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fairlearn
from scipy import stats
from sklearn import metrics as sklearn

from invarep import InputError, InvarepWarning, audit

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

rng = np.random.default_rng(0)
N = 3000
S = pd.DataFrame({"race": rng.choice(list("abc"), N), "sex": rng.choice(["F", "M"], N)})
JOB = pd.Series(np.where(rng.random(N) < 0.3 + 0.4 * (S.sex == "M"), "driver", "clerk"), name="job")
Y = (rng.random(N) < 0.6).astype(int)
SCORE = (Y + rng.normal(size=N) + 0.3 * (S.sex == "M") + 0.5 * (JOB == "driver")).to_numpy()
SELECTED = (SCORE > 1).astype(int)
WEIGHTS = rng.lognormal(size=N)
WOMEN = (S.sex == "F").to_numpy()


def complement(metric):
    return lambda *columns, **options: 1 - metric(*columns, **options)


RATES = {
    "selection_rate": fairlearn.selection_rate,
    "false_positive_rate": fairlearn.false_positive_rate,
    "false_negative_rate": fairlearn.false_negative_rate,
    "error_rate": sklearn.zero_one_loss,
    "precision": sklearn.precision_score,
    "false_discovery_rate": complement(sklearn.precision_score),
    "false_omission_rate": complement(partial(sklearn.precision_score, pos_label=0)),
}
OF_SCORES = {"auc": sklearn.roc_auc_score, "mean_score": fairlearn.mean_prediction}


def metric_frame(metrics, predicted, weights, **columns):
    parameters = {name: {"sample_weight": weights} for name in metrics}
    return fairlearn.MetricFrame(
        metrics=metrics, y_true=Y, y_pred=predicted, sample_params=parameters, **columns
    )


def figures(tables, fields):
    return np.array([[getattr(g, f) for f in fields] for table in tables for g in table.groups])


def women(y=Y, predicted=SELECTED, **options):
    return audit(y, predicted, sensitive_features=S.sex, **options).tables[0].groups[0]


@pytest.mark.parametrize("weights", [np.ones(N), WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("controls", [None, JOB], ids=["pooled", "within"])
def test_group_figures_equal_fairlearns(weights, controls):
    columns = {"sensitive_features": S, "control_features": controls}
    result = audit(Y, SELECTED, scores=SCORE, sample_weight=weights, **columns)
    tables = [t for t in result.tables_within or result.tables if len(t.columns) == 2]
    rates = metric_frame(RATES, SELECTED, weights, **columns)
    assert figures(tables, RATES) == pytest.approx(rates.by_group.to_numpy())
    scores = metric_frame(OF_SCORES, SCORE, weights, **columns)
    assert figures(tables, OF_SCORES) == pytest.approx(scores.by_group.to_numpy())

    differences = rates.difference()
    assert result.gap == pytest.approx(np.max(differences["selection_rate"]))
    errors = differences[["false_positive_rate", "false_negative_rate"]].to_numpy()
    assert result.gaps["equalized_odds"].value == pytest.approx(errors.max())
    lowest = [figures([table], ["impact_ratio"]).min() for table in tables]
    assert lowest == pytest.approx(np.ravel(rates.ratio()["selection_rate"]))
    assert result.lowest_ratio.value == pytest.approx(min(lowest))


def test_the_lowest_ratio_is_no_higher_than_any_large_groups_ratio_allows():
    s = np.repeat(["reference", "large", "small", "tiny"], [5000, 5000, 40, 2])
    selected = np.r_[np.arange(5000) < 2500, np.arange(5000) < 2050, np.arange(42) < 16]
    with pytest.warns(InvarepWarning, match="tiny"):
        ratio = audit(
            None, selected, sensitive_features=s, reference_group="reference"
        ).lowest_ratio
    assert (ratio.group, ratio.value) == ("small", pytest.approx(0.8))
    assert 0.82 < ratio.interval[1] < 0.88
    assert ratio.interval[0] == 0 < 0.5 < ratio.compared_interval[0]


def test_each_attribute_by_itself():
    result = audit(Y, SELECTED, sensitive_features=S, intersections=False)
    gaps = {
        name: fairlearn.demographic_parity_difference(Y, SELECTED, sensitive_features=S[name])
        for name in S
    }
    assert (result.gap, result.contrast.columns) == (pytest.approx(max(gaps.values())), ("sex",))


def test_against_a_named_reference_only_shortfalls_count():
    result = audit(Y, SELECTED, sensitive_features=S.sex, reference_group="F")
    reference, men = result.tables[0].groups
    ratio = SELECTED[~WOMEN].mean() / SELECTED[WOMEN].mean()
    assert (result.gap, men.impact_ratio) == (0, pytest.approx(ratio))
    assert reference.ratio_to_highest == pytest.approx(1 / ratio)


@pytest.mark.parametrize(("selected", "is_under"), [(239, True), (240, False)])
def test_exactly_four_fifths_is_not_under_it(selected, is_under):
    predicted = np.r_[np.arange(1000) < 300, np.arange(1000) < selected]
    result = audit(None, predicted, sensitive_features=np.repeat(["a", "b"], 1000))
    assert result.tables[0].groups[1].under_ratio is is_under


@pytest.mark.parametrize(
    ("table", "test"),
    [
        ([[60, 140], [45, 155]], partial(stats.chi2_contingency, correction=False)),
        ([[7, 33], [1, 39]], stats.fisher_exact),
    ],
)
def test_p_values_equal_scipys(table, test):
    s, predicted = (np.repeat(v, np.ravel(table)) for v in (list("aabb"), [1, 0, 1, 0]))
    group = audit(None, predicted, sensitive_features=s).tables[0].groups[1]
    assert group.p_value == pytest.approx(test(table).pvalue)


def test_a_small_groups_rate_has_exact_limits():
    s = np.where(np.arange(N) < 12, "A", S.sex)
    with pytest.warns(InvarepWarning, match="fewer than 30 rows"):
        group = audit(Y, SELECTED, sensitive_features=s).tables[0].groups[0]
    expected = stats.binomtest(SELECTED[:12].sum(), 12).proportion_ci()
    assert group.selection_rate_interval == pytest.approx(tuple(expected))


def test_a_ratios_interval_is_near_that_of_the_log_ratio():
    counts = [n for rows in (WOMEN, ~WOMEN) for n in (SELECTED[rows].sum(), rows.sum())]
    expected = stats.contingency.relative_risk(*counts).confidence_interval()
    assert women().impact_ratio_interval == pytest.approx(tuple(expected), rel=0.002)


def test_the_adjusted_ratio_is_mantel_and_haenszels():
    above = below = 0
    for rows in (JOB == "driver", JOB == "clerk"):
        ours, theirs = SELECTED[rows & WOMEN], SELECTED[rows & ~WOMEN]
        above += ours.sum() * len(theirs) / rows.sum()
        below += theirs.sum() * len(ours) / rows.sum()
    group = women(control_features=JOB)
    assert group.adjusted_ratio == pytest.approx(above / below)
    assert group.adjusted_ratio > group.impact_ratio


def test_a_scores_figures():
    group, ours, theirs = women(scores=SCORE), SCORE[WOMEN], SCORE[~WOMEN]
    d = stats.ttest_ind(ours, theirs).statistic * np.sqrt(1 / len(ours) + 1 / len(theirs))
    assert group.standardised_mean_difference == pytest.approx(d)
    assert group.ks_distance == pytest.approx(stats.ks_2samp(ours, theirs).statistic)
    expected = stats.ttest_1samp(ours, 0).confidence_interval()
    assert group.mean_score_interval == pytest.approx(tuple(expected))
    good, bad = ours[Y[WOMEN] == 1], ours[Y[WOMEN] == 0]
    assert group.ks == pytest.approx(stats.ks_2samp(good, bad).statistic)
    above = np.median(SCORE) < SCORE
    assert (group.n_scores, group.n_above_median) == (len(ours), above[WOMEN].sum())
    assert group.above_median_ratio == pytest.approx(above[WOMEN].mean() / above[~WOMEN].mean())


@pytest.mark.parametrize("predicted", [SELECTED, None])
def test_a_risk_score_is_read_in_reverse(predicted):
    merit, risk = (women(predicted=predicted, scores=scores) for scores in (SCORE, -SCORE))
    low, high = merit.mean_score_interval
    turned = {"mean_score": -merit.mean_score, "mean_score_interval": (-high, -low)}
    assert vars(risk) == vars(merit) | turned


@pytest.mark.parametrize("predicted", [SELECTED, None])
def test_rows_without_a_score_are_counted_out(predicted):
    present = np.arange(N) >= 500
    with pytest.warns(InvarepWarning, match="score is missing in 500 of 3,000"):
        group = women(None, predicted, scores=np.where(present, SCORE, np.nan))
    assert group.n_scores == (present & WOMEN).sum()
    assert group.n_rows == (group.n_scores if predicted is None else WOMEN.sum())
    above = np.median(SCORE[present]) < SCORE
    assert group.above_median == pytest.approx(above[present & WOMEN].mean())


def test_copies_of_a_subjects_row_add_no_certainty():
    rows = np.repeat(np.arange(N), 4)
    columns = {"sensitive_features": S.sex.to_numpy()[rows], "scores": SCORE[rows]}
    result = audit(Y[rows], SELECTED[rows], subjects=rows, **columns)
    once = audit(Y, SELECTED, sensitive_features=S.sex, scores=SCORE)
    assert result.n_subjects == N
    assert result.gap_interval == pytest.approx(once.gap_interval)
    assert result.utility_interval == pytest.approx(once.utility_interval)
    fields = ["impact_ratio_interval", "above_median_interval", "auc_interval"]
    for field in fields:
        found, expected = (getattr(r.tables[0].groups[0], field) for r in (result, once))
        assert found == pytest.approx(expected), field


def test_certain_probabilities_give_the_groups_own_figures():
    options = {"scores": SCORE, "sample_weight": WEIGHTS}
    known = audit(Y, SELECTED, sensitive_features=S.race, **options)
    indicators = pd.get_dummies(S.race)
    soft = audit(
        Y, SELECTED, sensitive_features=indicators, sensitive_type="probabilities", **options
    )
    fields = [*RATES, "n_rows", "impact_ratio", "above_median", "standardised_mean_difference"]
    assert figures(soft.tables, fields) == pytest.approx(figures(known.tables, fields))


def test_a_stratum_without_one_of_the_probable_groups_leaves_nothing_uncounted():
    job = JOB.where(S.race != "c", "clerk")
    options = {"control_features": job, "sensitive_type": "probabilities"}
    soft = audit(None, SELECTED, sensitive_features=pd.get_dummies(S.race), **options)
    known = audit(None, SELECTED, sensitive_features=S.race, control_features=job)
    assert soft.uncounted == ()
    assert soft.gap_interval == pytest.approx(known.gap_interval, abs=1e-3)


def test_an_interval_spans_the_regression_and_the_weighting():
    rng = np.random.default_rng(0)
    p = rng.beta(0.6, 1.2, 50_000)
    selected = rng.random(len(p)) < np.where(rng.random(len(p)) < p, 0.42, 0.6)
    result = audit(None, selected, sensitive_features={"b": p}, sensitive_type="probabilities")
    group, others = result.tables[0].groups
    low, high = group.impact_ratio_interval
    assert group.impact_ratio == pytest.approx(0.42 / 0.6, abs=0.02)
    assert 0.66 < low < group.impact_ratio < 0.8 < group.weighted_impact_ratio < high < 0.92
    weighted_gap = others.weighted_selection_rate - group.weighted_selection_rate
    assert 0 < result.gap_interval[0] < weighted_gap < result.gap < result.gap_interval[1]
    assert result.lowest_ratio.interval == pytest.approx((low, high))
    assert others.name == "not b"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sensitive_features": {"a": 100 * rng.random(N)}}, "not percentages"),
        ({"sensitive_features": rng.random((N, 2))}, "add up to"),
        ({"sensitive_features": np.full((N, 2), 0.5)}, "cannot tell these groups apart"),
        ({"sensitive_features": {"a": rng.random(N)}, "reference_group": "z"}, "'z', which is not"),
    ],
)
def test_what_cannot_be_probabilities_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        audit(Y, SELECTED, sensitive_type="probabilities", **options)


def test_nor_do_a_subjects_copies_add_any_to_r2_or_to_groups_known_as_probabilities():
    def intervals(rows, **subjects):
        s, kind = {"b": (1 + 3 * WOMEN[rows]) / 5}, {"sensitive_type": "probabilities"}
        soft = audit(None, SELECTED[rows], sensitive_features=s, **kind, **subjects)
        amounts = audit(SCORE[rows], SCORE[rows] / 2, sensitive_features=WOMEN[rows], **subjects)
        return [*soft.gap_interval, *amounts.gap_interval, *amounts.utility_interval]

    rows = np.repeat(np.arange(N), 4)
    assert intervals(rows, subjects=rows) == pytest.approx(intervals(np.arange(N)))
