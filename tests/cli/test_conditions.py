from datetime import date

import polars as pl
import pytest

from invarep._errors import InputError
from invarep.cli.conditions import Condition, parse_condition

FRAME = pl.DataFrame(
    {
        "score": [4, 5, None],
        "p": pl.Series([0.1, 0.7, None], dtype=pl.Float32),
        "band": ["Low", "High", None],
        "income": ["<=50K", ">50K", None],
        "city": ["Rome", "Paris, TX", None],
        "decile": ["04", "10", None],
        "day": [date(2024, 1, 1), date(2024, 2, 1), None],
        "flag": [False, True, None],
        "a": [9, 9, 9],
        "a>=b": [1, 2, None],
        "=1+1": [1, 2, None],
    }
)


def run(text):
    condition = parse_condition(text, FRAME.columns)
    condition.check(FRAME[condition.column])
    return condition.apply(FRAME)


@pytest.mark.parametrize(
    "text",
    [
        *("score>=5", "score > 4.5", "score==5", "score=5.0", "score!=4", "p>=0.7", "p=0.7"),
        *("p>10%", "band=high", "band!=Low", "income=>50K", "income!=<=50K", "city=Paris, TX"),
        *("decile>5", "day>2024-01-15", "day=1 Feb 2024", "flag=true", "a>=b>=2", "=1+1=2"),
    ],
)
def test_a_condition_picks_its_rows_and_keeps_nulls(text):
    assert run(text).to_list() == [False, True, None]


@pytest.mark.parametrize(
    "text", ["band=Low, High", 'city=Rome,"Paris, TX"', "score=4,5", "score<6"]
)
def test_several_values(text):
    assert run(text).to_list() == [True, True, None]


@pytest.mark.parametrize("name", ["score", "a>=b", "=1+1"])
def test_an_exact_name_wins(name):
    assert parse_condition(name, FRAME.columns) == Condition(name)
    assert run(name).equals(FRAME[name])


def test_a_batch_may_lack_a_value():
    assert Condition("band", "=", "High").apply(FRAME.head(1)).to_list() == [False]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scor>=5", "Did you mean 'score'"),
        ("bnd", "Did you mean 'band'"),
        ("band=Low,Hihg", "Did you mean 'High'"),
        ("score=7", "no value '7'"),
        ("score>=", "no value after"),
        ("score>=2+3", "Give a number"),
        ("score=>5", "Give a number"),
        ("band>Low", "List the values"),
        ("day>01/02/2024", "2024-01-31"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(InputError, match=message):
        run(text)
