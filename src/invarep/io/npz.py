"""A NumPy archive: an array of shape (rows,) is a column, and one of (rows, k) is k columns."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from numpy.lib import format as npy

from invarep._errors import InputError
from invarep._limits import COLUMNS
from invarep._typing import Array
from invarep.data.columns import from_numpy, plain
from invarep.data.frames import frame_name
from invarep.io.raw import RawTable, row_ranges


class Npz(RawTable):
    """Names and types come from the arrays' headers. Only arrays in use are loaded."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.names: dict[str, list[str]] = {}  # of each array's columns
        self.loaded: dict[str, Array] = {}
        headers = _headers(path)
        tabular = {key: shape for key, (shape, _) in headers.items() if len(shape) in (1, 2)}
        COLUMNS.check(sum((*shape, 1)[1] for shape in tabular.values()), path.name)
        self.n_rows = max((shape[0] for shape in tabular.values()), default=0)
        for key, (shape, dtype) in headers.items():
            if key in tabular and shape[0] == self.n_rows:
                self._add_array(key, shape, dtype)
            else:
                self.notices.append(
                    f"Skipped the array {key!r}: its shape is {shape}, "
                    f"not ({self.n_rows},) or ({self.n_rows}, columns)."
                )

    def _add_array(self, key: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        names = [frame_name(key)]
        if shape[1:] not in ((), (1,)):
            names = [f"{key}_{i}" for i in range(shape[1])]
            self.arrays[key] = tuple(names)
        if clashes := sorted(self.dtypes.keys() & names):
            raise InputError(f"Two arrays give the column {clashes[0]!r}. Rename one of them.")
        is_plain = dtype.kind in "biufMmSU"
        read = plain(from_numpy(np.zeros(1, dtype), key)).dtype if is_plain else pl.Object()
        self.dtypes |= dict.fromkeys(names, read)
        self.names[key] = names

    def prepare(self, columns: Sequence[str]) -> None:
        wanted = set(columns) - self.loaded.keys()
        with _intact(), np.load(self.path, allow_pickle=False) as archive:
            for key, names in self.names.items():
                if wanted.intersection(names):
                    self.loaded |= zip(names, archive[key].reshape(self.n_rows, -1).T, strict=True)
        self.runs = [
            (self.path, partial(_load, {name: x[rows] for name, x in self.loaded.items()}))
            for rows in row_ranges(self.n_rows, len(self.dtypes))
        ]


def _load(arrays: Mapping[str, Array], columns: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame([plain(from_numpy(arrays[name], name)).alias(name) for name in columns])


def _headers(path: Path) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
    headers = {}
    with zipfile.ZipFile(path) as archive:
        for entry in archive.namelist():
            with _intact(), archive.open(entry) as file:
                is_first_version = npy.read_magic(file) == (1, 0)
                read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
                shape, _, dtype = read(file)
            headers[entry.removesuffix(".npy")] = shape, dtype
    return headers


@contextmanager
def _intact() -> Iterator[None]:
    try:
        yield
    except ValueError as error:  # how NumPy reports a damaged array
        raise zipfile.BadZipFile(error) from error
