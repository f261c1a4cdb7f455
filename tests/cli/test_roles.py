from pathlib import Path

import numpy as np
import polars as pl
import pytest

from invarep import load


@pytest.fixture
def table(tmp_path):
    rng, n = np.random.default_rng(0), 200
    columns = {"y": rng.integers(0, 2, n), "Age": rng.integers(30, 90, n)}
    columns |= {"race": rng.integers(0, 2, n), "a,b": rng.random(n)}
    columns |= {"e": rng.random((n, 2)), "p": rng.random(n)}
    pl.DataFrame(columns).write_parquet(tmp_path / "t.parquet")


@pytest.mark.parametrize(
    ("options", "features"),
    [
        ("--sensitive race", "Age a,b e_0 e_1 p"),
        ("--sensitive race --base-score p --features e", "e_0 e_1 p"),
        ("--sensitive race --drop a,b --drop 'e, age'", "p"),
        ("""--sensitive race --features 'p,"a,b"' --use-sensitive""", "race a,b p"),
        ("--sensitive age>=62 --drop p,e", "race a,b"),
    ],
)
def test_which_columns_are_features(command, table, options, features):
    command(f"fit t.parquet --target y --max-gap 1 --out model {options}")
    assert list(load("model").feature_names_in_) == features.split()


def test_some_feature_must_be_left(command, table):
    line = "fit t.parquet --target y --sensitive race --features p --drop p --out model"
    assert "No column is left" in command(line, status=2).err


def test_each_row_left_out_is_counted_once(command):
    rows = {"p": [1, 0, None, None, 1, 1], "race": ["A", "B", "A", "C", None, "B"]}
    rows |= {"Age": [70, 30, 1, 1, 1, 1], "w": [1, 1, 0, 1, 1, 0]}
    pl.concat([pl.DataFrame(rows)] * 30).write_csv("t.csv")
    line = "audit t.csv --sensitive race --sensitive age>=62 --groups race=a,b --prediction p"
    said = command(f"{line} --weight w --out out").out
    assert "60 used. Left out: 60 outside race=a,b, 30 with no 'p', 30 with a weight of 0" in said
    assert "'Age<62' (30), 'Age>=62' (30)" in said


def test_a_name_that_two_columns_share_is_given_no_role(command):
    Path("t.csv").write_text("s,hired,hired\n" + "a,1,0\nb,0,1\n" * 30)
    line = "audit t.csv --sensitive s --prediction hired --out out"
    assert "Two columns are named 'hired'" in command(line, status=2).err
