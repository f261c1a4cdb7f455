from datetime import UTC, date, datetime
from pathlib import Path

import polars as pl
import pytest

FRAME = pl.DataFrame(
    {
        "score": pl.Series([4, 5, None], dtype=pl.UInt8),
        "p": pl.Series([0.1, 0.7, None], dtype=pl.Float32),
        "band": ["Low", "High", None],
        "income": ["<=50K", ">50K", None],
        "city": ["Rome", "Paris, TX", None],
        "decile": ["04", "10", None],
        "day": [date(2024, 1, 1), date(2024, 2, 1), None],
        "moment": [datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 2, 1, tzinfo=UTC), None],
        "flag": [False, True, None],
        "a": [9, 9, 9],
        "a>=b": [1, 2, None],
        "=1+1": [1, 2, None],
    }
)


@pytest.mark.parametrize(
    "text",
    [
        *("score>=5", "score > 4.5", "score==5", "score=5.0", "score!=4", "p>=0.7", "p=0.7"),
        *("p>10%", "band=high", "band!=Low", "income=>50K", "income!=<=50K", "city=Paris, TX"),
        *(
            "decile>5",
            "day>2024-01-15",
            "day=1 Feb 2024",
            "flag=true",
            "moment>2024-01-15",
            "a>=b>=2",
            "=1+1=2",
        ),
    ],
)
def test_a_condition_picks_its_rows_and_keeps_nulls(audited, text):
    assert audited(FRAME, "--favorable=true", "--prediction", text) == [0, 1, None]


@pytest.mark.parametrize("text", ["city=rome, Oslo", 'city=Rome,"Paris, TX",Oslo', "score=4,6"])
def test_several_values(audited, text):
    columns = {"city": ["Rome", "Paris, TX", "Oslo", "Bern"], "score": [4, 5, 6, 7]}
    assert audited(columns, "--prediction", text) == [1, "Paris" in text, 1, 0]


@pytest.mark.parametrize("name", ["score", "a>=b", "=1+1"])
def test_an_exact_name_wins(audited, name):
    assert audited(FRAME, "--prediction", name, "--favorable", FRAME[name][0]) == [1, 0, None]


def test_a_listed_value_is_found_among_many_in_any_batch(command, monkeypatch):
    monkeypatch.setattr("invarep.cli.passes.BATCH_CELLS", 1_000)
    Path("parts").mkdir()
    for start in (0, 3000):
        part = pl.DataFrame({"n": range(start, start + 3000), "s": [0, 1] * 1500})
        part.write_parquet(f"parts/{start}.parquet")
    line = "audit parts --sensitive s --out out --prediction"
    command(line, "n=5999")
    assert pl.read_csv("out/audit.csv")["n_selected"].to_list() == [0, 1]
    assert "no value '6000'" in command(line, "n=6000", status=2).err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scor>=5", "Did you mean 'score'"),
        ("bnd", "Did you mean 'band'"),
        ("band=Low,Hihg", "Did you mean 'High'"),
        ("score=7", "no value '7'"),
        ("score=-300", "no value '-300'"),
        ("score>=", "no value after"),
        ("score>=2+3", "Give a number"),
        ("score=>5", "Give a number"),
        ("band>Low", "List the values"),
        ("day>1 Jan 55", "2024-01-31"),
        ("day>01/02/2024", "2024-01-31"),
    ],
)
def test_a_mistake_is_named(audited, text, message):
    assert message in audited(FRAME, "--prediction", text, status=2)


def test_a_declared_category_is_matched_as_written(audited):
    columns = {"g": ["BB", "Bb", "bb", "Rh"]}
    assert audited(columns, "--prediction", "g=bb") == [1, 1, 1, 0]
    assert audited(columns, "--prediction", "g=bb", "--categorical", "g") == [0, 0, 1, 0]
