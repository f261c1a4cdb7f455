"""From a path to a table: its format, its schema, and its rows in typed batches."""

import codecs
import errno
import hashlib
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from gzip import BadGzipFile
from pathlib import Path
from typing import TypeAlias

import polars as pl
from polars.exceptions import PanicException, PolarsError

from invarep._errors import InputError, suggestion
from invarep._files import is_stream
from invarep.data.frames import frame_name, plain
from invarep.data.schema import Kind, kind_of
from invarep.io.cells import EXACT, fold_name, split_list
from invarep.io.census import Census, count_batch
from invarep.io.columnar import PARQUET_SUFFIXES, Npz, Parquet, is_parquet
from invarep.io.delimited import Delimited, open_unzipped
from invarep.io.inference import Inference, Reader, text_reader
from invarep.io.raw import GAP, Hints, Part, RawTable, ReadOptions, Stamp, unknown_format

_ZIP_MAGIC = b"PK\x03\x04"
_JSON_OR_MARKUP = re.compile(rb'[\s\[]*\{\s*"|\s*<(\?xml|!doctype|html)', re.IGNORECASE)
_HEAD_BYTES = 1 << 16
_DAMAGE = (zipfile.BadZipFile, BadGzipFile, zlib.error, EOFError, PolarsError, PanicException)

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


class Table:
    """A file whose types are settled. Its rows are read again on each pass.

    Attributes
    ----------
    notices : tuple of str
        A sentence on everything that was skipped, merged, retyped or renamed.
    hints : Hints
        How the file was read, as plain JSON, for a later `TableFile`.
    """

    def __init__(self, raw: RawTable, header: Header, columns: Columns) -> None:
        self._raw, self.header, self._columns = raw, header, columns
        self.path, self.n_rows = raw.path, raw.n_rows
        self.notices, self.hints = tuple(raw.notices), raw.learned
        self.schema = {name: reader.dtype for name, (_, reader) in columns.items() if reader}

    def only(self, columns: Iterable[str]) -> "Table":
        return Table(self._raw, self.header, {name: self._columns[name] for name in columns})

    def batches(self) -> Iterator[pl.DataFrame]:
        """Yield the rows in order."""
        for part in self._raw.parts:
            yield from filter(len, _typed(part, self._columns))

    def collect(self) -> pl.DataFrame:
        return pl.concat(self.batches())

    def parts(self) -> list[Callable[[], pl.DataFrame]]:
        """Return what loads each batch in another process. One may turn out to have no rows."""
        return [
            partial(_load, part._replace(places=[place]), self._columns)
            for part in self._raw.parts
            for place in part.places
        ]

    def check_unchanged(self) -> None:
        """A part that is loaded on another machine can check only its file's size."""
        for part in self._raw.parts:
            part.stamp.check()

    def sha256(self) -> str:
        """Return the file's checksum. A folder's is that of `sha256sum`'s lines, sorted."""
        sums = {}
        for stamp, *_ in self._raw.parts:
            with _reading(stamp), stamp.file.open("rb") as content:
                sums[stamp.file] = hashlib.file_digest(content, "sha256").hexdigest()
        lines = sorted(f"{sums[file]}  {file.relative_to(self.path).as_posix()}\n" for file in sums)
        return sums.get(self.path) or hashlib.sha256(os.fsencode("".join(lines))).hexdigest()

    def aligned(self, kept: Iterable[str]) -> "Table":
        """Return the table with all that an output needs to stand beside the file, row by row.

        A text file's rows that are no data, such as one of empty cells, stay, marked by `GAP`.
        Each `kept` column comes as it is written, under `KEPT` and its name.
        """
        raw, columns = self._raw, dict(self._columns)
        for name, key in _find_columns(kept, raw.dtypes).items():
            _loadable(name, raw.dtypes[key])
            columns[KEPT + name] = key, text_reader([""], {}) if raw.is_text else None
        return Table(raw, self.header, columns | ({GAP: (GAP, None)} if raw.is_text else {}))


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


def _load(part: Part, columns: Columns) -> pl.DataFrame:
    return pl.concat(_typed(part, columns))


def _typed(part: Part, columns: Columns) -> Iterator[pl.DataFrame]:
    in_file = list(dict.fromkeys(key for key, _ in columns.values()))
    with _reading(part.stamp):
        for frame in part.read(part.places, in_file):
            part.stamp.check()
            yield pl.DataFrame(
                {
                    name: reader.read(frame[key]) if reader else frame[key]
                    for name, (key, reader) in columns.items()
                }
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
        if not (path := Path(path)).exists():
            siblings = [file.name for file in path.parent.glob("*") if file.suffix == path.suffix]
            remedy = suggestion(path.name, siblings) if siblings else "Check the path."
            raise InputError(f"There is no file {path}. {remedy}")
        if is_stream(path):
            raise InputError(
                f"{path} can be read only once, and is needed twice. Save it to a file."
            )
        with _reading(Stamp(path)):
            self._raw = raw = _format_of(path)(path.absolute(), options, hints or {})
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
        declared = self.header.expand(raw.options.categorical)
        for key in declared:
            kinds.setdefault(names.get(key, key), "category")
        dtypes = {key: plain(_loadable(key, raw.dtypes[key])).dtype for key in names}

        missing = list(dict.fromkeys([*raw.options.missing, *raw.hints.get("missing", [])]))
        if missing:
            raw.learned["missing"] = missing
        endings = ("", ".0", ".00", ",0", ",00", EXACT)  # -999 is also written -999.0
        markers = frozenset(marker.strip() + ending for marker in missing for ending in endings)
        censuses = {
            key: Census(name, kinds.get(name), key in declared, levels.get(name))
            for key, name in names.items()
            if raw.is_text or kinds.get(name) not in (None, kind_of(dtypes[key]))
        }
        with _reading(raw.stamp):
            for frame, lines in raw.survey(list(censuses)):
                if censuses:
                    count_batch(list(censuses.values()), frame, lines, markers)
        if not raw.n_rows:
            raise InputError(
                f"{raw.path.name} has no rows of data. Check that the export finished."
            )

        raw.notices += [f"Read column {a!r} as {b!r}." for a, b in names.items() if a != b]
        inference = Inference(raw, censuses.values(), markers)
        readers = {key: inference.reader(census) for key, census in censuses.items()}
        columns = {
            name: (key, readers.get(key) or Reader(dtypes[key], missing))
            for key, name in names.items()
        }
        return Table(raw, self.header, columns)


def _format_of(path: Path) -> type[RawTable]:
    """Tell the format by the file's first bytes, since extensions are often wrong."""
    if path.is_dir() or is_parquet(path):
        return Parquet
    with open_unzipped(path) as file:
        head = file.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
    if head.startswith(_ZIP_MAGIC):
        with zipfile.ZipFile(path) as archive:
            entries = archive.namelist()
        if all(entry.endswith(".npy") for entry in entries):
            return Npz
        if any(entry.startswith("xl/") for entry in entries):
            from invarep.io.workbook import Workbook  # its libraries take a while to load

            return Workbook
        raise unknown_format(path)
    if _JSON_OR_MARKUP.match(head) or (head and path.suffix.lower() in (*PARQUET_SUFFIXES, ".npz")):
        raise unknown_format(path)
    return Delimited


@contextmanager
def _reading(stamp: Stamp) -> Iterator[None]:
    """Explain a failure within the block. A change to the file explains any, and is one itself."""
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{stamp.file.name} has bytes that are not text in the encoding that was found or "
            "given. Name its encoding with --encoding, or save it again as UTF-8."
        ) from error
    except _DAMAGE as error:
        if os.strerror(errno.ENOMEM) in (cause := str(error).partition("\n")[0]):
            raise MemoryError from error
        raise InputError(
            f"{stamp.file.name} cannot be read ({cause}). It may be cut short or damaged, or hold "
            "a rare type of column. Copy it again, or export it as CSV."
        ) from error
    finally:
        if not stamp.file.is_dir():  # a folder's files have their own
            stamp.check()


def _loadable(name: str, dtype: pl.DataType) -> pl.Series:
    """An empty column of this type."""
    if dtype == pl.Object:
        raise InputError(
            f"The array {name!r} holds Python objects, records or complex numbers, which are "
            "never loaded. Save it as numbers or with .astype(str), or leave it out."
        )
    return pl.Series(name, dtype=dtype)
