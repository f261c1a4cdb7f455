"""Formats whose columns have types: Parquet files, folders of them, and NumPy archives.

polars' own scan of a folder will not do: it puts part.10 before part.2, reads site=01 as 1, and
stops at a column that has a blank or a fraction in only one file.
"""

import os
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import polars as pl
from numpy.lib import format as npy

from invarep._errors import COLUMNS, InputError, listing
from invarep._typing import Array
from invarep.data.frames import frame_name, from_numpy, plain, unwrapped
from invarep.io.raw import RawTable, row_ranges, stamp

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_LOGS = {"a Delta": "_delta_log", "an Iceberg": "metadata/*.metadata.json*", "a Hudi": ".hoodie"}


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
            (
                file,
                partial(
                    _load_rows, file, rows, [key[i : i + 1] for key in partitions], self.arrays
                ),
            )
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


def _load_rows(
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


class Npz(RawTable):
    """An array of shape (rows,) is a column, and one of (rows, k) is k columns.

    Names and types come from the arrays' headers. Only arrays in use are loaded.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.names: dict[str, list[str]] = {}  # of each array's columns
        self.loaded: dict[str, Array] = {}
        headers = _headers(path)
        tabular = {key: shape for key, (shape, _) in headers.items() if len(shape) in (1, 2)}
        COLUMNS.check(sum((*shape, 1)[1] for shape in tabular.values()), path.name)
        self.n_rows = max((shape[0] for shape in tabular.values()), default=0)
        for key, (shape, dtype) in headers.items():
            if key in tabular and shape[0] == self.n_rows:
                self._add_array(key, shape, dtype)
            else:
                self.notices.append(
                    f"Skipped the array {key!r}: its shape is {shape}, "
                    f"not ({self.n_rows},) or ({self.n_rows}, columns)."
                )

    def _add_array(self, key: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        names = [frame_name(key)]
        if shape[1:] not in ((), (1,)):
            names = [f"{key}_{i}" for i in range(shape[1])]
            self.arrays[key] = tuple(names)
        if clashes := sorted(self.dtypes.keys() & names):
            raise InputError(f"Two arrays give the column {clashes[0]!r}. Rename one of them.")
        is_plain = dtype.kind in "biufMmSU"
        read = plain(from_numpy(np.zeros(1, dtype), key)).dtype if is_plain else pl.Object()
        self.dtypes |= dict.fromkeys(names, read)
        self.names[key] = names

    def prepare(self, columns: Sequence[str]) -> None:
        wanted = set(columns) - self.loaded.keys()
        with _intact(), np.load(self.path, allow_pickle=False) as archive:
            for key, names in self.names.items():
                if wanted.intersection(names):
                    self.loaded |= zip(names, archive[key].reshape(self.n_rows, -1).T, strict=True)
        self.runs = [
            (self.path, partial(_load_arrays, {name: x[rows] for name, x in self.loaded.items()}))
            for rows in row_ranges(self.n_rows, len(self.dtypes))
        ]


def _load_arrays(arrays: Mapping[str, Array], columns: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame([plain(from_numpy(arrays[name], name)).alias(name) for name in columns])


def _headers(path: Path) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
    headers = {}
    with zipfile.ZipFile(path) as archive:
        for entry in archive.namelist():
            with _intact(), archive.open(entry) as file:
                is_first_version = npy.read_magic(file) == (1, 0)
                read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
                shape, _, dtype = read(file)
            headers[entry.removesuffix(".npy")] = shape, dtype
    return headers


@contextmanager
def _intact() -> Iterator[None]:
    try:
        yield
    except ValueError as error:  # how NumPy reports a damaged array
        raise zipfile.BadZipFile(error) from error


def find_files(folder: Path) -> tuple[list[Path], list[str]]:
    """Return the data files in natural order, and notices of what is left out."""
    found = list(walk(folder))
    for place in (*_table_roots(folder.resolve()), *filter(Path.is_dir, found)):
        _refuse_logged(place)
    files: dict[Path, Path] = {}
    others, copies = set(), []
    # Of two ways to one file, the one that names its partition wins, and then the one with no link.
    real = folder.resolve()
    for file in sorted(
        filter(Path.is_file, found),
        key=lambda f: (-str(f).count("="), f.resolve() != real / f.relative_to(folder)),
    ):
        if not (file.suffix.lower() in PARQUET_SUFFIXES or is_parquet(file)):
            others.add(file.name)
        elif files.setdefault(file.resolve(), file) != file:
            copies.append(str(file.relative_to(folder)))
    if not files:
        raise InputError(f"The folder {folder} holds no Parquet files. Name a file instead.")
    skipped = {"what is not Parquet in the folder": others, "links to files already read": copies}
    notices = [
        f"Skipped {what}: {listing(sorted(names))}." for what, names in skipped.items() if names
    ]
    return sorted(files.values(), key=_natural_order), notices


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


def partition_columns(files: list[Path], root: Path) -> pl.DataFrame:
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


def _table_roots(folder: Path) -> Iterator[Path]:
    """Yield the folder, and those above it of which it may be the data or a partition."""
    yield folder
    if "=" in folder.name or folder.name == "data":
        yield from _table_roots(folder.parent)


def _refuse_logged(folder: Path) -> None:
    for kind, log in _LOGS.items():
        if any(folder.glob(log)):
            raise InputError(
                f"{folder} is {kind} table, whose files include rows that were since deleted or "
                "changed. Export its current rows to Parquet with the program that wrote it."
            )


def _natural_order(path: Path) -> list[str | int]:
    """Sort part.2 before part.10."""
    return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"(\d+)", str(path)))]
