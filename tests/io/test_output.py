import csv
import os
import signal
import sys
import tracemalloc

import numpy as np
import polars as pl
import pytest

from invarep._errors import InputError
from invarep.data.frames import frame_name
from invarep.io import check_writable, write_table
from tests.io.tables import open_table

FORMULAS = ["=1+1", "+A1", "-1+2", "@SUM(A1)", " =1", "\tx"]
HARMLESS = ["-1", "+2.5", "-1e-3", "-1,5", "-5%", "-", "<=50K", "a=b", '"', "<script>"]


@pytest.mark.parametrize("name", ["a.csv", "a.TSV", "a.csv.gz", "a.parquet"])
def test_batches_round_trip(tmp_path, name):
    frame = pl.DataFrame({frame_name("*"): [-1, None, 3], "b": ["x,\ny", '"', None], "c": 1 / 3})
    assert write_table(frame.iter_slices(2), tmp_path / name) == 3
    assert open_table(tmp_path / name).collect().equals(frame)


def test_formulas_are_escaped_in_csv_and_verbatim_in_parquet(tmp_path):
    frame = pl.DataFrame({"=1+1": FORMULAS + HARMLESS, frame_name("*"): -1})
    write_table(frame, tmp_path / "a.csv")
    write_table(frame, tmp_path / "a.parquet")
    with (tmp_path / "a.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=1+1", "*"]
    assert rows == [[cell, "-1"] for cell in [*("'" + text for text in FORMULAS), *HARMLESS]]
    assert list(pl.read_parquet_schema(tmp_path / "a.parquet")) == ["=1+1", "*"]
    assert open_table(tmp_path / "a.parquet").collect().equals(frame)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_failure_leaves_the_old_file_whole(tmp_path, name):
    def batches():
        yield pl.DataFrame({"x": [1]})
        raise InputError("the second batch is bad")

    (tmp_path / name).write_text("old")
    with pytest.raises(InputError, match="second batch"):
        write_table(batches(), tmp_path / name)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_running_out_of_room_is_an_os_error_and_leaves_the_old_file_whole(tmp_path, name):
    resource = pytest.importorskip("resource")
    (tmp_path / name).write_text("old")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000, before[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            write_table(pl.DataFrame({"x": range(100_000)}), tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_an_unknown_extension_is_refused(tmp_path):
    with pytest.raises(InputError, match="which format"):
        write_table(pl.DataFrame({"x": [1]}), tmp_path / "a.xlsx")


def test_an_output_may_not_be_an_input(tmp_path):
    folder, file = tmp_path / "folder", tmp_path / "folder/a.parquet"
    folder.mkdir()
    file.touch()
    (tmp_path / "soft").symlink_to(file)
    (tmp_path / "hard").hardlink_to(file)
    for output in (file, tmp_path / "soft", tmp_path / "hard", folder / "../folder/a.parquet"):
        for source in (file, folder):
            with pytest.raises(InputError, match="input"):
                check_writable(output, source)
    with pytest.raises(InputError, match="inside the input folder"):
        check_writable(folder / "new/b.csv", folder)
    check_writable(folder / "b.csv", file)
    check_writable(tmp_path / "b.csv", folder)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_signal_stops_a_parquet_write_at_once(tmp_path):
    made = []

    def batches():
        for number in range(500):
            if number == 3:
                os.kill(os.getpid(), signal.SIGTERM)
            made.append(number)
            yield pl.DataFrame({"x": [number]})

    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        with pytest.raises(SystemExit):
            write_table(batches(), tmp_path / "a.parquet")
    finally:
        signal.signal(signal.SIGTERM, before)
    assert len(made) < 5
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.npz", "a.parquet"])
def test_vectors_round_trip(tmp_path, name):
    frame = pl.DataFrame({"e": np.arange(6.0).reshape(3, 2), "id": ["a", "b", "é"]})
    write_table(frame.iter_slices(2), tmp_path / name)
    table = open_table(tmp_path / name)
    assert table.header.arrays == {"e": ("e_0", "e_1")}
    assert table.collect().rows() == [(0, 1, "a"), (2, 3, "b"), (4, 5, "é")]


def test_an_npz_takes_the_type_that_holds_every_batch(tmp_path):
    frame = pl.DataFrame({"n": [1, None], "flag": [True, None], "text": ["a", "longer"]})
    write_table(frame.iter_slices(1), tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as arrays:
        np.testing.assert_array_equal([arrays["n"], arrays["flag"]], [[1, np.nan]] * 2)
        assert arrays["text"].tolist() == ["a", "longer"]


def test_an_npz_is_written_and_read_a_batch_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr("invarep.io.raw.BATCH_CELLS", 20_000)
    shape, copies = (2_000, 10), 100
    batches = (pl.DataFrame({"z": np.ones(shape)}) for _ in range(copies))
    tracemalloc.start()
    try:
        write_table(batches, tmp_path / "a.npz")
        total = sum(frame.to_numpy().sum() for frame in open_table(tmp_path / "a.npz").batches())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert total == copies * np.prod(shape)
    assert peak < 0.2 * (tmp_path / "a.npz").stat().st_size
