"""Rows in the form in which the caller held them, for an estimator of the caller's."""

from dataclasses import dataclass, field, fields
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import DTypeLike

from invarep._typing import Array, Data
from invarep.data.frames import as_column, as_frame
from invarep.data.levels import as_text
from invarep.data.schema import Encoded, Features, Schema


def template_of(X: Data) -> Data:
    """A pandas or polars frame without its rows, which keeps its types and categories."""
    if isinstance(X, pl.DataFrame):
        return X.clear()
    return X.iloc[:0].copy() if hasattr(X, "iloc") else None


@dataclass(frozen=True)
class NativeSchema(Schema):
    """A schema that also hands the rows on as they came. It cannot be stored."""

    template: Data = None

    @classmethod
    def of(cls, schema: Schema, template: Data) -> Self:
        return cls(**{f.name: getattr(schema, f.name) for f in fields(schema)}, template=template)

    def encode(
        self, X: Features, dtype: DTypeLike = np.float64, *, quiet: bool = False
    ) -> "NativeRows":
        """New categories are the estimator's business, and are not warned of."""
        x = super().encode(X, dtype, quiet=True)
        frame = X if isinstance(X, pl.DataFrame) else None
        if not self.named:
            X = X if frame is None else frame.to_numpy()
        elif frame is None:
            X = as_frame(dict(zip(self.names, np.asarray(X).T, strict=True)), "X")
        else:
            X = frame[list(self.names)]
        return NativeRows(self, x.numbers, x.codes, dtype, features=X, template=self.template)


@dataclass(frozen=True)
class NativeRows(Encoded):
    features: Features = field(kw_only=True)
    template: Data = field(kw_only=True)

    def native(self, rows: slice | Array = slice(None)) -> Data:
        X = self.features[rows]
        if self.template is None:
            return X
        assert isinstance(X, pl.DataFrame)
        if isinstance(self.template, pl.DataFrame):
            return pl.DataFrame(list(map(_as_polars, X, self.template)))
        return _as_pandas(X, self.template)

    def fingerprints(self) -> Array:
        """The estimator may read text that has no level of its own, such as a comment."""
        return as_frame(self.features, "X").hash_rows().to_numpy()


def _as_polars(column: pl.Series, model: pl.Series) -> pl.Series:
    if model.dtype in (pl.Categorical, pl.Enum):
        column = as_text(column).cast(model.dtype, strict=False)
    return column.alias(model.name)


def _as_pandas(X: pl.DataFrame, template: Data) -> Data:
    """By way of the template's own methods, since pandas is not a dependency."""
    columns, types = {}, {}
    for column, (label, model) in zip(X, template.items(), strict=True):
        if model.dtype.name == "category":
            levels = as_text(as_column(model.cat.categories.to_series(), "X"))
            codes = as_text(column).replace_strict(levels, range(len(levels)), default=-1)
            columns[label] = model.array.from_codes(codes.to_numpy(), dtype=model.dtype)
        elif column.dtype == pl.String:
            columns[label] = np.where(column.is_null(), np.nan, column.to_numpy())
            types[label] = model.dtype if model.dtype.name in ("str", "string") else object
        else:
            columns[label] = column.to_numpy()
    frame = type(template)(columns).astype(types)
    for label, model in template.items():
        if zone := getattr(model.dtype, "tz", None):
            frame[label] = frame[label].dt.tz_localize("UTC").dt.tz_convert(zone)
    return frame
