import polars as pl
import pytest

from invarep import InputError
from invarep.cli.options import Options
from invarep.cli.passes import Overview
from invarep.cli.roles import Roles, rows_of, select
from invarep.data.survey import Survey
from invarep.io import Header

HEADER = Header(("y", "Age", "race", "a,b", "e_0", "e_1", "p"), {"e": ("e_0", "e_1")})


def roles(**choices):
    return Roles.of("fit", Options(**{"target": ["y"], "sensitive": ["race"]} | choices), HEADER)


@pytest.mark.parametrize(
    ("choices", "features"),
    [
        ({"compare": ["p>0.5"]}, "Age a,b e_0 e_1"),
        ({"compare": ["p"], "base_score": ["p"], "features": ["e"]}, "e_0 e_1 p"),
        ({"drop": ["a,b", "e, age"]}, "p"),
        ({"features": ['p,"a,b"'], "use_sensitive": True}, "race a,b p"),
        ({"sensitive": ["age>=62"], "target": ["e"], "drop": ["p"]}, "y race a,b"),
    ],
)
def test_which_columns_are_features(choices, features):
    assert roles(**choices).features == tuple(features.split())


def test_some_feature_must_be_left():
    with pytest.raises(InputError, match="No column is left"):
        roles(features=["p"]).without(["p"])


def test_each_row_left_out_is_counted_once():
    frame = pl.DataFrame(
        {
            "y": [1, 0, None, None, 1, 1],
            "race": ["A", "B", "A", "C", None, "B"],
            "Age": [70, 30, 1, 1, 1, None],
            "p": range(6),
        }
    )
    chosen = roles(sensitive=["race", "Age>=62"], groups=["race=a,b"], features=["p"])
    chosen = chosen.with_outcomes_needed()
    kept, left_out = select(chosen, frame)
    assert left_out == {"outside race=a,b": 2, "with no 'y'": 1, "with no 'Age'": 1}
    assert rows_of(chosen, kept).s.rows() == [("A", "Age>=62"), ("B", "Age<62")]


def test_a_listed_value_is_found_among_many_in_any_batch():
    def survey(rows):
        return Survey.of(rows, size=10, seed=0, target_type="auto", sensitive_type="auto")

    def overview(value):
        chosen = roles(target=[f"y={value}"], features=["p"])
        frames = [pl.DataFrame({"y": range(i, i + 3000), "race": "A", "p": 1}) for i in (0, 3000)]
        first, second = (Overview.of(f, f["y"][0], chosen, survey) for f in frames)
        return first + second

    overview(5999).check()
    with pytest.raises(InputError, match="no value '6000'"):
        overview(6000).check()
