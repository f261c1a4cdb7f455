"""What is sent on gives no figure of fewer than five rows."""

import json
import re

import numpy as np
import pytest

from invarep import audit
from invarep.report import Context, audit_summary, write_audit

pytestmark = pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")

N = 900
RACE, SEX, JOB = np.r_[["z"], np.resize([*"ab"], N - 1)], np.arange(N) // 2 % 2, np.arange(N) // 450
PAY, OFFER = np.random.default_rng(0).normal(5e4, 8e3, (2, N)).round()
CONTEXT = Context(file_name="t.csv", target="y", sensitive=["s"], rows_read=N, rows_used=N)


def sent_on(result, folder):
    files = [path.read_text() for path in write_audit(result, folder, CONTEXT)]
    texts = [repr(result), str(result.tables[0]), str(list(audit_summary(result))), *files]
    return " ".join(texts).replace(",", "")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"min_group_size": 1},
        {"control_features": JOB},
        {"sensitive_features": {"race": RACE, "sex": SEX}},
    ],
)
def test_one_persons_amounts_are_in_no_file(options, tmp_path):
    pay, offer = np.r_[91234, PAY[1:]], np.r_[17777, OFFER[1:]]
    result = audit(pay, offer, scores=pay + 1, **{"sensitive_features": RACE} | options)
    assert result.tables[0].groups[-1].mean_target == 91234
    text = sent_on(result, tmp_path)
    assert not re.findall(r"(?<![\d.])(?:9123[45]|17777|73457)(?!\d)", text)


@pytest.mark.parametrize("field", ["mean_target", "mean_score"])
@pytest.mark.parametrize("columns", [{"race": RACE}, {"race": RACE, "sex": SEX}])
def test_totals_less_the_other_groups_do_not_give_them_back(columns, field):
    def remainder(pay):
        pay = np.r_[pay, PAY[1:]]
        plain = audit(pay, OFFER, scores=pay, sensitive_features=columns).to_dict()
        totals = plain["tables"][1]["groups"] if len(columns) > 1 else [plain["overall"]]
        shown = [group for group in plain["tables"][-1]["groups"] if group["n_rows"] > 1]
        sums = (sum(g["n_rows"] * g[field] for g in of) for of in (totals, shown))
        return next(sums) - next(sums)

    assert len({round(remainder(pay)) for pay in range(40_000, 60_000, 2_000)}) <= 2


@pytest.mark.parametrize(("size", "is_shown"), [(4, False), (5, True)])
def test_a_group_of_under_five_has_its_count_alone(size, is_shown):
    s, selected = np.where(np.arange(N) < size, "z", RACE[::-1][:N]), PAY > 5e4
    s[-1] = "a"
    result = audit(OFFER > 5e4, selected, scores=PAY, sensitive_features=s)
    group = result.to_dict()["tables"][0]["groups"][-1]
    filled = {field for field, value in group.items() if value not in (None, [])}
    counts = {"name", "n_rows", "status", "in_gap", "unstated", "share", "under_two_percent"}
    assert (filled > counts) if is_shown else (filled == counts)


def test_no_interval_depends_on_the_decisions_of_so_few():
    results = [audit(None, np.r_[own, PAY[1:] > 4e4], sensitive_features=RACE) for own in (0, 1)]
    first, second = (json.dumps([r.gap_interval, r.lowest_ratio.interval]) for r in results)
    assert first == second


def test_a_large_group_with_few_outcomes_does_not_show_them():
    pay = np.where((SEX == 0) & (np.arange(N) > 0), np.nan, PAY)
    group = audit(pay, OFFER, sensitive_features=SEX).to_dict()["tables"][0]["groups"][0]
    assert (group["n_outcomes"], group["mean_target"], group["mean_error"]) == (1, None, None)
    assert group["mean_prediction"] == pytest.approx(OFFER[SEX == 0].mean())


def test_a_table_of_such_groups_alone_has_their_counts(tmp_path):
    options = {"sensitive_features": np.arange(8) < 4, "min_group_size": 1}
    result = audit(None, [1, 1, 1, 0, 1, 0, 0, 0], control_features=np.zeros(8), **options)
    assert result.tables[0].groups[0].impact_ratio == pytest.approx(1 / 3)
    assert "Nobody" not in sent_on(result, tmp_path)


@pytest.mark.parametrize(("n_people", "is_shown"), [(1, False), (3, True)])
def test_many_rows_of_one_person_are_not_shown(n_people, is_shown, tmp_path):
    rare = np.arange(N) < 60
    subjects = np.where(rare, np.arange(N) % n_people, 100 + np.arange(N) // 12)
    s, pay = np.where(rare, "z", np.where(subjects % 2, "a", "b")), np.where(rare, 91234, PAY)
    result = audit(None, pay + 0.25, sensitive_features=s, subjects=subjects)
    assert result.tables[0].groups[-1].n_subjects == n_people
    assert ("91234" in sent_on(result, tmp_path)) == is_shown


def test_rounding_keeps_small_errors_and_is_declared(tmp_path):
    """Pay varies by thousands, and is predicted 40 too high, give or take 10."""
    offer = PAY + 40 + (OFFER - 5e4) / 800
    result = audit(PAY, offer, sensitive_features=RACE)
    overall = result.to_dict()["overall"]
    assert overall["mean_error"] == pytest.approx(np.mean(offer - PAY), abs=0.5)
    assert "rounded" in sent_on(result, tmp_path)
    assert "rounded" not in sent_on(audit(PAY, offer, sensitive_features=SEX), tmp_path)


@pytest.mark.parametrize("few", ["rows", "outcomes"])
def test_a_rounded_mean_is_printed_with_no_false_decimals(few):
    score = 59 + (OFFER - OFFER.mean()) / 500
    s = RACE if few == "rows" else SEX
    known = (SEX == 1) | (np.arange(N) < 2)
    result = audit(
        np.where(known, PAY > 5e4, np.nan),
        score > 60,
        scores=score,
        sensitive_features={"s": s, "job": JOB},
    )
    printed = repr(result).partition("mean score")[2].partition("s, job")[0]
    assert re.search(r" 59 ", printed)
    assert not re.search(r" \d\d\.00 ", printed)


def test_a_flat_prediction_does_not_leave_the_mean_target_exact():
    result = audit(PAY, 5e4 + OFFER / 1e6, sensitive_features=RACE)
    assert result.to_dict()["overall"]["mean_target"] % 100 == 0
