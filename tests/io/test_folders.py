import hashlib

import polars as pl
import pytest

from invarep._errors import InputError
from invarep.io import KEPT, check_writable, write_table
from tests.io.tables import open_table


def save(path, *values):
    path.parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame({"x": values}).write_parquet(path)
    return path


def test_linked_partitions_are_read_once_each(tmp_path):
    table = tmp_path / "table"
    save(table / "site=01/part.parquet", 1)
    save(tmp_path / "archive/part.parquet", 2)
    (table / "site=02").symlink_to("../archive")
    (table / "latest").symlink_to("site=01")
    (table / "site=01/up").symlink_to("..")
    opened = open_table(table)
    assert opened.collect().rows() == [(1, "01"), (2, "02")]
    assert "links to files already read" in opened.notices[0]
    with pytest.raises(InputError, match="inside the input folder"):
        check_writable(tmp_path / "archive/out.parquet", table)
    (table / "site=03").symlink_to("../unmounted")
    with pytest.raises(InputError, match="site=03 leads nowhere"):
        open_table(table)


def test_a_partition_may_begin_with_an_underscore(tmp_path):
    save(tmp_path / "_day=1/part.parquet", 5)
    save(tmp_path / "_temporary/part.parquet", 6)
    assert open_table(tmp_path).collect().to_dicts() == [{"x": 5, "_day": 1}]


@pytest.mark.parametrize("named", [".", "table", "table/data", "table/data/site=a"])
@pytest.mark.parametrize(
    ("kind", "log"),
    [
        ("Delta", "_delta_log/00000000000000000000.json"),
        ("Iceberg", "metadata/v1.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
    ],
)
def test_a_table_with_a_log_is_refused_by_name(tmp_path, kind, log, named):
    save(tmp_path / "table/data/site=a/part.parquet", 1)
    assert open_table(tmp_path / named).n_rows == 1
    (tmp_path / "table" / log).parent.mkdir()
    (tmp_path / "table" / log).touch()
    with pytest.raises(InputError, match=kind):
        open_table(tmp_path / named)


def test_checksums_are_those_of_sha256sum(tmp_path):
    file = save(tmp_path / "site=a/part.parquet", 1)
    own = hashlib.sha256(file.read_bytes()).hexdigest()
    assert open_table(file).sha256() == own
    listed = f"{own}  site=a/part.parquet\n".encode()
    assert open_table(tmp_path).sha256() == hashlib.sha256(listed).hexdigest()


def test_a_kept_column_has_one_type_though_the_files_differ(tmp_path):
    for i, value in enumerate([None, 1, 0.5]):
        save(tmp_path / f"in/{i}.parquet", value)
    write_table(open_table(tmp_path / "in").aligned(["x"]).batches(), tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet")[KEPT + "x"].to_list() == [None, 1, 0.5]
