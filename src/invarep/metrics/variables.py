"""A representation or an attribute, split into its categorical and its continuous part."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from invarep._errors import InputError
from invarep._typing import Array, ColumnTypes, Data
from invarep.data.frames import as_frame, check_complete
from invarep.data.groups import Grouping, continuous_columns


@dataclass(frozen=True, eq=False)
class MixedColumns:
    codes: Array  # (n,): the intersection of the categorical columns, all 0 if there are none
    values: Array  # (n, d): the continuous columns

    @classmethod
    def read(cls, data: Data, name: str, types: ColumnTypes | None = None) -> Self:
        """Read complete rows. With no `types`, every numeric or boolean column is continuous."""
        frame = as_frame(data, name)
        check_complete(frame, name)
        if frame.height < 2:
            raise InputError(f"{name} has {frame.height} rows. Pass at least two.")
        if types is None:
            continuous = [c.name for c in frame if c.dtype.is_numeric() or c.dtype == pl.Boolean]
        else:
            continuous = continuous_columns(frame, types)
        codes, values = np.zeros(frame.height, dtype=np.intp), np.empty((frame.height, 0))
        if continuous:
            values = frame.select(continuous).cast(pl.Float64).to_numpy(order="c")
        if len(continuous) < frame.width:
            categorical = frame.drop(continuous)
            codes = Grouping.of(categorical, "categorical").codes(categorical)
        return cls(codes, values)

    @property
    def n_codes(self) -> int:
        return int(self.codes.max()) + 1

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Array) -> Self:
        return replace(self, codes=self.codes[rows], values=self.values[rows])

    def centred(self, weights: Array | None = None) -> Self:
        shifted = self.values - self.values[0]  # so that a constant column is exactly 0
        shares = np.full(len(self), 1 / len(self)) if weights is None else weights / weights.sum()
        return replace(self, values=shifted - shares @ shifted)

    def standardised(self, weights: Array | None = None) -> Self:
        values = self.centred(weights).values
        shares = np.full(len(self), 1 / len(self)) if weights is None else weights / weights.sum()
        spread = np.sqrt(shares @ values**2)
        return replace(self, values=values / np.where(spread > 0, spread, 1))

    def one_hot(self, rows: Array | slice) -> Array:
        return self.codes[rows, None] == np.arange(self.n_codes)

    def is_constant(self) -> bool:
        return bool((self.codes == self.codes[0]).all() and (self.values == self.values[0]).all())
