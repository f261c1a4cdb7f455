"""Formats whose columns have types: Parquet files, folders of them, and NumPy archives.

polars' own scan of a folder will not do: it puts part.10 before part.2, reads site=01 as 1, and
stops at a column that has a blank or a fraction in only one file.
"""

import json
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, TypeAlias
from urllib.parse import unquote

import numpy as np
import polars as pl
from numpy.lib import format as npy

from invarep._errors import COLUMNS, InputError, listing
from invarep._typing import Array
from invarep.data.frames import frame_name, from_numpy, plain, unwrapped
from invarep.io.raw import RawTable, Stamp, row_ranges

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_LOGS = {"a Delta": "_delta_log", "an Iceberg": "metadata/*.metadata.json*", "a Hudi": ".hoodie"}
TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum, pl.Binary)
_NAIVE_NANOSECONDS = pl.Datetime("ns", None)
_BATCHES_A_READ = 16
"""Each read within a row group unpacks a page and a dictionary of every column. Reading this many
batches at once shares that cost, and bounds the memory that a very large row group takes."""


Read: TypeAlias = Callable[[Sequence[slice], Sequence[str]], Iterator[pl.DataFrame]]
"""Yields the named columns of some adjoining ranges of a file's rows."""


class Columnar(RawTable):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._files: list[tuple[Read, list[slice]]] = []

    def add_file(self, file: Path, height: int, read: Read) -> None:
        ranges = row_ranges(height, len(self.dtypes))
        self.n_rows += height
        self.runs += [(file, partial(_load, read, rows)) for rows in ranges]
        self._files.append((read, ranges))

    def frames(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        return chain.from_iterable(read(ranges, columns) for read, ranges in self._files)


def _load(read: Read, rows: slice, columns: Sequence[str]) -> pl.DataFrame:
    return pl.concat(read([rows], columns))


class Parquet(Columnar):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        if path.is_dir():
            files, self.notices = find_files(path)
            self.stamps = {file: Stamp.of(file) for file in files}
        scans = {file: _scan(file) for file in self.stamps}
        heights = {file: scan.select(pl.len()).collect().item() for file, scan in scans.items()}
        files = [file for file in scans if heights[file]] or list(scans)
        self._add_columns(_shared_schema({file: scans[file] for file in files}), scans[files[0]])
        pandas = json.loads(pl.read_parquet_metadata(files[0]).get("pandas", "{}"))
        self.categorical = {
            column["name"]
            for column in pandas.get("columns", ())
            if column["pandas_type"] == "categorical"
        } & {name for name, dtype in self.dtypes.items() if dtype.is_numeric()}
        partitions = partition_columns(files, path).drop(self.dtypes, strict=False)
        self.dtypes |= partitions.schema
        COLUMNS.check(len(self.dtypes), path.name)
        for i, file in enumerate(files):
            constants = [key[i : i + 1] for key in partitions]
            self.add_file(file, heights[file], partial(_read_parquet, file, constants, self.arrays))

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


def _read_parquet(
    file: Path,
    constants: Sequence[pl.Series],
    arrays: Mapping[str, Sequence[str]],
    ranges: Sequence[slice],
    columns: Sequence[str],
) -> Iterator[pl.DataFrame]:
    vectors = {name: stored for stored, names in arrays.items() for name in names}
    scan = _scan(file).with_columns(pl.lit(c.item(), c.dtype).alias(c.name) for c in constants)
    scan = scan.select(list(dict.fromkeys(vectors.get(name, name) for name in columns)))
    for first in range(0, len(ranges), _BATCHES_A_READ):
        some = ranges[first : first + _BATCHES_A_READ]
        size = max(rows.stop - rows.start for rows in some)
        for frame in scan[some[0].start : some[-1].stop].collect_batches(chunk_size=size):
            frame = _expanded(frame, arrays, file)
            yield pl.DataFrame([unwrapped(frame[name]) for name in columns])


def _expanded(frame: pl.DataFrame, arrays: Mapping[str, Sequence[str]], file: Path) -> pl.DataFrame:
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
    return frame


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
    return a if a.base_type() == b.base_type() or (a in TEXT_TYPES and b in TEXT_TYPES) else None


class Npz(Columnar):
    """An array of shape (rows,) is a column, and one of (rows, k) is k columns."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._places: dict[str, tuple[str, int]] = {}  # each column's entry, and its place there
        with zipfile.ZipFile(path) as archive:
            headers = {entry: _header(archive.open(entry)) for entry in archive.namelist()}
        shapes = [shape for shape, _, _ in headers.values() if len(shape) in (1, 2)]
        COLUMNS.check(sum((*shape, 1)[1] for shape in shapes), path.name)
        height = max((shape[0] for shape in shapes), default=0)
        for entry, (shape, _, dtype) in headers.items():
            if shape in shapes and shape[0] == height:
                self._add_array(entry, shape, dtype)
            else:
                self.notices.append(
                    f"Skipped the array {entry.removesuffix('.npy')!r}: its shape is {shape}, "
                    f"not ({height},) or ({height}, columns)."
                )
        self.add_file(path, height, partial(_read_arrays, path, self._places))

    def _add_array(self, entry: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        names = [frame_name(key := entry.removesuffix(".npy"))]
        if shape[1:] not in ((), (1,)):
            names = [f"{key}_{i}" for i in range(shape[1])]
            self.arrays[key] = tuple(names)
        if clashes := sorted(self.dtypes.keys() & names):
            raise InputError(f"Two arrays give the column {clashes[0]!r}. Rename one of them.")
        is_plain = dtype.kind in "biufMmSU"
        read = plain(from_numpy(np.zeros(1, dtype), key)).dtype if is_plain else pl.Object()
        self.dtypes |= dict.fromkeys(names, read)
        self._places |= {name: (entry, place) for place, name in enumerate(names)}


def _read_arrays(
    path: Path,
    places: Mapping[str, tuple[str, int]],
    ranges: Sequence[slice],
    columns: Sequence[str],
) -> Iterator[pl.DataFrame]:
    entries = list({places[name][0] for name in columns})
    with zipfile.ZipFile(path) as archive:
        for blocks in zip(*(_blocks(archive.open(e), ranges) for e in entries), strict=True):
            by_entry = dict(zip(entries, blocks, strict=True))
            values = (by_entry[entry][place] for entry, place in map(places.__getitem__, columns))
            yield pl.DataFrame(
                [plain(from_numpy(v, n)).alias(n) for v, n in zip(values, columns, strict=True)]
            )


def _blocks(file: IO[bytes], ranges: Sequence[slice]) -> Iterator[Array]:
    """Yield an array's rows as (columns, rows). One that is stored by column is loaded whole."""
    shape, by_column, dtype = _header(file)
    start, width = file.tell(), (*shape, 1)[1]
    with file, _intact():
        whole = np.frombuffer(file.read(), dtype).reshape(width, shape[0]) if by_column else None
        for rows in ranges:
            if whole is None:
                file.seek(start + rows.start * width * dtype.itemsize)
                content = file.read((rows.stop - rows.start) * width * dtype.itemsize)
                yield np.frombuffer(content, dtype).reshape(rows.stop - rows.start, width).T.copy()
            else:
                yield whole[:, rows]


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    with _intact():
        is_first_version = npy.read_magic(file) == (1, 0)
        return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)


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
