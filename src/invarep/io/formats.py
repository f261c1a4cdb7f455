"""Telling a file's format, and turning the faults of its reader into messages."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from gzip import BadGzipFile
from pathlib import Path

import polars as pl
from fastexcel import FastExcelError

from invarep._errors import InputError, suggestion
from invarep.io.delimited import Delimited
from invarep.io.folders import PARQUET_SUFFIXES, is_parquet
from invarep.io.npz import Npz
from invarep.io.options import Hints, ReadOptions
from invarep.io.parquet import Parquet
from invarep.io.raw import RawTable
from invarep.io.workbook import Workbook

_ZIP_MAGIC = b"PK\x03\x04"
_OLD_EXCEL_MAGIC = b"\xd0\xcf\x11\xe0"
_DAMAGE = (
    *(zipfile.BadZipFile, BadGzipFile, zlib.error, EOFError),
    *(pl.exceptions.PolarsError, pl.exceptions.PanicException, FastExcelError),
)


def open_raw(path: Path, options: ReadOptions, hints: Hints) -> RawTable:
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
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == _ZIP_MAGIC:
        with zipfile.ZipFile(path) as archive:
            entries = archive.namelist()
        if all(entry.endswith(".npy") for entry in entries):
            return Npz(path)
        if any(entry.startswith("xl/") for entry in entries):
            return Workbook(path, options, hints)
        raise InputError(f"{path.name} is neither xlsx nor npz. Unpack it, or save it as CSV.")
    if magic == _OLD_EXCEL_MAGIC:
        raise InputError(
            f"{path.name} is an old or password-protected workbook. Save it as plain xlsx or CSV."
        )
    if magic and path.suffix.lower() in (*PARQUET_SUFFIXES, ".npz"):
        raise InputError(f"{path.name} is not what its extension says. Export it again.")
    return Delimited(path, options, hints)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{path.name} is not {getattr(error, 'encoding', 'such')} text. "
            "Name its encoding with --encoding, or save it again as UTF-8."
        ) from error
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{path.name} is cut short or damaged ({cause}). Copy or export it again."
        ) from error
    except OSError as error:
        raise InputError(
            f"{path} cannot be read ({error.strerror or error}). Check its permissions, "
            "and close it in other programs."
        ) from error
