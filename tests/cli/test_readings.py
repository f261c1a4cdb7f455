import json
from pathlib import Path

import pytest


def written():
    return json.loads(Path("out/audit.json").read_text())


@pytest.mark.parametrize(
    ("text", "classes", "label"),
    [
        ("0", [0, 1], 0),
        ("2", [1.0, 2.0], 2.0),
        ("false", [False, True], False),
        ("BAD", ["Bad", "Good"], "Bad"),
        ("01", ["01", "1"], "01"),
        (">50k", ["<=50K", ">50K"], ">50K"),
    ],
)
def test_a_label_is_found_however_it_is_typed(audited, text, classes, label):
    rates = audited(
        {"y": classes, "p": classes}, "--target=y", "--prediction=p", "--favorable", text
    )
    assert rates == [one == label for one in classes]


@pytest.mark.parametrize(
    ("text", "values", "truth"),
    [
        ("p>=5", [9, 1], [1, 0]),
        ("p>=5", [9, 1], ["bad", "good"]),
        ("p=Medium,High", ["Medium", "Low", "High"], ["bad", "good", "bad"]),
        ("p", [True, False], [0, 1]),
        ("p", [True, False], ["repaid", "defaulted"]),
        ("p", [1.0, 0.0], ["yes", "no"]),
        ("p", ["A", "b ", "C"], ["a", "b", "c"]),
    ],
)
def test_a_perfect_model_is_read_as_perfect(audited, text, values, truth):
    audited({"y": truth, "p": values}, "--target=y", "--prediction", text, "--favorable", truth[0])
    assert written()["utility"] == 1


def test_a_column_spelled_like_the_targets_takes_its_condition(audited):
    columns = {"y": ["a", "b", "c"], "p": ["b", "c", "a"]}
    assert audited(columns, "--target=y=a,b", "--prediction=p") == [1, 0, 1]


def test_a_predicted_class_may_be_absent_from_the_target(audited):
    columns = {"y": ["a", "b", "c", "c"], "p": ["A", "b", "c", "d"]}
    assert audited(columns, "--target=y", "--prediction=p", "--favorable=a") == [1, 0, 0, 0]
    assert written()["utility"] == 0.75


@pytest.mark.parametrize(
    ("text", "values", "truth", "options", "message"),
    [
        ("p", ["accept", "deny"], ["good", "bad"], [], "such as 'p=accept'"),
        ("p", [0, 1], [1, 2], [], "holds scores"),
        ("p>1", [1, 2, 3], ["a", "b", "c"], [], "classes are 'a', 'b', 'c'"),
        ("p>1", [1, 2], [1, 2], ["--target-type=continuous"], "target is continuous"),
    ],
)
def test_what_cannot_line_up_is_refused(audited, text, values, truth, options, message):
    words = "--target=y", "--prediction", text, *options
    assert message in audited({"y": truth, "p": values}, *words, status=2)


@pytest.mark.parametrize(
    ("text", "values", "truth"),
    [
        ("p>1", [1, 2, 1, 2], [0, 0, 1, 1]),
        ("p>1", [1, 2, 1, 2, 1, 2, 2], [0, 0, 1, 1, 0, 1, 1]),
        ("p>1", [1, 2, 1, 2], [None, 0, None, 1]),
        ("p", [0, 1, 0, 1], [1, 0, 1, 0]),
        ("p", ["no", "yes", "no", "yes"], [1, 0, 1, 0]),
    ],
    ids=["unrelated", "weak", "outcomes on one side", "reversed labels", "reversed words"],
)
def test_a_meaning_that_the_outcomes_leave_open_is_asked_for(audited, text, values, truth):
    arguments = {"y": truth, "p": values}, "--target=y", "--prediction", text
    assert "--true-means" in audited(*arguments, copies=5, status=2)
    assert audited(*arguments, "--true-means=1")[:2] == [0, 1]
    assert audited(*arguments, "--true-means=0")[:2] == [1, 0]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("approved", [0, 1, 1]),
        ("approved", [False, True, True]),
        ("stage=hired", ["no", "hired", "hired"]),
    ],
)
def test_a_plainly_good_name_says_what_true_means(audited, text, values):
    columns = {"default": [None, 0, 1], text.split("=")[0]: values}
    assert audited(columns, "--target=default", "--favorable=0", "--prediction", text) == [0, 1, 1]


@pytest.mark.parametrize(
    ("columns", "options", "rates"),
    [
        ({"p": [0, 0]}, "--prediction=p", [0, 0]),
        ({"p": [3, 4]}, "--prediction=p>=1", [1, 1]),
        ({"p": ["refused", "refused"]}, "--prediction=p --favorable=hired", [0, 0]),
        ({"y": [1, 1], "p": [1, 0]}, "--target=y --prediction=p", [1, 0]),
        ({"y": ["repaid"] * 2, "p": ["Repaid", "Lost"]}, "--target=y --prediction=p", [1, 0]),
    ],
)
def test_an_audit_may_find_that_all_rows_have_one_class(audited, columns, options, rates):
    assert audited(columns, *options.split()) == rates
