import pickle
from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pytest

from invarep._errors import InputError
from invarep.io import ReadOptions
from tests.io.tables import open_table, read_header


def save(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        pl.DataFrame(columns).write_parquet(file)
    return path


def test_values_are_verbatim_in_plain_types(tmp_path):
    columns = {
        "text": pl.Series(["NA", " na"], dtype=pl.Categorical),
        "small": pl.Series([1, None], dtype=pl.Int8),
        "real": pl.Series([0.5, float("nan")], dtype=pl.Float32),
        "money": [Decimal("1.25"), None],
        "when": [datetime(2024, 1, 31, 5, tzinfo=UTC), None],
        "*": [1, 2],
        "^a$": [3, 4],
    }
    table = open_table(save(tmp_path / "a [1].parquet", columns))
    assert table.collect().rows() == [
        ("NA", 1, 0.5, 1.25, datetime(2024, 1, 31, 5, tzinfo=UTC), 1, 3),
        (" na", None, None, None, None, 2, 4),
    ]
    assert table.collect().dtypes[:4] == [pl.String, pl.Int8, pl.Float32, pl.Float64]
    assert table.only(["* "]).collect().rows() == [(1,), (2,)]


def test_stored_kinds_retype_columns(tmp_path):
    path = save(tmp_path / "a.parquet", {"a": [3.0], "b": ["$5"], "c": [None], "d": [1], "e": [7]})
    kinds = {"a": "category", "b": "number", "c": "date", "d": "boolean"}
    table = open_table(path, ReadOptions(categorical=("e",)), kinds=kinds, levels={"a": ["3"]})
    assert table.collect().rows() == [("3", 5.0, None, True, "7")]


def test_a_named_marker_is_missing(tmp_path):
    path = save(tmp_path / "a.parquet", {"a": [-999, 1], "b": [0.5, -999.0], "c": ["?", "NA"]})
    table = open_table(path, ReadOptions(missing=("-999", "?")))
    assert table.collect().rows() == [(None, 0.5, None), (1, None, "NA")]


def test_a_folder_is_one_table_in_order(tmp_path, small_batches):
    save(tmp_path / "site=a/part.2.parquet", {"x": range(50)})
    save(tmp_path / "site=a/part.10.parquet", {"x": [50.5]})
    save(tmp_path / "site=b%20c/empty.parquet", {"x": pl.Series([], dtype=pl.String)})
    save(tmp_path / "site=b%20c/part.0.parquet", {"x": [None]})
    (tmp_path / "_SUCCESS").touch()
    table = pickle.loads(pickle.dumps(open_table(tmp_path)))
    expected = [*((i, "a") for i in range(50)), (50.5, "a"), (None, "b c")]
    assert table.collect().rows() == expected
    assert max(batch.height for batch in table.batches()) <= 20
    assert pl.concat(pickle.loads(pickle.dumps(p))() for p in table.parts()).rows() == expected
    assert table.only(["site"]).collect().height == table.n_rows == 52
    save(tmp_path / "other.parquet", {"y": [1]})
    with pytest.raises(InputError, match="differ in the columns 'x', 'y'"):
        open_table(tmp_path)


def test_vectors_become_columns_and_other_nesting_must_be_left_out(tmp_path):
    path = save(tmp_path / "a.parquet", {"e": [[1.0, 2.0], None, [3.0, 4.0]], "s": [{"k": 1}] * 3})
    assert read_header(path).names == ("e_0", "e_1", "s")
    table = open_table(path, only=["e_0", "e_1"])
    assert table.collect().rows() == [(1, 2), (None, None), (3, 4)]
    assert table.header.arrays == {"e": ("e_0", "e_1")}
    with pytest.raises(InputError, match="not one value a row"):
        open_table(path)
    with pytest.raises(InputError, match="differ in length"):
        open_table(save(path, {"e": [[1.0, 2.0], [3.0]]})).collect()


def test_damaged_and_empty_inputs_are_refused(tmp_path):
    with pytest.raises(InputError, match="no Parquet files"):
        open_table(tmp_path)
    path = save(tmp_path / "a.parquet", {"x": pl.Series([], dtype=pl.Int64)})
    with pytest.raises(InputError, match="no rows"):
        open_table(path)
    path.write_bytes(save(path, {"x": range(99)}).read_bytes()[:-20])
    with pytest.raises(InputError, match="cut short or damaged"):
        open_table(path)
