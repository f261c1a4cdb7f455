"""An opened file: its schema, and its rows in typed batches."""

import hashlib
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import polars as pl

from invarep._errors import InputError, suggestion
from invarep.data.frames import frame_name
from invarep.io.cells import fold_name, split_list
from invarep.io.formats import reading
from invarep.io.options import Hints
from invarep.io.raw import RawTable, Run
from invarep.io.readers import Reader, text_reader, unreadable
from invarep.io.stamps import Stamp, check_unchanged, unchanging

Columns: TypeAlias = Mapping[str, tuple[str, Reader]]
"""Each column's name in the file and its reader, by the name that it is given."""


@dataclass(frozen=True)
class Header:
    """A file's column names, and the columns that each of its arrays or vectors became."""

    names: tuple[str, ...]
    arrays: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def expand(self, entries: Iterable[str]) -> list[str]:
        """Return the columns meant by names, lists of names with commas, and names of arrays."""
        known = dict.fromkeys([*self.names, *self.arrays])
        whole = set(map(fold_name, known))
        wanted = [
            name
            for entry in entries
            for name in ([entry] if fold_name(entry) in whole else split_list(entry))
        ]
        found = find_columns(wanted, known).values()
        return list(dict.fromkeys(c for name in found for c in self.arrays.get(name, [name])))


@dataclass(frozen=True)
class Part:
    """One batch of a table, which another process can load. It may turn out to have no rows."""

    _file: Path
    _stamp: Stamp
    _run: Run
    _columns: Columns

    def load(self, columns: Iterable[str] | None = None) -> pl.DataFrame:
        chosen = _choose(self._columns, columns)
        with unchanging({self._file: self._stamp}), reading(self._file):
            return _typed(self._run(_in_file(chosen)), chosen)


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
    notices: tuple[str, ...]
    hints: Hints

    @cached_property
    def schema(self) -> dict[str, pl.DataType]:
        return {name: reader.dtype for name, (_, reader) in self._columns.items()}

    @property
    def n_rows(self) -> int:
        return self._raw.n_rows

    @property
    def arrays(self) -> dict[str, tuple[str, ...]]:
        """The columns that each two-dimensional array, or column of vectors, became."""
        return dict(self._raw.arrays)

    def batches(self, columns: Iterable[str] | None = None) -> Iterator[pl.DataFrame]:
        """Yield the rows in order. Where a batch ends does not depend on `columns`."""
        chosen = _choose(self._columns, columns)
        with unchanging(self._raw.stamps), reading(self._raw.path):
            for frame in self._raw.frames(_in_file(chosen)):
                if len(self._raw.stamps) == 1:  # a folder's many files wait for the end
                    self.check_unchanged()
                if frame.height:
                    yield _typed(frame, chosen)

    def collect(self, columns: Iterable[str] | None = None) -> pl.DataFrame:
        batches = list(self.batches(columns))
        return pl.concat(batches) if batches else pl.DataFrame()

    def parts(self) -> list[Part]:
        self.check_unchanged()
        stamps = self._raw.stamps
        return [Part(file, stamps[file], run, self._columns) for file, run in self._raw.runs]

    def check_unchanged(self) -> None:
        """Refuse a file that has changed since it was opened. Every pass ends with this."""
        check_unchanged(self._raw.stamps)

    def sha256(self) -> str:
        """Return the file's checksum. A folder's is that of `sha256sum`'s lines, sorted."""
        path, sums = self._raw.path, {}
        with unchanging(self._raw.stamps):
            for file in self._raw.stamps:
                with file.open("rb") as content:
                    sums[file] = hashlib.file_digest(content, "sha256").hexdigest()
        lines = sorted(f"{sums[file]}  {file.relative_to(path).as_posix()}\n" for file in sums)
        return sums.get(path) or hashlib.sha256(os.fsencode("".join(lines))).hexdigest()

    def verbatim(self, columns: Iterable[str]) -> "Table":
        """Return any of the file's columns as they are written, in the same batches.

        Text loses only its padding, and an empty cell is null. Typed files keep their types.
        """
        raw, kept = self._raw, {}
        for name, key in find_columns(columns, raw.dtypes).items():
            if raw.dtypes[key] == pl.Object:
                raise unreadable(name, raw.dtypes[key])
            kept[name] = key, text_reader([""], {}) if raw.is_text else Reader(raw.dtypes[key])
        with reading(raw.path):
            raw.prepare(_in_file(kept))
        return replace(self, _columns=kept)


def find_columns(wanted: Iterable[str], names: Collection[str]) -> dict[str, str]:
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


def _choose(columns: Columns, names: Iterable[str] | None) -> Columns:
    if names is None:
        return columns
    return {name: columns[key] for name, key in find_columns(names, columns).items()}


def _in_file(columns: Columns) -> Sequence[str]:
    return [key for key, _ in columns.values()]


def _typed(frame: pl.DataFrame, columns: Columns) -> pl.DataFrame:
    return pl.DataFrame(
        [reader.read(frame[in_file]).alias(name) for name, (in_file, reader) in columns.items()]
    )
