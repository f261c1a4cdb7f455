"""From a path to a table: tell the format, survey the file, and settle each column's type."""

import os
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from invarep._errors import InputError, check_choice, suggestion
from invarep.data.frames import frame_name
from invarep.io.cells import EXACT
from invarep.io.census import Census, count_batch
from invarep.io.deciding import Decider
from invarep.io.delimited import Delimited
from invarep.io.npz import NpzSource
from invarep.io.options import Hints, Kind, ReadOptions
from invarep.io.parquet import PARQUET_SUFFIXES, ParquetSource, is_parquet
from invarep.io.readers import Typed
from invarep.io.rows import GridSource
from invarep.io.source import Source
from invarep.io.table import Column, Header, Table, find_columns, unreadable
from invarep.io.workbook import Workbook

DETECT = ReadOptions()
KINDS = ("number", "category", "date", "boolean")
_ZIP_MAGIC = b"PK\x03\x04"
_OLD_EXCEL_MAGIC = b"\xd0\xcf\x11\xe0"


def read_header(
    path: str | os.PathLike[str], options: ReadOptions = DETECT, *, hints: Hints | None = None
) -> Header:
    """Return the names that `open_table` would give the columns, without typing any."""
    with _reading(Path(path)):
        source = _open_source(Path(path), options, hints or {})
    return Header(tuple(source.dtypes), source.arrays)


def open_table(
    path: str | os.PathLike[str],
    options: ReadOptions = DETECT,
    *,
    kinds: Mapping[str, Kind] | None = None,
    only: Iterable[str] | None = None,
    levels: Mapping[str, Collection[str]] | None = None,
    hints: Hints | None = None,
) -> Table:
    """Open a delimited, Parquet, xlsx or npz file, or a folder of Parquet files.

    Parameters
    ----------
    path : path
    options : ReadOptions
    kinds : mapping of column name to {"number", "category", "date", "boolean"}, optional
        Types that hold whatever the file looks like. Other columns are typed by their cells.
    only : iterable of str, optional
        The columns in use. The others raise no error and get no notice. A name here or in
        `kinds` also finds a column that differs in case or spacing, and renames it.
    levels : mapping of column name to collection of str, optional
        Known levels of categories. Other spellings of one are read as that level.
    hints : Hints, optional
        `Table.hints` of an earlier file, used where this one is ambiguous.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp(), "loans.csv")
    >>> _ = path.write_text("amount;sex\\n1.234,5;F\\n?;M\\n")
    >>> open_table(path).collect().rows()
    [(1234.5, 'F'), (None, 'M')]
    """
    path, hints = Path(path), hints or {}
    kinds = {frame_name(name): kind for name, kind in (kinds or {}).items()}
    levels = {frame_name(name): known for name, known in (levels or {}).items()}
    for name, kind in kinds.items():
        check_choice(f"The kind of column {name!r}", kind, KINDS)
    with _reading(path):
        source = _open_source(path, options, hints)
        in_file = _columns_in_use(source, kinds, only)
        forced = find_columns(options.categorical, source.dtypes).values()
        for name, key in in_file.items():
            if key in forced:
                kinds.setdefault(name, "category")
        missing = list(dict.fromkeys([*options.missing, *hints.get("missing", [])]))

        markers = _spellings(missing)
        plain = {name: _plain_dtype(key, source.dtypes[key]) for name, key in in_file.items()}
        censuses = {
            name: Census(kinds.get(name), markers)
            for name, dtype in plain.items()
            if source.is_text or kinds.get(name) not in (None, _kind_of(dtype))
        }
        if source.is_text or source.n_rows:
            source.prepare(list(in_file.values()))
        counted = {in_file[name]: census for name, census in censuses.items()}
        for frame, lines in source.survey(list(counted)):
            count_batch(counted, frame, lines, markers)
    if not source.n_rows:
        raise InputError(f"{path.name} has no rows of data. Check that the export finished.")

    decider = Decider(
        censuses, options, hints, source.separator, source.marks_in_head, source.row_word
    )
    columns = {
        name: Column(
            key,
            decider.reader(name, levels.get(name))
            if name in censuses
            else Typed(plain[name], tuple(missing)),
        )
        for name, key in in_file.items()
    }
    renamed = [f"Read column {key!r} as {name!r}." for name, key in in_file.items() if key != name]
    learned = source.learned | decider.learned
    if missing:
        learned["missing"] = missing
    return Table(source, columns, (*source.notices, *renamed, *decider.notices), learned)


def _open_source(path: Path, options: ReadOptions, hints: Hints) -> Source:
    """Tell the format by the file's first bytes, since extensions are often wrong."""
    if not path.exists():
        siblings = [file.name for file in path.parent.glob("*") if file.suffix == path.suffix]
        remedy = suggestion(path.name, siblings) if siblings else "Check the path."
        raise InputError(f"There is no file {path}. {remedy}")
    path = path.absolute()
    if not path.is_dir() and not path.is_file():
        raise InputError(f"{path} can be read only once, and is needed twice. Save it to a file.")
    if path.is_dir() or is_parquet(path):
        return ParquetSource(path)
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == _ZIP_MAGIC:
        with zipfile.ZipFile(path) as archive:
            entries = archive.namelist()
        if all(entry.endswith(".npy") for entry in entries):
            return NpzSource(path)
        if any(entry.startswith("xl/") for entry in entries):
            return GridSource(Workbook(path, options, hints), path.name, options, hints)
        raise InputError(f"{path.name} is neither xlsx nor npz. Unpack it, or save it as CSV.")
    if magic == _OLD_EXCEL_MAGIC:
        raise InputError(
            f"{path.name} is an old or password-protected workbook. Save it as plain xlsx or CSV."
        )
    if magic and path.suffix.lower() in (*PARQUET_SUFFIXES, ".npz"):
        raise InputError(f"{path.name} is not what its extension says. Export it again.")
    return GridSource(Delimited(path, options, hints), path.name, options, hints)


def _columns_in_use(
    source: Source, kinds: Mapping[str, Kind], only: Iterable[str] | None
) -> dict[str, str]:
    """Map the names to give to those in the file, in the file's order."""
    found = find_columns(kinds if only is None else only, source.dtypes)
    names = {key: name for name, key in found.items()}
    return {names.get(key, key): key for key in source.dtypes if only is None or key in names}


def _spellings(markers: Iterable[str]) -> frozenset[str]:
    """A marker such as -999 is also written -999.0."""
    endings = ("", ".0", ".00", ",0", ",00", EXACT)
    return frozenset(marker.strip() + ending for marker in markers for ending in endings)


def _plain_dtype(name: str, dtype: pl.DataType) -> pl.DataType:
    if dtype.is_nested() or dtype in (pl.Object, pl.Binary):
        raise unreadable(name, dtype)
    if dtype.is_float() and dtype != pl.Float64:
        return pl.Float32()
    if dtype.is_numeric():
        # Hashes fill all 64 bits of an unsigned integer, so no narrower type will do for them.
        exact = dtype in (pl.UInt64, pl.Int128, pl.UInt128)
        return dtype if exact else pl.Int64() if dtype.is_integer() else pl.Float64()
    if dtype == pl.Datetime:
        return pl.Datetime("us")
    if dtype == pl.Duration:
        return pl.Duration("us")
    return dtype if dtype in (pl.Boolean, pl.Date) else pl.String()


def _kind_of(dtype: pl.DataType) -> Kind:
    if dtype.is_numeric() or dtype == pl.Duration:
        return "number"
    return "date" if dtype.is_temporal() else "boolean" if dtype == pl.Boolean else "category"


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path.name} is cut short or damaged ({error}). Copy or export it again."
        ) from error
    except OSError as error:
        raise InputError(
            f"{path} cannot be read ({error.strerror or error}). Check its permissions, "
            "and close it in other programs."
        ) from error
