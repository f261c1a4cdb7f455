"""A NumPy archive: an array of shape (rows,) is a column, and one of (rows, k) is k columns."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from invarep._errors import InputError
from invarep._limits import COLUMNS
from invarep._typing import Array
from invarep.data.frames import as_column, frame_name
from invarep.io.source import Source, batch_rows


@dataclass(frozen=True)
class _Block:
    arrays: Mapping[str, Array]  # each (rows, k)
    origins: Mapping[str, tuple[str, int]]

    def load(self, columns: Sequence[str]) -> pl.DataFrame:
        origins = {name: self.origins[name] for name in columns}
        return pl.DataFrame(
            [_series(self.arrays[key][:, i]).alias(name) for name, (key, i) in origins.items()]
        )


class NpzSource(Source):
    """Names and types come from the arrays' headers. Only arrays in use are loaded."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.origins: dict[str, tuple[str, int]] = {}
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
        plain = _series(np.zeros(1, dtype)).dtype if dtype.kind in "biufMmSU" else pl.Object()
        self.dtypes |= dict.fromkeys(names, plain)
        self.origins |= {name: (key, i) for i, name in enumerate(names)}

    def prepare(self, columns: Sequence[str]) -> None:
        try:
            with np.load(self.path, allow_pickle=False) as archive:
                for key in {self.origins[name][0] for name in columns} - self.loaded.keys():
                    self.loaded[key] = archive[key].reshape(self.n_rows, -1)
        except (ValueError, EOFError) as error:
            raise _damaged(self.path, error) from error
        step = batch_rows(len(self.dtypes))
        self.blocks = [
            _Block({key: rows[i : i + step] for key, rows in self.loaded.items()}, self.origins)
            for i in range(0, self.n_rows, step)
        ]


def _series(values: Array) -> pl.Series:
    if values.dtype.kind in "biuf":
        dtype = np.float32 if values.dtype == np.float16 else values.dtype.newbyteorder("=")
        return pl.Series(np.ascontiguousarray(values, np.float64 if values.itemsize > 8 else dtype))
    return as_column(values, "array")


def _headers(path: Path) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
    headers = {}
    with zipfile.ZipFile(path) as archive:
        for entry in archive.namelist():
            with archive.open(entry) as file:
                try:
                    if np.lib.format.read_magic(file) == (1, 0):
                        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
                    else:
                        shape, _, dtype = np.lib.format.read_array_header_2_0(file)
                except ValueError as error:
                    raise _damaged(path, error) from error
            headers[entry.removesuffix(".npy")] = shape, dtype
    return headers


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(f"{path.name} cannot be read ({error}). Save it again with numpy.savez.")
