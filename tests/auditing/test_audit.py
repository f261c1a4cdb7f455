import json
import warnings
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics as sklearn

from invarep import InputError, InvarepWarning, audit, metrics
from invarep.criteria import CRITERIA, Criterion, favorable_class
from invarep.report import Context, write_audit

pytestmark = pytest.mark.filterwarnings("error")

rng = np.random.default_rng(0)
N = 2000
S = pl.DataFrame({"race": rng.choice(list("abc"), N), "sex": rng.choice(["F", "M"], N)})
MALE = (S["sex"] == "M").to_numpy()
AMOUNT = rng.normal(size=N)
SCORE = AMOUNT + 0.5 * MALE + rng.normal(0, 0.5, N)
Y, PREDICTED = (AMOUNT > 0.5).astype(int), (SCORE > 0.7).astype(int)
WEIGHTS = rng.random(N)


def as_json(result):
    return json.loads(json.dumps(result.to_dict(), allow_nan=False))


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_figures_equal_the_plain_functions(weights):
    options = {"sensitive_features": S, "sample_weight": weights}
    result = audit(Y, PREDICTED, criterion="equalized_odds", favorable_label=0, **options)
    assert {name: gap.value for name, gap in result.gaps.items()} == pytest.approx(
        {
            "demographic_parity": metrics.demographic_parity_gap(Y, PREDICTED, **options),
            "equalized_odds": metrics.equalized_odds_gap(Y, PREDICTED, **options),
            "equal_opportunity": metrics.equal_opportunity_gap(
                Y, PREDICTED, favorable_label=0, **options
            ),
        }
    )
    assert result.gap == result.gaps["equalized_odds"].value
    assert result.utility == pytest.approx(
        sklearn.accuracy_score(Y, PREDICTED, sample_weight=weights)
    )
    assert result.constant_utility == pytest.approx(np.average(Y == 0, weights=weights))
    assert result.selection_rate == pytest.approx(np.average(PREDICTED == 0, weights=weights))
    assert as_json(result)["favorable_label"] == 0
    balanced = audit(Y, PREDICTED, balanced=True, **options)
    expected = sklearn.balanced_accuracy_score(Y, PREDICTED, sample_weight=weights)
    assert (balanced.utility, balanced.constant_utility) == pytest.approx((expected, 0.5))


def test_a_table_for_each_attribute_and_their_intersection():
    tables = audit(Y, PREDICTED, sensitive_features=S).tables
    assert [table.columns for table in tables] == [("race",), ("sex",), ("race", "sex")]
    assert [len(table.groups) for table in tables] == [3, 2, 6]
    women, y, predicted = tables[1].groups[0], Y[~MALE], PREDICTED[~MALE]
    assert (tables[1].reference, women.name, women.n_rows) == ("M", "F", len(y))
    assert women.impact_ratio == pytest.approx(predicted.mean() / PREDICTED[MALE].mean())
    assert women.base_rate == pytest.approx(y.mean())
    assert women.error_rate == pytest.approx(np.mean(y != predicted))
    assert women.false_positive_rate == pytest.approx(predicted[y == 0].mean())
    assert women.false_negative_rate == pytest.approx(1 - predicted[y == 1].mean())


def test_small_and_unknown_groups_are_shown_but_not_compared():
    s = [*S["sex"], *["X"] * 5, *[None] * 40]
    with pytest.warns(InvarepWarning) as caught:
        result = audit([*Y, *[1] * 45], [*PREDICTED, *[1] * 45], sensitive_features=s)
    small, unknown = (str(warning.message) for warning in caught)
    assert "'X'" in small
    assert "missing in 40 of the rows" in unknown
    assert result.gap == pytest.approx(PREDICTED[MALE].mean() - PREDICTED[~MALE].mean())
    (table,) = as_json(result)["tables"]
    assert [g["status"] for g in table["groups"]] == ["compared", "compared", "small", "unknown"]
    assert table["reference"] == "M"
    assert table["groups"][2]["false_positive_rate"] is None


def test_conditional_criteria_count_rows_within_each_class():
    y, s = [*Y, *[0] * 40, 1], [*S["sex"], *["X"] * 41]
    with pytest.warns(InvarepWarning, match="'X in class 1'"):
        result = audit(
            y, [*PREDICTED, *[1] * 40, 0], sensitive_features=s, criterion="equal_opportunity"
        )
    assert result.gap == pytest.approx(
        metrics.equal_opportunity_gap(Y, PREDICTED, sensitive_features=MALE)
    )
    assert result.gaps["equalized_odds"].value > 0.9


def test_conditional_floors_shuffle_within_classes():
    gaps = audit(MALE | (Y == 1), MALE | (Y == 1), sensitive_features=MALE).gaps
    assert gaps["equalized_odds"].noise_floor == 0 < gaps["demographic_parity"].noise_floor


def test_continuous_predictions():
    result = audit(AMOUNT, SCORE, sensitive_features=MALE)
    assert result.utility == pytest.approx(sklearn.r2_score(AMOUNT, SCORE))
    assert result.gap == metrics.kolmogorov_smirnov_gap(AMOUNT, SCORE, sensitive_features=MALE)
    assert result.noise_floor < result.gap_interval[0] < result.gap < result.gap_interval[1]
    men, errors = result.tables[0].groups[1], (SCORE - AMOUNT)[MALE]
    assert men.mean_error == pytest.approx(errors.mean())
    assert men.mean_absolute_error == pytest.approx(np.abs(errors).mean())
    assert men.quantiles[2] == pytest.approx(np.median(SCORE[MALE]), abs=0.01)
    assert np.ptp(men.mean_prediction_interval) == pytest.approx(
        3.92 * SCORE[MALE].std() / MALE.sum() ** 0.5, rel=0.01
    )
    assert as_json(result)["selection_rate"] is None
    assert "Kolmogorov-Smirnov gap" in repr(result)


def test_a_continuous_attribute_gets_quintiles_and_a_kernel_measure():
    result = audit(Y, PREDICTED, sensitive_features=AMOUNT)
    assert [group.n_rows for group in result.tables[0].groups] == [N // 5] * 5
    assert result.hsic.value > 100 * result.hsic.noise_floor
    unrelated = audit(Y, PREDICTED, sensitive_features=WEIGHTS).hsic
    assert unrelated.value < 5 * unrelated.noise_floor


@pytest.mark.parametrize(
    ("y", "predicted"), [(Y, Y * 0), (Y * 0, Y * 0), (AMOUNT, AMOUNT * 0), (AMOUNT, AMOUNT)]
)
def test_degenerate_predictions_give_finite_figures(y, predicted):
    s = {"age": WEIGHTS, "day": [date(2020, 1, 1 + male) for male in MALE]}
    result = audit(y, predicted, sensitive_features=s)
    assert np.isfinite([*result.utility_interval, *result.gap_interval, result.hsic.value]).all()
    assert "nan" not in repr(result)


def test_rows_without_weight_are_as_if_absent():
    kept = WEIGHTS > 0.5
    weighted = audit(Y, PREDICTED, sensitive_features=S, sample_weight=kept * 7.0)
    assert weighted == audit(Y[kept], PREDICTED[kept], sensitive_features=S.filter(kept))


def test_a_label_that_the_target_lacks_is_named():
    with pytest.warns(InvarepWarning, match="y_pred holds 2"):
        assert audit(Y, PREDICTED + 1, sensitive_features=S).favorable_label == 1


@pytest.mark.parametrize(
    ("good", "bad", "name"), [("approved", "denied", "y"), ("Hired", "Not hired", "y"), (1, 0, "y")]
)
def test_a_plainly_good_class_is_the_favourable_one(good, bad, name):
    result = audit(None, pl.Series(name, np.where(PREDICTED, good, bad)), sensitive_features=MALE)
    assert (result.favorable_label, result.selection_rate) == (good, PREDICTED.mean())


@pytest.mark.parametrize(
    ("labels", "name"), [(["Advance", "Screened out"], "y"), ([0, 1], "fraud")]
)
@pytest.mark.parametrize("has_target", [False, True])
def test_with_no_favourable_class_there_are_gaps_and_no_ratios(labels, name, has_target):
    y, predicted = (pl.Series(name, np.take(labels, codes)) for codes in (Y, PREDICTED))
    columns = {"y_true": y if has_target else None, "y_pred": predicted, "scores": SCORE}
    result = audit(**columns, sensitive_features=MALE)
    women = result.tables[0].groups[0]
    assert result.gap == pytest.approx(PREDICTED[MALE].mean() - PREDICTED[~MALE].mean())
    assert women.class_rates[1] == pytest.approx(PREDICTED[~MALE].mean())
    assert result.favorable_label is result.lowest_ratio is result.selection_rate is None
    assert women.impact_ratio is women.above_median_ratio is women.precision is None
    assert "favorable_label" in repr(result)
    assert "selected" not in repr(result)
    for option in [{"reference_group": True}, {"criterion": "equal_opportunity"}][: 1 + has_target]:
        with pytest.raises(InputError, match="favorable_label"):
            audit(**columns, sensitive_features=MALE, **option)


def test_a_median_that_is_the_top_value_still_sets_rows_apart():
    rating = np.where(np.where(MALE, 0.75, 0.45) > WEIGHTS, 3, Y)
    result = audit(None, None, sensitive_features=MALE, scores=rating)
    assert result.gap == pytest.approx(np.mean(rating[MALE] == 3) - np.mean(rating[~MALE] == 3))
    assert "those at the median" in repr(result)


def test_a_score_is_not_reversed_on_doubtful_evidence():
    score, y = np.arange(400) % 2, np.arange(400) // 2 < np.tile([112, 88], 200)
    with pytest.raises(InputError, match="not beyond doubt"):
        audit(y, None, sensitive_features=np.arange(400) % 4 < 2, scores=score)


def test_ties_at_the_median_cannot_hide_a_gap():
    rating = np.where(np.where(MALE, 0.75, 0.45) > WEIGHTS, 3, 1) + 5 * (np.arange(N) < 100)
    with pytest.warns(InvarepWarning, match="Many rows have the median score, 3"):
        result = audit(None, None, sensitive_features=MALE, scores=rating)
    assert result.gap < 0.03
    assert result.gap_interval[1] > np.mean(rating[MALE] >= 3) - np.mean(rating[~MALE] >= 3)
    assert result.uncounted


def numbers(node):
    """The leaves of plain data. Any but a float stands as its hash."""
    if isinstance(node, dict | list):
        return [x for k in (node.values() if isinstance(node, dict) else node) for x in numbers(k)]
    return [node if isinstance(node, float) else hash(node) % 1009]


@pytest.mark.parametrize(
    ("y", "predicted", "columns"),
    [
        (np.where(WEIGHTS < 0.2, np.nan, Y), PREDICTED, {"scores": SCORE, "control_features": Y}),
        (Y, PREDICTED, {"subjects": np.arange(N) // 3}),
        (Y, PREDICTED, {"sensitive_features": WEIGHTS}),
        (AMOUNT, SCORE, {}),
        (None, None, {"scores": SCORE}),
    ],
)
def test_counts_equal_repeated_rows(y, predicted, columns):
    columns = {"y_true": y, "y_pred": predicted, "sensitive_features": S.to_numpy()} | columns
    counts, every = np.random.default_rng(1).integers(4, size=N), np.arange(N)
    repeated = {k: v if v is None else v[np.repeat(every, counts)] for k, v in columns.items()}
    with warnings.catch_warnings(action="ignore", category=InvarepWarning):
        counted = audit(**columns, sample_weight=counts, weight_type="counts")
        found, expected = counted.to_dict(), audit(**repeated).to_dict()
    assert (counted.is_weighted, counted.weight_type) == (True, "counts")
    for plain in (found, expected):
        del plain["is_weighted"], plain["weight_type"]
    assert numbers(found) == pytest.approx(numbers(expected), rel=1e-6, abs=1e-9)


def test_whole_weights_are_sampling_weights_and_the_result_says_so():
    counts = np.ceil(9 * WEIGHTS)
    with pytest.warns(InvarepWarning, match="weight_type='counts'"):
        result = audit(Y, PREDICTED, sensitive_features=S, sample_weight=counts)
    told = audit(Y, PREDICTED, sensitive_features=S, sample_weight=counts, weight_type="sampling")
    assert (result.weight_type, result.tables) == ("sampling", told.tables)


def test_a_table_of_a_billion_people():
    table = {"sensitive_features": list("aabb"), "sample_weight": np.array([5, 5, 3, 7]) * 10**8}
    result = audit(None, [1, 0, 1, 0], weight_type="counts", **table)
    assert (result.n_rows, result.gap_interval) == (2 * 10**9, pytest.approx((0.2, 0.2), abs=1e-4))
    with pytest.raises(InputError, match=r"No two groups.*weight_type='counts'"):
        audit(None, [1, 0, 1, 0], **table)


def test_a_pandas_category_of_many_numbers_holds_classes():
    grades = pd.Series(np.arange(N) % 25, dtype="category")
    assert audit(None, grades, sensitive_features=MALE).classes == tuple(range(25))


def test_control_characters_do_not_reach_the_terminal():
    assert "\x1b" not in repr(
        audit(Y, PREDICTED, sensitive_features=np.where(MALE, "\x1b[2J", "F"))
    )


@pytest.mark.parametrize(
    ("y", "predicted", "options", "message"),
    [
        (Y, SCORE, {}, "threshold"),
        (AMOUNT, None, {"scores": SCORE}, "cannot decide among 2,000 outcomes"),
        (Y, PREDICTED[1:], {}, "rows differ"),
        (Y, PREDICTED, {"scores": np.where(MALE, 1, np.nan), "sample_weight": ~MALE}, "no values"),
        (None, None, {"scores": SCORE[1:]}, "rows differ"),
        (Y, PREDICTED, {"criterion": "equalised_odds"}, "Did you mean"),
        (Y, PREDICTED, {"favorable_label": "yes"}, "not a class"),
        (Y, PREDICTED, {"sensitive_features": np.where(MALE, np.inf, 0)}, "infinity"),
        (Y, PREDICTED, {"sensitive_features": [None] * N}, "No two groups"),
        (AMOUNT, SCORE, {"criterion": "equalized_odds"}, "needs class labels"),
        (AMOUNT, S["sex"], {}, "Pass numbers"),
        (Y, PREDICTED, {"sample_weight": WEIGHTS, "weight_type": "counts"}, "not whole numbers"),
        (Y, PREDICTED, {"weight_type": "count"}, "Did you mean"),
        (["yes", "no"] * 1000, ["Yes", "no"] * 1000, {}, "Spell the predictions"),
        (Y * 0, SCORE, {"target_type": "continuous"}, "constant"),
    ],
)
def test_bad_input_is_refused(y, predicted, options, message):
    with pytest.raises(InputError, match=message):
        audit(y, predicted, **{"sensitive_features": S, **options})


def test_a_new_criterion_is_audited_and_reported_with_no_other_edit(monkeypatch, tmp_path):
    new = Criterion("predictive_equality", "in false positives", np.logical_not, favorable_class)
    monkeypatch.setitem(CRITERIA, new.name, new)
    result = audit(Y, PREDICTED, sensitive_features=MALE, criterion=new.name)
    assert result.gap == pytest.approx(
        PREDICTED[MALE & (Y == 0)].mean() - PREDICTED[~MALE & (Y == 0)].mean()
    )
    context = Context(file_name="t.csv", target="y", sensitive=["s"], rows_read=N, rows_used=N)
    assert "predictive equality gap" in repr(result)
    assert "in false positives" in write_audit(result, tmp_path, context)[-1].read_text()
