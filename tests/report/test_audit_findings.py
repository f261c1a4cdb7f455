import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.audits import ALL_CLEAR
from invarep import audit
from invarep._display import ratio_text
from invarep.report import audit_findings
from tests.auditing.tables import repeated, selecting

pytestmark = pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")


def finding(*cells, **options):
    return "\n".join(audit_findings(audit(**repeated(*cells) | options)))


@given(line=st.sampled_from([0.8, 0.9, 0.8505]), offset=st.floats(-0.002, 0.002))
def test_rounding_carries_no_ratio_across_the_line(line, offset):
    shown = float(ratio_text(line + offset, line))
    assert (shown < line) == (line + offset < line)
    assert shown == pytest.approx(line + offset, abs=0.00101)


def test_every_group_under_the_ratio_is_listed_with_the_selection_rate():
    text = finding(*selecting(A=500, B=398, C=200, D=402))
    assert "is given to 37.5% of all rows" in text
    assert "“C” at 0.400" in text
    assert "“B” at 0.796" in text
    assert "“D”" not in text


def test_the_groups_named_are_those_of_the_criterion():
    text = finding(
        *(("Birch", 1, 1, 570), ("Birch", 1, 0, 30), ("Birch", 0, 0, 400)),
        *(("Cedar", 1, 1, 200), ("Cedar", 0, 0, 800)),
        *(("Dogwood", 1, 1, 300), ("Dogwood", 1, 0, 300), ("Dogwood", 0, 0, 400)),
        criterion="equal_opportunity",
    )
    assert (
        "outcome is “1”, the share given “1” is 50.0% for “Dogwood” and 100.0% for “Cedar”" in text
    )


def test_the_class_that_makes_the_gap_is_named():
    counts = {"A": (150, 500, 150, 200), "B": (300, 200, 300, 200)}
    jobs = ("Clerical", "Manual", "Sales", "Technical")
    cells = [(s, k, k, n) for s in counts for k, n in zip(jobs, counts[s], strict=True)]
    assert "given “Manual” is 20.0% for “B” and 50.0% for “A”" in finding(*cells)


def test_groups_of_the_same_name_are_told_apart_by_their_attribute():
    rng = np.random.default_rng(0)
    s = {name: rng.choice(["no", "yes"], 2000) for name in ("disabled", "veteran")}
    pay = 5000 + 1000 * (s["disabled"] == "no") + rng.normal(size=2000)
    text = audit_findings(audit(pay, pay, sensitive_features=s, intersections=False))[0]
    assert "By disabled, the share predicted above" in text
    assert "mean predictions are 5,000 and 6,000" in text


def test_an_unsettled_gap_does_not_deny_what_one_ratio_shows():
    cells = selecting(A=500, B=500, C=500, D=500, E=500, F=440)
    text = finding(*cells, ("G", None, 0, 2), ("G", None, 1, 2))
    lead = text.splitlines()[0]
    assert "ratio of “F” against “A”, 0.880, is further from 1 than chance explains" in lead
    assert "do not settle" not in lead


@pytest.mark.parametrize(("selected", "is_higher"), [(12, True), (3, False)])
def test_a_rare_group_above_the_highest_is_explained(selected, is_higher):
    cells = [*selecting(A=400, B=500), ("C", None, 1, selected), ("C", None, 0, 15 - selected)]
    assert ("over 1 for “C”" in finding(*cells)) == is_higher
    assert "over 1" not in finding(*cells, reference_group="A")


def test_an_all_clear_needs_every_group_compared():
    alike = selecting(A=500, B=500)
    assert ALL_CLEAR in finding(*alike)
    assert "do not settle" in finding(*alike, ("C", None, 0, 2), ("C", None, 1, 2))
    assert "unknown in 40 of the rows" in finding(*alike, (None, None, 0, 40))
    harmed = finding(*alike, ("C", None, 0, 25))
    assert harmed.startswith("Rows that the gap does not count differ by 0.500")
    assert ALL_CLEAR not in harmed


def test_a_shortfall_spread_over_many_strata_gets_no_all_clear():
    job = np.tile(np.repeat(np.arange(20), 100), 2)
    women, place = np.arange(4000) < 2000, np.arange(4000) % 100
    selected = place < 50 - 8 * women
    result = audit(None, selected, sensitive_features=women, control_features=job)
    assert result.gap_interval[0] == 0
    assert ALL_CLEAR not in audit_findings(result)[0]


def test_a_reference_that_is_itself_worse_off_is_pointed_out():
    text = finding(*selecting(A=300, B=500), reference_group="A")
    assert "The reference, “A”, is itself under four fifths of “B”, at 0.600" in text
    assert "Nobody in “A” is selected" in finding(*selecting(A=0, B=500), reference_group="A")


def test_a_ratio_that_few_rows_cannot_clear_is_not_cleared():
    cells = [(s, None, k, 20) for s in "AB" for k in (0, 1)]
    assert "too few to rule that out" in finding(*cells)
    assert "too few" not in finding(*selecting(A=500, B=500))


def test_a_score_alone_is_told_once():
    result = audit(None, None, sensitive_features=np.arange(400) % 2, scores=np.arange(400))
    assert "Of all rows, 50.0% are selected." in audit_findings(result)[1]
    assert "shares above the median score" in audit_findings(result)[2]
    assert "scoring rate" not in repr(result)


def test_a_highest_group_of_few_rows_is_pointed_out():
    cells = [*selecting(A=400, B=400), ("C", None, 1, 20), ("C", None, 0, 12)]
    assert "“C” has only 32 rows, so its own rate is uncertain" in finding(*cells)
    assert "uncertain" not in finding(*cells, reference_group="C")
    assert "uncertain" not in finding(*selecting(A=400, B=600))


def test_a_stratum_under_the_line_is_named_though_the_pooled_ratio_clears_it():
    job, women = np.repeat(["Clerk", "Driver"], 2000), np.arange(4000) % 2000 < 1000
    selected = np.arange(4000) % 1000 < 500 - 150 * (women & (job == "Driver"))
    result = audit(
        None, selected, sensitive_features=np.where(women, "F", "M"), control_features=job
    )
    text = " ".join(audit_findings(result))
    assert "No group has its adjusted ratio under four fifths" in text
    assert "under four fifths for “F” at 0.700 within “Driver”." in text


@pytest.mark.parametrize(("n", "is_open"), [(200, True), (8000, False)])
def test_an_attribute_that_clears_the_line_says_if_its_interval_does_not(n, is_open):
    rows = np.arange(n)
    s = {"race": rows % 2, "sex": rows // 2 % 2}
    selected = rows // 4 % 10 < 2 + 4 * s["race"]
    text = " ".join(audit_findings(audit(None, selected, sensitive_features=pl.DataFrame(s))))
    assert ("under four fifths by sex, though the rows are too few" in text) == is_open
    assert ("under four fifths by sex." in text) != is_open


def test_with_no_favourable_class_the_finding_speaks_of_classes():
    text = finding(*[(s, None, "up" if k else "down", n) for s, _, k, n in selecting(A=300, B=500)])
    assert "The share given “up” is 30.0% for “A” and 50.0% for “B”" in text
    assert "--favorable" in text
    assert "selected" not in text


def test_with_amounts_both_ends_are_named():
    rng, s = np.random.default_rng(0), np.repeat(["base", "dear", "cheap"], 2000)
    rate = rng.normal(np.repeat([5, 5.2, 4.5], 2000), 0.1)
    text = audit_findings(audit(None, rate, sensitive_features=s, reference_group="base"))[0]
    assert "highest for “dear”, at 5.2" in text
    assert "lowest for “cheap”, at 4.5" in text


@pytest.mark.parametrize(("y", "words"), [(None, "High scores are taken"), (True, "Low scores go")])
def test_a_score_alone_says_which_end_is_favourable(y, words):
    score = np.arange(400)
    result = audit(y and score < 150, None, sensitive_features=score % 2, scores=score)
    assert audit_findings(result)[1].startswith(words)


def test_the_lead_calls_no_pair_different_that_may_not_be():
    """The largest difference is that of C's 30 rows. Only B's is sure."""
    cells = [(s, k, y, 20 * n) for s, k, y, n in selecting(A=500, B=470)]
    lead = finding(*cells, ("C", None, 1, 13), ("C", None, 0, 17)).splitlines()[0]
    sure, unsure = lead.split("The largest difference is less sure")
    assert "47.0% for “B” and 50.0% for “A”, which is more than chance explains" in sure
    assert "“C”" not in sure
    assert "more than chance" not in unsure


def test_the_sure_result_comes_before_the_groups_of_few_rows():
    text = finding(*selecting(A=800, B=600), ("C", None, 0, 12))
    for paragraph in text.splitlines()[0], text.splitlines()[2]:
        assert paragraph.index("“B”") < paragraph.index("“C”")


def test_four_fifths_is_evidence_and_no_presumption():
    assert "regard a ratio under four fifths as evidence" in finding(*selecting(A=500, B=300))
    assert "Guidelines" not in finding(*selecting(A=500, B=450))


def test_with_missing_outcomes_accuracy_is_a_range():
    cells = [(s, y, p, n) for s in "AB" for y, p, n in [(1, 1, 50), (0, 1, 10), (None, 0, 40)]]
    assert "accuracy is anywhere from 0.500 to 0.900" in finding(*cells)


@pytest.mark.parametrize("reference", [None, "M"])
def test_nobody_is_under_four_fifths_of_those_who_gave_no_answer(reference):
    def said(name):
        return finding(*selecting(F=450, M=500, **{name: 700}), reference_group=reference)

    assert "No group has its impact ratio under" in said("Undisclosed")
    assert "four fifths of" not in said("Undisclosed")
    assert "four fifths of “X”" in said("X") if reference else "Against “X”" in said("X")


def test_unknown_rows_are_counted_for_each_attribute():
    place = np.arange(600)
    s = {
        "sex": np.where(place < 20, None, np.resize(["F", "M"], 600)).tolist(),
        "race": np.where(place >= 570, None, np.resize([*"abc"], 600)).tolist(),
    }
    text = " ".join(audit_findings(audit(None, place % 5 == 0, sensitive_features=s)))
    assert "“sex” is unknown in 20 and “race” is unknown in 30 of the rows" in text


def test_every_group_of_an_attribute_is_named_but_only_the_surest_intersections():
    place = np.arange(7000)
    s = {"sex": place % 2, "race": np.array([*"abcdefg"])[place % 7]}
    selected = place // 14 % 10 < np.where(place % 7, 3, 9)
    findings = audit_findings(audit(None, selected, sensitive_features=s))
    by_race, by_both = (text for text in findings if "is under four fifths for" in text)
    assert all(f"“{race}” at 0.333" in by_race for race in "bcdefg")
    assert (by_both.count(" at 0.333"), by_both.endswith("and 9 more.")) == (3, True)
