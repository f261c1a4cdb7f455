"""Stored types, inputs that change and folders that are taken, as the command meets them."""

import errno
import os
from datetime import date, time, timedelta
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from invarep import load

pa = pytest.importorskip("pyarrow")

HASH = 2**64 - 1


def arrow(kind, *values):
    return pd.array(pa.array(values, kind), dtype=pd.ArrowDtype(kind))


TWO_VALUES = {
    "period": pd.period_range("2020-01", periods=2, freq="M"),
    "interval": pd.interval_range(0, 2),
    "offset": pd.date_range("2020-01-01", periods=2, tz="+05:30"),
    "date": arrow(pa.date32(), date(2024, 1, 31), None),
    "duration": arrow(pa.duration("s"), timedelta(days=1), timedelta(days=30)),
    "time": arrow(pa.time64("us"), time(9), time(17)),
    "json": arrow(pa.json_(), "[1]", "{}"),
    "binary": arrow(pa.binary(), b"own", b"rent"),
    "unsigned": arrow(pa.uint64(), 5, HASH),
}


@pytest.mark.parametrize("kind", TWO_VALUES)
def test_a_stored_type_keeps_its_signal_from_the_file_to_pandas(command, kind):
    y, s = np.random.default_rng(0).integers(0, 2, (2, 200))
    frame = pd.DataFrame({"x": TWO_VALUES[kind].take(y), "y": y, "s": s})
    frame.to_parquet("t.parquet")
    command("fit t.parquet --target y --sensitive s --features x --max-gap 1 --out model")
    command("predict model t.parquet --keep x --out out.csv")
    np.testing.assert_array_equal(pl.read_csv("out.csv")["prediction"], y)
    np.testing.assert_array_equal(load("model").predict(frame), y)


def test_a_pandas_category_of_numbers_is_one_in_its_file_too(command):
    code = pd.Series(np.arange(1200) % 30, dtype="category")
    frame = pd.DataFrame({"branch": code, "y": pd.Categorical(code.cat.codes % 2)})
    frame.assign(s=np.arange(1200) // 600).to_parquet("t.parquet")
    assert "1 categorical: branch" in command("fit t.parquet --target y --sensitive s --out m").out
    np.testing.assert_array_equal(load("m").predict(frame), frame["y"])
    assert "30 groups" in command("audit t.parquet --prediction y --sensitive branch --out a").out


def test_hashes_that_differ_in_their_last_bit_are_two_groups(command):
    y, s = np.random.default_rng(0).integers(0, 2, (2, 200))
    pd.DataFrame({"y": y, "s": HASH - s.astype(np.uint64)}).to_parquet("t.parquet")
    said = command("audit t.parquet --prediction y --sensitive s --out out").out
    assert str(HASH) in said
    assert str(HASH - 1) in said


def test_a_duration_has_no_order_in_a_condition(command):
    pl.DataFrame({"wait": [timedelta(1), timedelta(9)], "s": [0, 1]}).write_parquet("t.parquet")
    line = "audit t.parquet --prediction wait>2024-01-31 --sensitive s --out out"
    assert "neither numbers nor dates" in command(line, status=2).err


@pytest.mark.parametrize("change", [lambda t: t.head(9), lambda t: t[t.columns[::-1]]])
def test_predict_writes_nothing_if_its_input_changes(
    command, model, data, loans, monkeypatch, change
):
    read_csv, calls = pl.read_csv, count()

    def changing_in_the_second_pass(*arguments, **options):
        if next(calls):
            change(loans).write_csv(data)
        return read_csv(*arguments, **options)

    monkeypatch.setattr(pl, "read_csv", changing_in_the_second_pass)
    error = command("predict", model, data, "--out", "out.csv", status=2).err
    assert "changed while it was being read" in " ".join(error.split())
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    ("line", "other"), [("audit --prediction outcome", "frontier"), ("frontier", "audit")]
)
def test_one_kind_of_report_never_replaces_the_other(command, data, line, other):
    Path("out").mkdir()
    for name in (f"{other}.json", "report.html"):
        Path("out", name).write_text("old")
    error = command(f"{line} loans.csv --target outcome --sensitive community --out out", status=2)
    assert f"remove {other}.json" in " ".join(error.err.split())
    assert [file.read_text() for file in Path("out").iterdir()] == ["old", "old"]


@pytest.mark.parametrize("error", [pl.exceptions.ComputeError, pl.exceptions.PanicException])
def test_an_error_of_polars_is_a_message(command, model, data, monkeypatch, error):
    def failing(*_, **__):
        raise error("no such cast\nand a long plan")

    monkeypatch.setattr(pl.DataFrame, "write_csv", failing)
    said = command("predict", model, data, "--out", "out.csv", status=2).err
    assert "cannot be processed (no such cast)" in said


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        OSError(errno.ENOMEM, os.strerror(errno.ENOMEM)),
        OSError(f"{os.strerror(errno.ENOMEM)} (os error 12)"),
        pl.exceptions.ComputeError(f"{os.strerror(errno.ENOMEM)} (os error 12)"),
    ],
)
def test_running_out_of_memory_is_blamed_on_nothing_else(command, model, data, monkeypatch, error):
    def failing(*_, **__):
        raise error

    monkeypatch.setattr(pl, "read_csv", failing)
    assert "Memory ran out" in command("predict", model, data, "--out", "out.csv", status=2).err


def test_day_numbers_fit_as_dates_do_and_a_mixture_names_the_format(command, loans):
    day = 45_000 + pl.col("age").cast(int)
    date = (day - 25_569).cast(pl.Date)
    texts = date.cast(str), day.cast(str)
    is_rare = pl.int_range(pl.len()) % 50 == 7
    for name, column in {
        "dates": date,
        "days": day,
        "few-days": pl.when(~is_rare).then(texts[0]).otherwise(texts[1]),
        "few-dates": pl.when(is_rare).then(texts[0]).otherwise(texts[1]),
    }.items():
        loans.select("outcome", "community", "annual_income", born=column).write_csv(f"{name}.csv")
    fit = "fit {0}.csv --target outcome --sensitive community --max-gap 0.1 --out {0}".format
    for name in ("dates", "days"):
        command(fit(name))
        command(f"predict {name} days.csv --out by-{name}.csv")
    assert pl.read_csv("by-dates.csv").equals(pl.read_csv("by-days.csv"))
    for name in ("few-days", "few-dates"):
        assert "format the column as dates" in command(fit(name), status=2).err
    assert "as dates and fit again" in command("predict days dates.csv --out p.csv", status=2).err
    line = "audit days.csv --score annual_income --sensitive born>2023-04-01 --out out"
    assert "cells as dates" in command(line, status=2).err
