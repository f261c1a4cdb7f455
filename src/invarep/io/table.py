"""An opened file: its schema, and its rows in typed batches."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import polars as pl

from invarep._errors import InputError, suggestion
from invarep.data.frames import frame_name
from invarep.io.cells import fold_name, split_list
from invarep.io.options import Hints
from invarep.io.readers import Reader, Text, Typed
from invarep.io.source import Block, Source


class Column(NamedTuple):
    in_file: str
    reader: Reader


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

    _block: Block
    _columns: Mapping[str, Column]

    def load(self, columns: Iterable[str] | None = None) -> pl.DataFrame:
        chosen = _choose(self._columns, columns)
        return _typed(self._block.load(_in_file(chosen)), chosen)


@dataclass(frozen=True)
class Table:
    """A file whose types are settled. Its rows are read again on each pass.

    Attributes
    ----------
    notices : tuple of str
        A sentence on everything that was skipped, merged, retyped or renamed.
    hints : Hints
        How the file was read, as plain JSON, for `open_table(..., hints=...)`.
    """

    _source: Source = field(repr=False)
    _columns: Mapping[str, Column] = field(repr=False)
    notices: tuple[str, ...]
    hints: Hints

    @property
    def schema(self) -> dict[str, pl.DataType]:
        return {name: column.reader.dtype for name, column in self._columns.items()}

    @property
    def n_rows(self) -> int:
        return self._source.n_rows

    @property
    def arrays(self) -> dict[str, tuple[str, ...]]:
        """The columns that each two-dimensional array, or column of vectors, became."""
        return dict(self._source.arrays)

    def batches(self, columns: Iterable[str] | None = None) -> Iterator[pl.DataFrame]:
        """Yield the rows in order. Where a batch ends does not depend on `columns`."""
        chosen = _choose(self._columns, columns)
        frames = self._source.frames(_in_file(chosen))
        return (_typed(frame, chosen) for frame in frames if frame.height)

    def collect(self, columns: Iterable[str] | None = None) -> pl.DataFrame:
        batches = list(self.batches(columns))
        return pl.concat(batches) if batches else pl.DataFrame()

    def parts(self) -> list[Part]:
        return [Part(block, self._columns) for block in self._source.blocks]

    def verbatim(self, columns: Iterable[str]) -> "Table":
        """Return any of the file's columns as they are written, in the same batches.

        Text loses only its padding, and an empty cell is null. Typed files keep their types.
        """
        source = self._source
        found = find_columns(columns, source.dtypes)
        for name in found.values():
            if source.dtypes[name] == pl.Object:
                raise unreadable(name, source.dtypes[name])
        source.prepare(list(found.values()))
        kept = {
            name: Column(
                key, Text(frozenset({""})) if source.is_text else Typed(source.dtypes[key])
            )
            for name, key in found.items()
        }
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


def unreadable(name: str, dtype: pl.DataType) -> InputError:
    if dtype == pl.Object:
        return InputError(
            f"The array {name!r} holds Python objects, records or complex numbers, which are "
            "never loaded. Save it as numbers or with .astype(str), or leave it out."
        )
    return InputError(
        f"Column {name!r} has type {dtype}, which is not one value a row. "
        "Expand it into columns or leave it out."
    )


def _choose(columns: Mapping[str, Column], names: Iterable[str] | None) -> Mapping[str, Column]:
    if names is None:
        return columns
    return {name: columns[key] for name, key in find_columns(names, columns).items()}


def _in_file(columns: Mapping[str, Column]) -> Sequence[str]:
    return [column.in_file for column in columns.values()]


def _typed(frame: pl.DataFrame, columns: Mapping[str, Column]) -> pl.DataFrame:
    return pl.DataFrame(
        [reader.read(frame[in_file]).alias(name) for name, (in_file, reader) in columns.items()]
    )
