"""Formats whose columns have types: Parquet files, folders of them, and NumPy archives.

polars' own scan of a folder will not do: it puts part.10 before part.2, reads site=01 as 1, and
stops at a column that has a blank or a fraction in only one file.
"""

import json
import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from math import prod
from pathlib import Path
from typing import IO
from urllib.parse import unquote

import numpy as np
import polars as pl
from numpy.lib import format as npy

from invarep._errors import COLUMNS, InputError, listing
from invarep._typing import Array
from invarep.data.frames import frame_name, from_numpy, plain, unwrapped
from invarep.io.raw import Hints, Part, RawTable, ReadOptions, Stamp, batch_height

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_LOGS = {"a Delta": "_delta_log", "an Iceberg": "metadata/*.metadata.json*", "a Hudi": ".hoodie"}
TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum, pl.Binary)
_NAIVE_NANOSECONDS = pl.Datetime("ns", None)
_BATCHES_A_READ = 16
"""Each read within a row group unpacks a page and a dictionary of every column. Reading this many
batches at once shares that cost, and bounds the memory that a very large row group takes."""


class Parquet(RawTable):
    def __init__(self, path: Path, options: ReadOptions, hints: Hints) -> None:
        super().__init__(path, options, hints)
        stamps = {file: Stamp(file) for file in (self._find_files() if path.is_dir() else [path])}
        scans = {file: _scan(file) for file in stamps}
        heights = {file: scan.select(pl.len()).collect().item() for file, scan in scans.items()}
        files = [file for file in scans if heights[file]] or list(scans)
        for name, dtype in _shared_schema({file: scans[file] for file in files}).items():
            self._add_column(name, dtype, scans[files[0]])
        pandas = json.loads(pl.read_parquet_metadata(files[0]).get("pandas", "{}"))
        self.categorical = {
            column["name"]
            for column in pandas.get("columns", ())
            if column["pandas_type"] == "categorical"
        } & {name for name, dtype in self.dtypes.items() if dtype.is_numeric()}
        partitions = _partition_columns(files, path).drop(self.dtypes, strict=False)
        self.dtypes |= partitions.schema
        COLUMNS.check(len(self.dtypes), path.name)
        constants = dict(zip(files, partitions.iter_slices(1), strict=False))
        for file in scans:
            read = partial(_read_parquet, file, constants.get(file, ()), self.arrays, self.dtypes)
            self.parts.append(Part(stamps[file], _ranges(heights[file], len(self.dtypes)), read))
        self.n_rows = sum(heights.values())

    def _add_column(self, name: str, dtype: pl.DataType, first: pl.LazyFrame) -> None:
        if isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_numeric():
            sample = unwrapped(first.select(name).head(1_000).collect().to_series())
            length = max(sample.cast(pl.List(dtype.inner)).list.len().drop_nulls(), default=0)
            COLUMNS.check(length, f"Column {name!r}")
            names = tuple(f"{name}_{i}" for i in range(length))
            if names and not first.collect_schema().keys() & names:
                self.arrays[name] = names
                self.dtypes |= dict.fromkeys(names, sample.explode().dtype)
                return
        self.dtypes[name] = dtype

    def _find_files(self) -> list[Path]:
        """Return the folder's data files, with part.2 before part.10."""
        folder, real, found = self.path, self.path.resolve(), list(walk(self.path))
        for place in (real, *filter(Path.is_dir, found)):
            _refuse_logged(place)
        # Of two ways to one file, the one that names its partition wins, then the one with no link.
        found.sort(key=lambda f: (-str(f).count("="), f.resolve() != real / f.relative_to(folder)))
        files: dict[Path, Path] = {}
        others, copies = set(), set()
        for file in filter(Path.is_file, found):
            if not (file.suffix.lower() in PARQUET_SUFFIXES or is_parquet(file)):
                others.add(file.name)
            elif files.setdefault(file.resolve(), file) != file:
                copies.add(str(file.relative_to(folder)))
        if not files:
            raise InputError(f"The folder {folder} holds no Parquet files. Name a file instead.")
        if others:
            names = listing(sorted(others))
            self.notices.append(f"Skipped what is not Parquet in the folder: {names}.")
        if copies:
            self.notices.append(f"Skipped links to files already read: {listing(sorted(copies))}.")
        return sorted(files.values(), key=_natural_order)


def _ranges(height: int, width: int) -> list[range]:
    size = batch_height(height, width)
    return [range(height)[start : start + size] for start in range(0, height, size)]


def _read_parquet(
    file: Path,
    constants: Iterable[pl.Series],
    arrays: Mapping[str, Sequence[str]],
    dtypes: Mapping[str, pl.DataType],
    ranges: Sequence[range],
    columns: Sequence[str],
) -> Iterator[pl.DataFrame]:
    vectors = {name: stored for stored, names in arrays.items() for name in names}
    scan = _scan(file).with_columns(pl.lit(c.item(), c.dtype).alias(c.name) for c in constants)
    scan = scan.select(list(dict.fromkeys(vectors.get(name, name) for name in columns)))
    for first in range(0, len(ranges), _BATCHES_A_READ):
        some = ranges[first : first + _BATCHES_A_READ]
        for frame in scan[some[0].start : some[-1].stop].collect_batches(chunk_size=len(some[0])):
            for stored in arrays.keys() & frame.columns:
                frame = frame.hstack(_expanded(frame.drop_in_place(stored), arrays[stored], file))
            yield pl.DataFrame([unwrapped(frame[name]).cast(dtypes[name]) for name in columns])


def _expanded(vector: pl.Series, names: Sequence[str], file: Path) -> pl.DataFrame:
    if (vector := unwrapped(vector)).dtype == pl.List:
        if (vector.list.len() != len(names)).any():
            raise InputError(
                f"The lists in column {vector.name!r} of {file.name} differ in length. "
                "Make them equal, or leave the column out."
            )
        vector = vector.list.to_array(len(names))
    return vector.arr.to_struct(names).struct.unnest()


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
    return {name: unwrapped(pl.Series(dtype=dtype)).dtype for name, dtype in shared.items()}


def _wider(a: pl.DataType, b: pl.DataType) -> pl.DataType | None:
    """Return a type that holds both, or None if they are of different kinds."""
    if a == b or pl.Null in (a, b):
        return b if a == pl.Null else a
    if a.is_integer() and b.is_integer():
        return pl.Int128() if {a, b} & {pl.UInt64(), pl.Int128()} else pl.Int64()
    if a.is_numeric() and b.is_numeric():
        return pl.Float64()
    if a in TEXT_TYPES and b in TEXT_TYPES:
        return pl.String()
    return a if a.base_type() == b.base_type() else None


class Npz(RawTable):
    """An array of shape (rows,) is a column, and one of (rows, k) is k columns."""

    def __init__(self, path: Path, options: ReadOptions, hints: Hints) -> None:
        super().__init__(path, options, hints)
        with zipfile.ZipFile(path) as archive:
            headers = {e.removesuffix(".npy"): _header(archive.open(e)) for e in archive.namelist()}
        shapes = [shape for shape, _, _ in headers.values() if len(shape) in (1, 2)]
        COLUMNS.check(sum(prod(shape[1:]) for shape in shapes), path.name)
        self.n_rows = height = max((shape[0] for shape in shapes), default=0)
        origins: dict[str, tuple[str, int]] = {}  # each column's array, and its place there
        for key, (shape, _, dtype) in headers.items():
            if shape not in shapes or shape[0] != height:
                self.notices.append(
                    f"Skipped the array {key!r}: its shape is {shape}, not ({height},) or "
                    f"({height}, columns)."
                )
                continue
            if (width := prod(shape[1:])) != 1:
                self.arrays[key] = tuple(f"{key}_{i}" for i in range(width))
            names = self.arrays.get(key, [frame_name(key)])
            if clashes := sorted(self.dtypes.keys() & names):
                raise InputError(f"Two arrays give the column {clashes[0]!r}. Rename one of them.")
            is_plain = dtype.kind in "biufMmSU"
            read = plain(from_numpy(np.zeros(1, dtype), key)).dtype if is_plain else pl.Object()
            self.dtypes |= dict.fromkeys(names, read)
            origins |= {name: (key, place) for place, name in enumerate(names)}
        ranges = _ranges(height, len(origins))
        self.parts = [Part(self.stamp, ranges, partial(_read_arrays, path, origins))]


def _read_arrays(
    path: Path,
    origins: Mapping[str, tuple[str, int]],
    ranges: Sequence[range],
    columns: Sequence[str],
) -> Iterator[pl.DataFrame]:
    wanted = {name: origins[name] for name in columns}
    with zipfile.ZipFile(path) as archive:
        arrays = {key: _blocks(archive, key, ranges) for key, _ in wanted.values()}
        for _ in ranges:
            blocks = {key: next(array) for key, array in arrays.items()}
            values = {name: blocks[key][place] for name, (key, place) in wanted.items()}
            yield pl.DataFrame([plain(from_numpy(v, n)).alias(n) for n, v in values.items()])


def _blocks(archive: zipfile.ZipFile, key: str, ranges: Sequence[range]) -> Iterator[Array]:
    """Yield an array's rows as (columns, rows). One that is stored by column is loaded whole."""
    with archive.open(f"{key}.npy") as file:
        shape, by_column, dtype = _header(file)
        start, row_bytes = file.tell(), prod(shape[1:]) * dtype.itemsize
        if archive.getinfo(file.name).file_size < start + shape[0] * row_bytes:
            raise EOFError(f"the array {key!r} is incomplete")
        if by_column:
            whole = np.frombuffer(file.read(shape[0] * row_bytes), dtype).reshape(-1, shape[0])
            yield from (whole[:, rows.start : rows.stop] for rows in ranges)
            return
        file.seek(start + ranges[0].start * row_bytes)
        for rows in ranges:
            content = file.read(len(rows) * row_bytes)
            yield np.frombuffer(content, dtype).reshape(len(rows), -1).T.copy()


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    try:
        is_first_version = npy.read_magic(file) == (1, 0)
        return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)
    except ValueError as error:  # how NumPy reports a damaged array
        raise zipfile.BadZipFile(error) from error


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield all that is below a folder, through links too, except writers' bookkeeping."""
    above = (*above, folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name[0] == "." or (path.name[0] == "_" and "=" not in path.name):
            continue
        if not path.exists():
            raise InputError(f"The link {path} leads nowhere. Mend it or remove it.")
        if not any(place.is_relative_to(path.resolve()) for place in above):  # a link back up
            yield path
            if path.is_dir():
                yield from walk(path, above)


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        magic = file.read(5)
    return magic[:4] == b"PAR1" and not magic[4:].isalnum() and magic[4:] not in b",;\t\r\n"


def _partition_columns(files: list[Path], root: Path) -> pl.DataFrame:
    """Turn folders named like `site=imdb` into columns, with one row a file."""
    keys = [
        dict(part.split("=", 1) for part in file.relative_to(root).parts[:-1] if "=" in part)
        for file in files
    ]
    columns = []
    for name in dict.fromkeys(name for found in keys for name in found):
        values = [found.get(name, _HIVE_NULL) for found in keys]
        text = pl.Series(frame_name(unquote(name)), map(unquote, values)).replace(_HIVE_NULL, None)
        whole = text.cast(pl.Int64, strict=False)
        columns.append(whole if whole.cast(pl.String).equals(text) else text)
    return pl.DataFrame(columns)


def _refuse_logged(folder: Path) -> None:
    """Refuse a table that has a log, or a folder that may be its data or one of its partitions."""
    for kind, log in _LOGS.items():
        if any(folder.glob(log)):
            raise InputError(
                f"{folder} is {kind} table, whose files include rows that were since deleted or "
                "changed. Export its current rows to Parquet with the program that wrote it."
            )
    if "=" in folder.name or folder.name == "data":
        _refuse_logged(folder.parent)


def _natural_order(path: Path) -> list[str | int]:
    """Sort part.2 before part.10."""
    return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"(\d+)", str(path)))]
