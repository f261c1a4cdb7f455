import polars as pl
import pytest

from invarep import InputError
from invarep.cli.conditions import Condition, parse_condition
from invarep.cli.labels import find_label, read_classes, read_numbers


def read(text, values, truth, target="y", true_means=None, copies=20):
    frame, y = pl.DataFrame({"p": values * copies}), pl.Series(truth * copies)
    reading = read_classes(
        parse_condition(text, ["p"]),
        frame["p"].drop_nulls().unique(),
        target=parse_condition(target, ["y"]),
        classes=sorted(set(truth)),
        sample=(frame, y),
        true_means=true_means,
        favorable=min(truth),
    )
    return reading, reading.apply(frame).head(len(values)).to_list()


@pytest.mark.parametrize(
    ("text", "classes", "label"),
    [
        ("0", [0, 1], 0),
        ("2", [1.0, 2.0], 2.0),
        ("false", [False, True], False),
        ("GOOD", ["Bad", "Good"], "Good"),
        ("01", ["01", "1"], "01"),
        (">50k", ["<=50K", ">50K"], ">50K"),
    ],
)
def test_a_label_is_found_however_it_is_typed(text, classes, label):
    found = find_label(text, classes, "--favorable")
    assert (found, type(found)) == (label, type(label))


@pytest.mark.parametrize(
    ("text", "values", "truth"),
    [
        ("p>=5", [9, 1], [1, 0]),
        ("p>=5", [9, 1], ["bad", "good"]),
        ("p=Medium,High", ["Low", "High"], ["good", "bad"]),
        ("p", [True, False], [0, 1]),
        ("p", [True, False], ["repaid", "defaulted"]),
        ("p", [1.0, 0.0], ["yes", "no"]),
        ("p", ["A", "b ", "C"], ["a", "b", "c"]),
    ],
)
def test_a_perfect_model_is_read_as_perfect(text, values, truth):
    reading, predicted = read(text, values, truth)
    assert predicted == truth
    assert not reading.doubt


def test_labels_are_taken_at_their_word_even_when_wrong():
    assert read("p", [1, 0], [0, 1])[1] == [1, 0]
    assert read("p", [True, False], [False, True])[1] == [True, False]


def test_a_column_spelled_like_the_targets_takes_its_condition():
    assert read("p", ["a", "b", "c"], [True, True, False], "y=a,b")[1] == [True, True, False]


def test_a_condition_that_leans_nowhere_is_a_guess_unless_told():
    arguments = "p>1", [1, 2, 1, 2, None], ["a", "a", "b", "b", "b"]
    assert read(*arguments)[0].doubt
    reading, predicted = read(*arguments, true_means="a")
    assert not reading.doubt
    assert predicted == ["b", "a", "b", "a", None]


def test_other_numbers_are_a_score():
    assert read("p", [0, 1], [1, 2])[0].kind == "score"


def test_what_cannot_line_up_is_refused():
    with pytest.raises(InputError, match="such as 'p=accept'"):
        read("p", ["accept", "deny"], ["good", "bad"])
    with pytest.raises(InputError, match="3 classes"):
        read("p>1", [1, 2, 3], ["a", "b", "c"])
    with pytest.raises(InputError, match="target is continuous"):
        read_numbers(Condition("p", ">", "1"), pl.Series([1, 2]))


def test_a_predicted_class_may_be_absent_from_the_target():
    assert read("p", ["A", "b", "c", "d"], ["a", "b", "c", "c"])[1] == ["a", "b", "c", "d"]
