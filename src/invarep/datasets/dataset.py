"""A table with its columns sorted into roles."""

from dataclasses import dataclass
from numbers import Integral

import polars as pl

from invarep._errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A table with its columns sorted into roles.

    Attributes
    ----------
    X : polars.DataFrame of shape (n_rows, n_features)
        The features, without the target and the sensitive columns.
    y : polars.Series of length n_rows
        The target; a DataFrame where it has several columns.
    sensitive_features : polars.DataFrame of shape (n_rows, n_sensitive)
        The sensitive columns.
    frame : polars.DataFrame
        The whole table.
    """

    X: pl.DataFrame
    y: pl.Series | pl.DataFrame
    sensitive_features: pl.DataFrame
    frame: pl.DataFrame

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.X.height:,} rows, {self.X.width} features, "
            f"y={pl.DataFrame(self.y).columns}, "
            f"sensitive_features={self.sensitive_features.columns})"
        )


def check_n_rows(n_rows: object) -> None:
    if not isinstance(n_rows, Integral) or int(n_rows) < 1:
        raise InputError(f"n_rows cannot be {n_rows!r}. Pass a whole number of at least 1.")
