"""Writing batches of rows as CSV or Parquet, whole or not at all."""

import gzip
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import IO, Any

import polars as pl
from polars.io.plugins import register_io_source

from invarep._errors import InputError
from invarep._files import is_stream, replacing
from invarep.data.frames import caller_name
from invarep.io.parquet import PARQUET_SUFFIXES

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA = r"^(?:\s*[-+=@\uff0d\uff0b\uff1d\uff20]|[\t\r])"  # the full-width signs count too
_HARMLESS = r"^\s*[-+]\p{Sc}?(?:[0-9][0-9.,]*|[.,][0-9]+)?(?:[eE][-+]?[0-9]+)?%?\s*$"
_GZIP_LEVEL = 6  # the default, 9, takes several times as long to gain a percent or so


def write_table(
    batches: Iterable[pl.DataFrame] | pl.DataFrame, path: str | os.PathLike[str]
) -> int:
    """Write batches of one schema in the format that `path` names, and count their rows.

    In CSV and TSV, text that a spreadsheet would run as a formula gets a leading apostrophe.
    If anything fails, a file already at `path` stays as it was.
    """
    path = Path(path)
    check_table_path(path)
    rest = iter([batches] if isinstance(batches, pl.DataFrame) else batches)
    if (first := next(rest, None)) is None:
        raise InputError(f"There are no rows to write to {path.name}. Check the input.")
    heights = []

    def frames() -> Iterator[pl.DataFrame]:
        for frame in chain([first], rest):
            heights.append(frame.height)
            yield frame

    with replacing(path) as file:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            _write_parquet(frames(), first.schema, file)
        else:
            _write_text(frames(), path, file)
    return sum(heights)


def check_table_path(path: str | os.PathLike[str]) -> None:
    """Refuse a path that `write_table` would refuse, before any work is done."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / 'out.csv'}.")
    is_named = _text_suffix(path) in _SEPARATORS or path.suffix.lower() in PARQUET_SUFFIXES
    if not (is_named or is_stream(path)):
        raise InputError(
            f"The name {path.name} does not say which format to write. "
            "End it in .csv, .tsv, .csv.gz, .tsv.gz or .parquet."
        )


def check_not_input(output: str | os.PathLike[str], *inputs: str | os.PathLike[str]) -> None:
    """Refuse an output that is an input under any name, or lies inside an input folder."""
    target = Path(output).resolve()
    existing = [place for place in (target, *target.parents) if place.exists()]
    for source in filter(Path.exists, map(Path, inputs)):
        linked = source.rglob("*") if source.is_dir() and target.exists() else ()
        if any(map(source.samefile, existing)) or any(
            file.exists() and file.samefile(target) for file in linked
        ):
            relation = "is inside the input folder" if source.is_dir() else "is the input"
            raise InputError(f"{output} {relation} {source}. Write to another place.")


def escape_formulas(text: pl.Series) -> pl.Series:
    runs = text.str.contains(_FORMULA) & ~text.str.contains(_HARMLESS)
    return ("'" + text).zip_with(runs.fill_null(False), text) if runs.any() else text


def _text_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _write_text(frames: Iterator[pl.DataFrame], path: Path, file: IO[bytes]) -> None:
    separator = _SEPARATORS.get(_text_suffix(path), ",")
    zipped = path.suffix.lower() == ".gz"
    with (
        gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0) if zipped else nullcontext(file) as out
    ):
        for i, frame in enumerate(frames):
            if i == 0:
                names = escape_formulas(pl.Series(map(caller_name, frame.columns), dtype=pl.String))
                out.write(_csv(names.to_frame().transpose(), separator))
            out.write(_csv(pl.DataFrame([_escaped(column) for column in frame]), separator))


def _escaped(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration):
        raise InputError(f"Column {column.name!r} has type {column.dtype}. Write it to Parquet.")
    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        return escape_formulas(column.cast(pl.String)).alias(column.name)
    return column


def _csv(frame: pl.DataFrame, separator: str) -> bytes:
    # A lone empty cell is quoted, or other programs would skip its row as blank.
    null = '""' if frame.width == 1 else ""
    return frame.write_csv(include_header=False, separator=separator, null_value=null).encode()


def _write_parquet(frames: Iterator[pl.DataFrame], schema: pl.Schema, file: IO[bytes]) -> None:
    names = list(map(caller_name, schema))
    failures: list[BaseException] = []

    def source(*_: Any) -> Iterator[pl.DataFrame]:
        try:
            for frame in frames:
                yield pl.DataFrame([c.alias(name) for c, name in zip(frame, names, strict=True)])
        except BaseException as error:  # polars would wrap it in an error of its own
            failures.append(error)

    plain = pl.Schema(zip(names, schema.dtypes(), strict=True))
    try:
        register_io_source(source, schema=plain).sink_parquet(file)
    except pl.exceptions.ComputeError as error:
        if code := re.search(r"\(os error (\d+)\)", str(error)):  # a full disk, for one
            raise OSError(int(code[1]), os.strerror(int(code[1]))) from error
        raise
    if failures:
        raise failures[0]
