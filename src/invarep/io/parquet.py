"""A Parquet file, or a folder of them, in ranges of rows."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from invarep._errors import InputError, listing
from invarep._limits import COLUMNS
from invarep.data.frames import frame_name
from invarep.io.source import Source, batch_rows

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class _Origin:
    """The stored column that a column comes from, and its place there if that holds vectors."""

    stored: str
    index: int | None = None
    length: int = 0


@dataclass(frozen=True)
class _Block:
    path: Path
    offset: int
    height: int
    origins: Mapping[str, _Origin]
    constants: Mapping[str, str | int | None]
    dtypes: Mapping[str, pl.DataType]

    def load(self, columns: Sequence[str]) -> pl.DataFrame:
        stored = {
            self.origins[name].stored: self.origins[name]
            for name in columns
            if name in self.origins
        }
        with _reading(self.path):
            rows = _scan(self.path).slice(self.offset, self.height)
            frame = rows.select(map(_column, stored)).collect()
            loaded = dict(zip(stored, frame, strict=False))
        for name, origin in stored.items():
            if origin.index is not None:
                loaded[name] = self._vectors(loaded[name], origin.length)
        return pl.DataFrame([self._column(name, loaded).alias(name) for name in columns])

    def _column(self, name: str, loaded: Mapping[str, pl.Series]) -> pl.Series:
        if name in self.constants:
            return pl.repeat(self.constants[name], self.height, dtype=self.dtypes[name], eager=True)
        origin = self.origins[name]
        column = loaded[origin.stored]
        return column if origin.index is None else column.arr.get(origin.index)

    def _vectors(self, column: pl.Series, length: int) -> pl.Series:
        if column.dtype == pl.Array:
            return column
        if (column.list.len() != length).any():
            raise InputError(
                f"The lists in column {column.name!r} of {self.path.name} differ in length. "
                "Make them equal, or leave the column out."
            )
        return column.list.to_array(length)


class ParquetSource(Source):
    def __init__(self, path: Path) -> None:
        super().__init__()
        files = self._files(path) if path.is_dir() else [path]
        schemas, heights = {}, {}
        for file in files:
            with _reading(file):
                schemas[file] = _scan(file).collect_schema()
                COLUMNS.check(len(schemas[file]), file.name)
                heights[file] = _scan(file).select(pl.len()).collect().item()
        filled = [file for file in files if heights[file]] or files
        origins = self._add_columns(
            _shared_schema({file: schemas[file] for file in filled}), filled[0]
        )
        constants = self._add_partitions(path, filled)
        COLUMNS.check(len(self.dtypes), path.name)
        self.n_rows = sum(heights.values())
        for file in filled:
            # Equal ranges, so that no batch is a sliver.
            height = heights[file]
            parts = -(-height // batch_rows(len(self.dtypes)))
            for i in range(parts):
                start, stop = height * i // parts, height * (i + 1) // parts
                self.blocks.append(
                    _Block(file, start, stop - start, origins, constants[file], self.dtypes)
                )

    def _files(self, folder: Path) -> list[Path]:
        """List the data files. Names that begin with . or _ are writers' bookkeeping."""
        found = [
            file
            for file in sorted(folder.rglob("*"), key=_natural_order)
            if file.is_file()
            and not any(part[0] in "._" for part in file.relative_to(folder).parts)
        ]
        files = [
            file for file in found if file.suffix.lower() in PARQUET_SUFFIXES or is_parquet(file)
        ]
        if not files:
            raise InputError(f"The folder {folder} holds no Parquet files. Name a file instead.")
        if others := sorted({file.name for file in set(found) - set(files)}):
            self.notices.append(f"Skipped what is not Parquet in the folder: {listing(others)}.")
        return files

    def _add_columns(self, schema: pl.Schema, first: Path) -> dict[str, _Origin]:
        origins: dict[str, _Origin] = {}
        for stored, dtype in schema.items():
            if isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_numeric():
                with _reading(first):
                    sample = _scan(first).select(_column(stored)).head(1_000).collect().to_series()
                length = max(sample.cast(pl.List(dtype.inner)).list.len().drop_nulls(), default=0)
                COLUMNS.check(length, f"Column {stored!r}")
                names = [f"{stored}_{i}" for i in range(length)]
                if names and not schema.keys() & names:
                    self.arrays[stored] = tuple(names)
                    self.dtypes |= dict.fromkeys(names, sample.explode().dtype)
                    origins |= {name: _Origin(stored, i, length) for i, name in enumerate(names)}
                    continue
            self.dtypes[frame_name(stored)] = dtype
            origins[frame_name(stored)] = _Origin(stored)
        return origins

    def _add_partitions(
        self, root: Path, files: list[Path]
    ) -> dict[Path, dict[str, str | int | None]]:
        """Turn folders named like `site=imdb` into columns."""
        keys = {file: _partition_keys(file.relative_to(root)) for file in files}
        constants: dict[Path, dict[str, str | int | None]] = {file: {} for file in files}
        for name in dict.fromkeys(name for found in keys.values() for name in found):
            if name in self.dtypes:
                continue
            text = pl.Series([keys[file].get(name) for file in files]).replace(_HIVE_NULL, None)
            whole = text.cast(pl.Int64, strict=False)
            values = whole if whole.cast(pl.String).equals(text) else text
            self.dtypes[name] = values.dtype
            for file, value in zip(files, values, strict=True):
                constants[file][name] = value
        return constants


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        magic = file.read(5)
    return magic[:4] == b"PAR1" and not magic[4:].isalnum() and magic[4:] not in b",;\t\r\n"


def _partition_keys(path: Path) -> dict[str, str]:
    pairs = (folder.split("=", 1) for folder in path.parts[:-1] if "=" in folder)
    return {frame_name(unquote(key)): unquote(value) for key, value in pairs}


def _shared_schema(schemas: Mapping[Path, pl.Schema]) -> pl.Schema:
    (first, shared), *others = schemas.items()
    for file, schema in others:
        differing = sorted(schema.keys() ^ shared.keys()) or [
            name for name, dtype in schema.items() if not _compatible(dtype, shared[name])
        ]
        if differing:
            raise InputError(
                f"{first} and {file} differ in the columns {listing(differing)}, by name or by "
                "type. Keep only the files of one table in the folder."
            )
        shared = pl.Schema({name: _wider(dtype, schema[name]) for name, dtype in shared.items()})
    return shared


def _compatible(a: pl.DataType, b: pl.DataType) -> bool:
    text = (pl.String, pl.Categorical, pl.Enum)
    same_family = (a.is_numeric() and b.is_numeric()) or (a in text and b in text)
    return same_family or a.base_type() == b.base_type() or pl.Null in (a, b)


def _wider(a: pl.DataType, b: pl.DataType) -> pl.DataType:
    if a == b or pl.Null in (a, b):
        return b if a == pl.Null else a
    if a.is_numeric():
        return pl.Int64() if a.is_integer() and b.is_integer() else pl.Float64()
    return a


def _natural_order(path: Path) -> list[str | int]:
    """Sort part.2 before part.10."""
    return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"(\d+)", str(path)))]


def _column(name: str) -> pl.Expr:
    if frame_name(name) == name:
        return pl.col(name)
    return pl.selectors.matches(f"^{pl.escape_regex(name)}$")


def _scan(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(
            f"{path.name} cannot be read as Parquet ({str(error).splitlines()[0]}). "
            "Copy or export it again."
        ) from error
