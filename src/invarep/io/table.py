"""From a path to a table: its format, its schema, and its rows in typed batches."""

import codecs
import errno
import hashlib
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from gzip import BadGzipFile
from pathlib import Path
from typing import TypeAlias
from xml.etree.ElementTree import ParseError

import polars as pl
from fastexcel import FastExcelError

from invarep._errors import InputError, suggestion
from invarep.data.frames import frame_name, plain
from invarep.data.schema import Kind, kind_of
from invarep.io.cells import EXACT, fold_name, split_list
from invarep.io.census import ColumnCensus, count_batch
from invarep.io.columnar import PARQUET_SUFFIXES, Npz, Parquet, is_parquet
from invarep.io.delimited import Delimited, open_unzipped
from invarep.io.inference import Inference, Reader, text_reader
from invarep.io.raw import (
    GAP,
    Hints,
    RawTable,
    ReadOptions,
    Run,
    Stamp,
    check_unchanged,
    unknown_format,
)
from invarep.io.workbook import Workbook

_ZIP_MAGIC = b"PK\x03\x04"
_JSON_OR_MARKUP = re.compile(rb'[\s\[]*\{\s*"|\s*<(\?xml|!doctype|html)', re.IGNORECASE)
_HEAD_BYTES = 1 << 16
_DAMAGE = (
    *(zipfile.BadZipFile, BadGzipFile, zlib.error, EOFError, ParseError),
    *(pl.exceptions.PolarsError, pl.exceptions.PanicException, FastExcelError),
)


KEPT = "\nkept "

Columns: TypeAlias = Mapping[str, tuple[str, Reader | None]]
"""Each column's name in the file and its reader, if it needs one, by the name that it is given."""


@dataclass(frozen=True)
class Header:
    """A file's column names, and the columns that each of its arrays or vectors became."""

    names: tuple[str, ...]
    arrays: Mapping[str, tuple[str, ...]]
    repeated: Collection[str]  # the names of the first of several columns that differ
    categorical: Collection[str]  # by the file's own word

    def expand(self, entries: Iterable[str]) -> list[str]:
        """Return the columns meant by names, lists of names with commas, and names of arrays."""
        known = dict.fromkeys([*self.names, *self.arrays])
        whole = set(map(fold_name, known))
        wanted = [
            name
            for entry in entries
            for name in ([entry] if fold_name(entry) in whole else split_list(entry))
        ]
        found = _find_columns(wanted, known).values()
        return list(dict.fromkeys(c for name in found for c in self.arrays.get(name, [name])))


@dataclass(frozen=True)
class Table:
    """A file whose types are settled. Its rows are read again on each pass.

    Attributes
    ----------
    notices : tuple of str
        A sentence on everything that was skipped, merged, retyped or renamed.
    hints : Hints
        How the file was read, as plain JSON, for a later `TableFile`.
    """

    _raw: RawTable = field(repr=False)
    _columns: Columns = field(repr=False)
    header: Header
    notices: tuple[str, ...]
    hints: Hints

    @cached_property
    def schema(self) -> dict[str, pl.DataType]:
        return {name: reader.dtype for name, (_, reader) in self._columns.items() if reader}

    @property
    def n_rows(self) -> int:
        return self._raw.n_rows

    @property
    def path(self) -> Path:
        return self._raw.path

    def only(self, columns: Iterable[str]) -> "Table":
        return replace(self, _columns={name: self._columns[name] for name in columns})

    def batches(self) -> Iterator[pl.DataFrame]:
        """Yield the rows in order."""
        stamps = self._raw.stamps
        with _reading(self.path, stamps):
            for frame in self._raw.frames(_in_file(self._columns)):
                if len(stamps) == 1:  # a folder's many files wait for the end
                    check_unchanged(stamps)
                if frame.height:
                    yield _typed(frame, self._columns)

    def collect(self) -> pl.DataFrame:
        return pl.concat(self.batches())

    def parts(self) -> list[Callable[[], pl.DataFrame]]:
        """Return what loads each batch in another process. One may turn out to have no rows."""
        stamps = self._raw.stamps
        return [
            partial(_load, file, stamps[file], run, self._columns) for file, run in self._raw.runs
        ]

    def check_unchanged(self) -> None:
        """A part that is loaded on another machine can check only its file's size."""
        check_unchanged(self._raw.stamps)

    def sha256(self) -> str:
        """Return the file's checksum. A folder's is that of `sha256sum`'s lines, sorted."""
        path, sums = self._raw.path, {}
        with _reading(path, self._raw.stamps):
            for file in self._raw.stamps:
                with file.open("rb") as content:
                    sums[file] = hashlib.file_digest(content, "sha256").hexdigest()
        lines = sorted(f"{sums[file]}  {file.relative_to(path).as_posix()}\n" for file in sums)
        return sums.get(path) or hashlib.sha256(os.fsencode("".join(lines))).hexdigest()

    def aligned(self, kept: Iterable[str]) -> "Table":
        """Return the table with all that an output needs to stand beside the file, row by row.

        A text file's rows that are no data, such as one of empty cells, stay, marked by `GAP`.
        Each `kept` column comes as it is written, under `KEPT` and its name.
        """
        raw, columns = self._raw, dict(self._columns)
        for name, key in _find_columns(kept, raw.dtypes).items():
            _loadable(name, raw.dtypes[key])
            columns[KEPT + name] = key, text_reader([""], {}) if raw.is_text else None
        return replace(self, _columns=columns | ({GAP: (GAP, None)} if raw.is_text else {}))


def _find_columns(wanted: Iterable[str], names: Collection[str]) -> dict[str, str]:
    """Map each wanted name to the file's own, which may differ in case or spacing."""
    wanted = [frame_name(name) for name in wanted]
    spare: dict[str, list[str]] = {}
    for name in set(names) - set(wanted):
        spare.setdefault(fold_name(name), []).append(name)
    found = {}
    for name in dict.fromkeys(wanted):
        matches = [name] if name in names else spare.pop(fold_name(name), [])
        if len(matches) != 1:
            raise InputError(f"The file has no column {name!r}. {suggestion(name, names)}")
        found[name] = matches[0]
    return found


def _load(file: Path, stamp: Stamp, run: Run, columns: Columns) -> pl.DataFrame:
    with _reading(file, {file: stamp}):
        return _typed(run(_in_file(columns)), columns)


def _in_file(columns: Columns) -> Sequence[str]:
    return list(dict.fromkeys(key for key, _ in columns.values()))


def _typed(frame: pl.DataFrame, columns: Columns) -> pl.DataFrame:
    return pl.DataFrame(
        [
            (reader.read(frame[key]) if reader else frame[key]).alias(name)
            for name, (key, reader) in columns.items()
        ]
    )


class TableFile:
    """A delimited, Parquet, xlsx or npz file, or a folder of Parquet files, with its header read.

    `hints` are the `Table.hints` of an earlier file, used where this one is ambiguous.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp(), "loans.csv")
    >>> _ = path.write_text("amount;sex\\n1.234,5;F\\n?;M\\n")
    >>> TableFile(path, ReadOptions()).table().collect().rows()
    [(1234.5, 'F'), (None, 'M')]
    """

    def __init__(
        self, path: str | os.PathLike[str], options: ReadOptions, hints: Hints | None = None
    ) -> None:
        self._options, self._hints = options, hints or {}
        with _reading(Path(path), {}):
            self._raw = raw = _open_raw(Path(path), options, self._hints)
        self.header = Header(tuple(raw.dtypes), raw.arrays, raw.repeated, raw.categorical)

    def table(
        self,
        only: Iterable[str] | None = None,
        kinds: Mapping[str, Kind] | None = None,
        levels: Mapping[str, Collection[str]] | None = None,
    ) -> Table:
        """Make the first pass, which can be made once.

        Parameters
        ----------
        only : iterable of str, optional
            The columns in use. The others raise no error and get no notice. A name here or in
            `kinds` also finds a column that differs in case or spacing, and renames it.
        kinds : mapping of column name to {"number", "category", "date", "boolean"}, optional
            Types that hold whatever the file looks like. Other columns are typed by their cells.
        levels : mapping of column name to collection of str, optional
            Known levels of categories. Other spellings of one are read as that level.
        """
        raw, kinds, levels = self._raw, dict(kinds or {}), levels or {}
        found = _find_columns(kinds if only is None else only, raw.dtypes)
        names = {key: name for name, key in found.items()}
        names = {key: names.get(key, key) for key in raw.dtypes if only is None or key in names}
        declared = self.header.expand(self._options.categorical)
        for key in declared:
            kinds.setdefault(names.get(key, key), "category")
        dtypes = {key: plain(_loadable(key, raw.dtypes[key])).dtype for key in names}
        untyped = [
            key
            for key, name in names.items()
            if raw.is_text or kinds.get(name) not in (None, kind_of(dtypes[key]))
        ]

        missing = list(dict.fromkeys([*self._options.missing, *self._hints.get("missing", [])]))
        if missing:
            raw.learned["missing"] = missing
        endings = ("", ".0", ".00", ",0", ",00", EXACT)  # -999 is also written -999.0
        markers = frozenset(marker.strip() + ending for marker in missing for ending in endings)
        censuses = {
            names[key]: ColumnCensus(kinds.get(names[key]), markers, key in declared)
            for key in untyped
        }
        with _reading(raw.path, raw.stamps):
            for frame, lines in raw.survey(untyped):
                if censuses:
                    count_batch(list(censuses.values()), frame, lines, markers)
        if not raw.n_rows:
            raise InputError(
                f"{raw.path.name} has no rows of data. Check that the export finished."
            )

        raw.notices += [f"Read column {a!r} as {b!r}." for a, b in names.items() if a != b]
        inference = Inference(raw, censuses, self._options, self._hints)
        readers = {name: inference.reader(name, levels.get(name)) for name in censuses}
        columns = {
            name: (key, readers.get(name) or Reader(dtypes[key], missing))
            for key, name in names.items()
        }
        return Table(raw, columns, self.header, tuple(raw.notices), raw.learned)


def _open_raw(path: Path, options: ReadOptions, hints: Hints) -> RawTable:
    """Tell the format by the file's first bytes, since extensions are often wrong."""
    if not path.exists():
        siblings = [file.name for file in path.parent.glob("*") if file.suffix == path.suffix]
        remedy = suggestion(path.name, siblings) if siblings else "Check the path."
        raise InputError(f"There is no file {path}. {remedy}")
    path = path.absolute()
    if not path.is_dir() and not path.is_file():
        raise InputError(f"{path} can be read only once, and is needed twice. Save it to a file.")
    if path.is_dir() or is_parquet(path):
        return Parquet(path)
    with open_unzipped(path) as file:
        head = file.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
    if head.startswith(_ZIP_MAGIC):
        with zipfile.ZipFile(path) as archive:
            entries = archive.namelist()
        if all(entry.endswith(".npy") for entry in entries):
            return Npz(path)
        if any(entry.startswith("xl/") for entry in entries):
            return Workbook(path, options, hints)
        raise unknown_format(path)
    if _JSON_OR_MARKUP.match(head) or (head and path.suffix.lower() in (*PARQUET_SUFFIXES, ".npz")):
        raise unknown_format(path)
    return Delimited(path, options, hints)


@contextmanager
def _reading(path: Path, stamps: Mapping[Path, Stamp]) -> Iterator[None]:
    """Explain a failure within the block. A change to the files explains any, and is one itself."""
    try:
        try:
            yield
        finally:
            check_unchanged(stamps)
    except UnicodeError as error:
        raise InputError(
            f"{path.name} has bytes that are not text in the encoding that was found or given. "
            "Name its encoding with --encoding, or save it again as UTF-8."
        ) from error
    except _DAMAGE as error:
        if os.strerror(errno.ENOMEM) in (cause := str(error).partition("\n")[0]):
            raise MemoryError from error
        raise InputError(
            f"{path.name} cannot be read ({cause}). It may be cut short or damaged, or hold a "
            "rare type of column. Copy it again, or export it as CSV."
        ) from error


def _loadable(name: str, dtype: pl.DataType) -> pl.Series:
    """An empty column of this type."""
    if dtype == pl.Object:
        raise InputError(
            f"The array {name!r} holds Python objects, records or complex numbers, which are "
            "never loaded. Save it as numbers or with .astype(str), or leave it out."
        )
    return pl.Series(name, dtype=dtype)
