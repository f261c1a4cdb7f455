"""Telling a file's format, and turning the faults of its reader into messages."""

import codecs
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from gzip import BadGzipFile
from pathlib import Path
from xml.etree.ElementTree import ParseError

import polars as pl
from fastexcel import FastExcelError

from invarep._errors import InputError, suggestion
from invarep.io.delimited import Delimited
from invarep.io.folders import PARQUET_SUFFIXES, is_parquet
from invarep.io.npz import Npz
from invarep.io.options import Hints, ReadOptions
from invarep.io.parquet import Parquet
from invarep.io.raw import RawTable
from invarep.io.text import open_unzipped
from invarep.io.workbook import Workbook

_ZIP_MAGIC = b"PK\x03\x04"
_FOREIGN = {  # by how they begin
    "an old or password-protected workbook": rb"\xd0\xcf\x11\xe0",
    "JSON or JSON Lines": rb'\s*(\{\s*"[^"]*"\s*:|\[\s*[{\[]|\[[^\]\n]*\]\s*\n\[)',
    "ARFF": rb"(?i)(\s*%[^\n]*\n)*\s*@relation\s",
    "XML or HTML": rb"(?i)\s*<(\?xml|!doctype|html|table)\b",
    "a Stata file": rb"<stata_dta>|[\x69-\x73][\x01\x02]\x01\x00",
    "a SAS file": rb"\x00{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
    "an SPSS file": rb"\$FL[23]@",
    "an R data file": rb"(RDX[23]\n)?X\n\x00\x00\x00",
    "an Arrow or Feather file": rb"ARROW1\x00",
    "a SQLite database": rb"SQLite format 3\x00",
    "an HDF5 file": rb"\x89HDF",
    "a single NumPy array": rb"\x93NUMPY",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "compressed with bzip2, xz or zstd": rb"BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd",
}
_HEAD_BYTES = 1 << 16
_DAMAGE = (
    *(zipfile.BadZipFile, BadGzipFile, zlib.error, EOFError, ParseError),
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
    with open_unzipped(path) as file:
        head = file.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
    if head.startswith(_ZIP_MAGIC):
        with zipfile.ZipFile(path) as archive:
            entries = archive.namelist()
        if all(entry.endswith(".npy") for entry in entries):
            return Npz(path)
        if any(entry.startswith("xl/") for entry in entries):
            return Workbook(path, options, hints)
        raise InputError(f"{path.name} is neither xlsx nor npz. Unpack it, or save it as CSV.")
    for kind, start in _FOREIGN.items():
        if re.match(start, head):
            raise InputError(
                f"{path.name} is {kind}, which invarep does not read. "
                "Save it as CSV, Parquet, npz or plain xlsx."
            )
    if head and path.suffix.lower() in (*PARQUET_SUFFIXES, ".npz"):
        raise InputError(f"{path.name} is not what its extension says. Export it again.")
    return Delimited(path, options, hints)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{path.name} has bytes that are not text in the encoding that was found or given. "
            "Name its encoding with --encoding, or save it again as UTF-8."
        ) from error
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{path.name} cannot be read ({cause}). It may be cut short or damaged, or hold a "
            "rare type of column. Copy it again, or export it as CSV."
        ) from error
    except OSError as error:
        raise InputError(
            f"{path} cannot be read ({error.strerror or error}). Check its permissions, "
            "and close it in other programs."
        ) from error
