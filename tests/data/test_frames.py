"""A column has the same values in pandas, in Arrow and in the Parquet file of either."""

import json
import os
import subprocess
import sys
from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from invarep import InputError
from invarep.data.frames import as_column
from invarep.io import write_table
from tests.io.tables import open_table

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

HASH = 2**64 - 1


def arrow(value, kind):
    return pd.array(pa.array([value, None], kind), dtype=pd.ArrowDtype(kind)), value


def printed(values):
    return values.insert(1, np.nan), str(values[0])


COLUMNS = {
    **{
        f"period {frequency}": printed(pd.period_range(start, periods=1, freq=frequency))
        for frequency, start in zip(
            ["Y", "Q-MAR", "M", "W", "D"], ["2024", "1969-02"] * 3, strict=False
        )
    },
    "interval": printed(pd.interval_range(0.5, 1.5, periods=1, closed="left")),
    "offset": (pd.to_datetime(["2024-01-31 05:30+05:30", None]), datetime(2024, 1, 31)),
    **{
        zone: arrow(datetime(2024, 1, 31), pa.timestamp("us", zone))
        for zone in ("-03:00", "UTC+05:30", "dateutil/Europe/London")
    },
    "time": arrow(time(9, 30), pa.time64("us")),
    "date": arrow(date(2024, 1, 31), pa.date32()),
    "duration": arrow(timedelta(days=3), pa.duration("s")),
    "duration objects": (np.array([timedelta(days=3), None]), timedelta(days=3)),
    "json": arrow(json.dumps({"a": 1}), pa.json_()),
    "binary": (arrow("é".encode(), pa.binary())[0], "é"),
    "bytes objects": (np.array(["é".encode(), None]), "é"),
    "unsigned": (pd.array([HASH, None], "UInt64"), HASH),
    "arrow unsigned": arrow(HASH, pa.uint64()),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_type_has_the_same_values_by_every_route(tmp_path, kind):
    values, first = COLUMNS[kind]
    frame = pd.DataFrame({"x": values})
    frame.to_parquet(tmp_path / "a.parquet")
    table = open_table(tmp_path / "a.parquet")
    for data in (frame, pa.Table.from_pandas(frame), table.collect()):
        column = as_column(data, "X")
        if column.dtype == pl.Datetime:  # a model reads the moment, in whatever zone
            column = column.dt.epoch("us").cast(pl.Datetime("us"))
        assert column.to_list() == [first, None]
    assert write_table(table.aligned(["x"]).batches(), tmp_path / "kept.csv") == 2


@pytest.mark.skipif(pd.__version__ < "3", reason="pandas 2 cannot write this file")
def test_intervals_of_times_with_an_offset(tmp_path):
    days = pd.interval_range(pd.Timestamp("2024-01-31 05:30+05:30"), periods=1)
    pd.DataFrame({"x": days}).to_parquet(tmp_path / "a.parquet")
    assert open_table(tmp_path / "a.parquet").collect().item().startswith("(2024-01-31 00:00:00")


def test_summer_and_winter_offsets_in_one_column():
    times = [pd.Timestamp("2024-01-31 10:00+01:00"), pd.Timestamp("2024-07-31 10:00+02:00"), None]
    expected = [datetime(2024, 1, 31, 9), datetime(2024, 7, 31, 8), None]
    assert as_column(pd.Series(times), "X").to_list() == expected


def test_a_column_of_lists_is_named():
    with pytest.raises(TypeError, match="Column 'tags' holds collections"):
        as_column(pd.DataFrame({"tags": [["a"], []]}), "X")


def test_arrow_tensors_become_columns(tmp_path):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[1.0, 2], [3, 4]]))
    pq.write_table(pa.table({"e": tensors}), tmp_path / "a.parquet")
    found = open_table(tmp_path / "a.parquet").collect()
    assert found.to_dict(as_series=False) == {"e_0": [1, 3], "e_1": [2, 4]}


def test_an_array_in_the_other_byte_order():
    assert as_column(np.array([1.5, 2], ">f8"), "X").to_list() == [1.5, 2]


@pytest.mark.parametrize(
    "values",
    [[b"\xff", b"a"], pd.period_range("2024", periods=2, freq="min")],
    ids=["blob", "period"],
)
def test_what_cannot_be_read_is_named_and_can_be_left_out(tmp_path, values):
    pd.DataFrame({"odd": values, "x": 1}).to_parquet(tmp_path / "a.parquet")
    assert open_table(tmp_path / "a.parquet", only=["x"]).collect().height == 2
    with pytest.raises(InputError, match=r"'odd'.*leave it out"):
        open_table(tmp_path / "a.parquet").collect()


def test_int96_times_outside_the_range_of_nanoseconds(tmp_path):
    times = [datetime(9999, 12, 31), datetime(1, 1, 1), datetime(2024, 1, 31, 5)]
    as_spark = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.table({"x": times}), tmp_path / "a.parquet", **as_spark)
    assert open_table(tmp_path / "a.parquet").collect()["x"].to_list() == times


def test_signed_and_unsigned_files_of_one_folder(tmp_path):
    pl.DataFrame({"x": [-1]}).write_parquet(tmp_path / "a.parquet")
    pl.DataFrame({"x": pl.Series([HASH], dtype=pl.UInt64)}).write_parquet(tmp_path / "b.parquet")
    assert open_table(tmp_path).collect()["x"].to_list() == [-1, HASH]


FORKING = """
import os, signal, sys, numpy as np, pandas as pd, invarep
from invarep import InputError, KernelEncoder
X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)))
def fit():
    return KernelEncoder(kernel="linear").fit(X, X[0] > 0, sensitive_features=X[1] > 0)
def in_child(work):
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            work()
        except InputError as stop:
            os._exit(2 if "spawn" in str(stop) else 1)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
in_child(fit)
encoder = fit()
in_child(lambda: encoder.transform(X.to_numpy()))
in_child(lambda: encoder.transform(X))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_works_where_it_can_and_else_names_spawn():
    done = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True)
    assert done.stdout.split() == ["0", "0", "2"]


IMPORTING_LATE = """
import multiprocessing, signal, sys, polars as pl

def work():
    signal.alarm(60)
    import invarep
    try:
        invarep.audit(None, [0, 1] * 40, sensitive_features=["a"] * 40 + ["b"] * 40)
    except invarep.InputError as stop:
        sys.exit("spawn" not in str(stop))

pl.DataFrame({"a": range(1000)}).group_by("a").len().sort("a")
worker = multiprocessing.get_context("fork").Process(target=work)
worker.start()
worker.join()
sys.exit(worker.exitcode)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
def test_nor_does_a_worker_hang_that_imports_invarep_after_the_fork():
    assert subprocess.run([sys.executable, "-c", IMPORTING_LATE], check=False).returncode == 0
