import os

import polars as pl
import pytest

from invarep._errors import InputError
from invarep.io import write_table
from tests.io.tables import open_table

FRAME = pl.DataFrame({"a": range(100, 200), "b": range(200, 300)})
CHANGES = {
    "columns swapped": lambda path: write_table(FRAME["b", "a"], path),
    "fewer rows": lambda path: write_table(FRAME.head(10), path),
    "cut in place": lambda path: os.truncate(path, 50),
    "removed": os.remove,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet", "folder/a.parquet"])
def test_a_change_between_or_within_passes_stops_the_run(tmp_path, small_batches, name, change):
    write_table(FRAME, tmp_path / "folder/b.parquet")
    write_table(FRAME, tmp_path / name)
    table = open_table(tmp_path / name.split("/")[0])
    part, begun = table.parts()[0], table.batches()
    next(begun)
    CHANGES[change](tmp_path / name)
    for reading in (lambda: list(begun), table.collect, part, table.sha256):
        with pytest.raises(InputError, match="changed while it was being read"):
            reading()


def test_a_worker_on_another_machine_may_hold_its_own_copy(tmp_path, monkeypatch):
    write_table(FRAME, path := tmp_path / "a.csv")
    (part,) = open_table(path).parts()
    monkeypatch.setattr("platform.node", lambda: "another machine")
    write_table(FRAME, path)
    assert part().equals(FRAME)
    path.unlink()
    with pytest.raises(InputError, match="A worker has no file"):
        part()
