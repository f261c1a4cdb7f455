"""A Parquet file, or a folder of them, in ranges of rows."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import polars as pl

from invarep._errors import InputError, listing
from invarep._limits import COLUMNS
from invarep.data.columns import unwrapped
from invarep.data.frames import frame_name
from invarep.io.folders import find_files, partition_columns
from invarep.io.raw import RawTable, row_ranges
from invarep.io.stamps import stamp

_TEXT = (pl.String, pl.Categorical, pl.Enum, pl.Binary)
_NAIVE_NANOSECONDS = pl.Datetime("ns", None)


class Parquet(RawTable):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        if path.is_dir():
            files, self.notices = find_files(path)
            self.stamps = stamp(files)
        scans = {file: _scan(file) for file in self.stamps}
        heights = {file: scan.select(pl.len()).collect().item() for file, scan in scans.items()}
        files = [file for file in scans if heights[file]] or list(scans)
        self._add_columns(_shared_schema({file: scans[file] for file in files}), scans[files[0]])
        partitions = partition_columns(files, path).drop(self.dtypes, strict=False)
        self.dtypes |= partitions.schema
        COLUMNS.check(len(self.dtypes), path.name)
        self.n_rows = sum(heights.values())
        self.runs = [
            (file, partial(_load, file, rows, [key[i : i + 1] for key in partitions], self.arrays))
            for i, file in enumerate(files)
            for rows in row_ranges(heights[file], len(self.dtypes))
        ]

    def _add_columns(self, schema: Mapping[str, pl.DataType], first: pl.LazyFrame) -> None:
        for stored, declared in schema.items():
            dtype = unwrapped(pl.Series(dtype=declared)).dtype
            if isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_numeric():
                sample = unwrapped(first.select(stored).head(1_000).collect().to_series())
                length = max(sample.cast(pl.List(dtype.inner)).list.len().drop_nulls(), default=0)
                COLUMNS.check(length, f"Column {stored!r}")
                names = tuple(f"{stored}_{i}" for i in range(length))
                if names and not schema.keys() & names:
                    self.arrays[stored] = names
                    self.dtypes |= dict.fromkeys(names, sample.explode().dtype)
                    continue
            self.dtypes[stored] = dtype


def _load(
    file: Path,
    rows: slice,
    constants: Sequence[pl.Series],
    arrays: Mapping[str, Sequence[str]],
    columns: Sequence[str],
) -> pl.DataFrame:
    vectors = {name: stored for stored, names in arrays.items() for name in names}
    scan = _scan(file)[rows].with_columns(
        pl.lit(c.item(), c.dtype).alias(c.name) for c in constants
    )
    frame = scan.select(list(dict.fromkeys(vectors.get(name, name) for name in columns))).collect()
    for stored in arrays.keys() & frame.columns:
        vector, length = unwrapped(frame.drop_in_place(stored)), len(arrays[stored])
        if vector.dtype == pl.List:
            if (vector.list.len() != length).any():
                raise InputError(
                    f"The lists in column {stored!r} of {file.name} differ in length. "
                    "Make them equal, or leave the column out."
                )
            vector = vector.list.to_array(length)
        frame = frame.hstack(vector.arr.to_struct(arrays[stored]).struct.unnest())
    return pl.DataFrame([unwrapped(frame[name]) for name in columns])


def _scan(file: Path) -> pl.LazyFrame:
    # Without this, polars panics at a time zone such as +05:30. Only the moment is read.
    os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
    scan_file = partial(pl.scan_parquet, file, glob=False, hive_partitioning=False)
    scan = scan_file()
    schema = dict(scan.collect_schema())
    COLUMNS.check(len(schema), file.name)
    # The INT96 times of Spark and Hive pass for nanoseconds, which reach only from 1677 to 2262.
    coarser = {name: pl.Datetime("us") for name in schema if schema[name] == _NAIVE_NANOSECONDS}
    if coarser and "ARROW:schema" not in pl.read_parquet_metadata(file):
        downcast = pl.ScanCastOptions(datetime_cast="nanosecond-downcast")
        scan = scan_file(schema=schema | coarser, cast_options=downcast)
    return scan.rename({name: frame_name(name) for name in schema if frame_name(name) != name})


def _shared_schema(scans: Mapping[Path, pl.LazyFrame]) -> dict[str, pl.DataType]:
    (first, scan), *others = scans.items()
    shared = dict(scan.collect_schema())
    for file, scan in others:
        schema = scan.collect_schema()
        wider = {name: _wider(shared[name], schema[name]) for name in shared if name in schema}
        shared_types = {name: dtype for name, dtype in wider.items() if dtype is not None}
        if differing := sorted({*shared, *schema} - shared_types.keys()):
            raise InputError(
                f"{first} and {file} differ in the columns {listing(differing)}, by name or by "
                "type. Keep only the files of one table in the folder."
            )
        shared = shared_types
    return shared


def _wider(a: pl.DataType, b: pl.DataType) -> pl.DataType | None:
    """Return a type that holds both, or None if they are of different kinds."""
    if a == b or pl.Null in (a, b):
        return b if a == pl.Null else a
    if a.is_integer() and b.is_integer():
        return pl.Int128() if {a, b} & {pl.UInt64(), pl.Int128()} else pl.Int64()
    if a.is_numeric() and b.is_numeric():
        return pl.Float64()
    return a if a.base_type() == b.base_type() or (a in _TEXT and b in _TEXT) else None
