"""Writing batches of rows as CSV, Parquet or npz, whole or not at all."""

import gzip
import io
import os
import re
import tempfile
import time
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, takewhile
from pathlib import Path
from queue import SimpleQueue
from typing import IO

import numpy as np
import polars as pl
from numpy.lib import format as npy
from polars.io.plugins import register_io_source

from invarep._errors import InputError
from invarep._files import is_stream, replacing
from invarep._typing import Array
from invarep.data.frames import as_text, caller_name
from invarep.io.columnar import PARQUET_SUFFIXES, TEXT_TYPES, walk

_ENDINGS = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".npz", *PARQUET_SUFFIXES)
_FORMULA = r"^(?:\s*[-+=@\uff0d\uff0b\uff1d\uff20]|[\t\r])"  # the full-width signs count too
_HARMLESS = r"^\s*[-+]\p{Sc}?(?:[0-9][0-9.,]*|[.,][0-9]+)?(?:[eE][-+]?[0-9]+)?%?\s*$"
_GZIP_LEVEL = 6  # the default, 9, takes several times as long to gain a percent or so


def write_table(batches: Iterable[pl.DataFrame] | pl.DataFrame, path: Path | str) -> int:
    """Write batches of one schema in the format that `path` names, and count their rows.

    In CSV and TSV, text that a spreadsheet would run as a formula gets a leading apostrophe.
    If anything fails, a file already at `path` stays as it was.
    """
    heights = []

    def frames() -> Iterator[pl.DataFrame]:
        for frame in [batches] if isinstance(batches, pl.DataFrame) else batches:
            heights.append(frame.height)
            yield frame

    check_table_path(path := Path(path))
    with replacing(path) as file:
        _write(frames(), path, file)
    return sum(heights)


def table_bytes(frame: pl.DataFrame, path: Path = Path("table.csv")) -> bytes:
    """Return what `write_table` would put in a file of that name."""
    _write(iter([frame]), path, file := io.BytesIO())
    return file.getvalue()


def check_table_path(path: Path) -> None:
    """Refuse a name that `write_table` would refuse, before any work is done."""
    if not (path.name.lower().endswith(_ENDINGS) or is_stream(path)):
        raise InputError(
            f"The name {path.name} does not say which format to write. "
            "End it in .csv, .tsv, .csv.gz, .tsv.gz, .parquet or .npz."
        )


def check_writable(path: Path, *inputs: Path) -> None:
    """Refuse a place for the output before the work, not after it.

    It may not be an input under any name, or lie inside an input folder.
    """
    places = [*filter(Path.exists, [path.resolve()]), *filter(Path.is_dir, path.resolve().parents)]
    for source in filter(Path.exists, inputs):
        parts = [source, *walk(source)] if source.is_dir() else [source]
        if any(part.samefile(place) for part in parts for place in places):
            relation = "is inside the input folder" if source.is_dir() else "is the input"
            raise InputError(f"{path} {relation} {source}. Write to another place.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give --out the name of a file.")
    if is_stream(path):
        return
    if not (folder := _nearest_folder(path)).is_dir():
        raise InputError(f"{folder} is a file, so nothing can be put in it. Choose another --out.")
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"The folder {folder} cannot be written to ({error.strerror}). Choose another --out."
        ) from error


def _nearest_folder(path: Path) -> Path:
    return next(parent for parent in path.resolve().parents if parent.exists())


def _write(frames: Iterator[pl.DataFrame], path: Path, file: IO[bytes]) -> None:
    name = path.name.lower()
    separator = "\t" if name.endswith((".tsv", ".tsv.gz")) else ","
    if name.endswith(PARQUET_SUFFIXES):
        _write_parquet(frames, file)
    elif name.endswith(".npz"):
        with tempfile.TemporaryFile(dir=_nearest_folder(path)) as spool:
            _write_npz(frames, spool, file)
    elif name.endswith(".gz"):
        with gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0) as zipped:
            zipped.writelines(_text(frames, separator))
    else:
        file.writelines(_text(frames, separator))


def _text(frames: Iterator[pl.DataFrame], separator: str) -> Iterator[bytes]:
    first = next(frames)
    null = '""' if first.width == 1 else ""  # or other programs would skip the row as blank
    header = _escaped(pl.Series(map(caller_name, first.columns))).to_frame().transpose()
    rows = (pl.DataFrame(list(map(_escaped, frame))) for frame in chain([first], frames))
    for frame in chain([header], rows):
        yield frame.write_csv(include_header=False, separator=separator, null_value=null).encode()


def _escaped(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested():
        raise InputError(f"Column {column.name!r} has type {column.dtype}. Write it to Parquet.")
    if column.dtype not in (*TEXT_TYPES, pl.Duration):
        return column
    text = as_text(column)
    runs = (text.str.contains(_FORMULA) & ~text.str.contains(_HARMLESS)).fill_null(False)
    return ("'" + text).zip_with(runs, text).alias(column.name) if runs.any() else text


def _write_npz(frames: Iterable[pl.DataFrame], spool: IO[bytes], file: IO[bytes]) -> None:
    """An array begins with its length and type, so the batches wait in `spool` for the last."""
    pieces: defaultdict[str, list[tuple[int, tuple[int, ...], np.dtype]]] = defaultdict(list)
    for column in chain.from_iterable(frames):
        values = _as_array(column)
        pieces[column.name].append((spool.tell(), values.shape, values.dtype))
        npy.write_array(spool, values)
    with zipfile.ZipFile(file, "w") as archive:
        for name, own in pieces.items():
            starts, shapes, dtypes = zip(*own, strict=True)
            dtype, shape = np.result_type(*set(dtypes)), (sum(s[0] for s in shapes), *shapes[0][1:])
            header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
            with archive.open(f"{caller_name(name)}.npy", "w", force_zip64=True) as entry:
                npy.write_array_header_1_0(entry, header)
                for start in starts:
                    spool.seek(start)
                    entry.write(npy.read_array(spool).astype(dtype, copy=False).tobytes())


def _as_array(column: pl.Series) -> Array:
    """An archive has no nulls: a missing number or truth is NaN, and missing text is empty."""
    if column.dtype in TEXT_TYPES:
        return as_text(column).fill_null("").to_numpy().astype(str)
    has_holes = column.dtype == pl.Boolean and column.has_nulls()
    values = (column.cast(pl.Float32) if has_holes else column).to_numpy()
    if values.dtype == object:
        raise InputError(f"An npz cannot hold column {column.name!r}. Write it to Parquet.")
    return values


def _write_parquet(frames: Iterator[pl.DataFrame], file: IO[bytes]) -> None:
    """polars writes from a second thread, since Python hears no signal while it waits for it."""
    first = next(frames)
    queue: SimpleQueue[pl.DataFrame | None] = SimpleQueue()

    def received(*_: object) -> Iterator[pl.DataFrame]:
        while (frame := queue.get()) is not None:
            yield frame

    source = register_io_source(received, schema=first.rename(caller_name).schema)
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(source.sink_parquet, file)
        try:
            for frame in takewhile(lambda _: not writing.done(), chain([first], frames)):
                while not (queue.empty() or writing.done()):  # so that batches do not pile up
                    time.sleep(0.005)
                queue.put(frame.rename(caller_name))
        finally:
            queue.put(None)
    if code := re.search(r"\(os error (\d+)\)", str(writing.exception())):  # a full disk, for one
        raise OSError(int(code[1]), os.strerror(int(code[1])))
    writing.result()
