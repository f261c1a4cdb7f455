"""A fitted eraser."""

from dataclasses import dataclass
from itertools import compress

import numpy as np
import polars as pl

from invarep._errors import InputError, Message, Parameter, listing
from invarep._typing import Array
from invarep.core.arrays import library
from invarep.core.chunks import in_parallel, slices
from invarep.core.erasure.chain import Chain
from invarep.core.erasure.linear import LinearErasure
from invarep.data.frames import check_complete
from invarep.data.groups import Grouping
from invarep.data.schema import Encoded, Schema
from invarep.models.encoders import Encoding
from invarep.models.leakage import NOT_MEASURED, Leakage

TILE_ROWS = 2048

TO_THE_ENCODER = Message(
    "or use ", Parameter("InvariantEncoder"), ", which takes categories, dates and missing values."
)


@dataclass(frozen=True)
class Erasure(Encoding):
    """A share of the linear erasure, and for the rest the chain, or without one x itself."""

    linear: LinearErasure
    linear_share: float
    chain: Chain | None = None
    groups: Grouping | None = None  # the chain's cells are these, once for each class
    leakage: Leakage = NOT_MEASURED

    def __call__(self, x: Encoded, s: pl.DataFrame | None = None) -> Array:
        """Return the rows in their own units, in float32 if they came in that or less."""
        check_present(x)
        possible = None if s is None else self._possible_cells(s)
        narrow = x.numbers.dtype in (np.float16, np.float32)
        erased = np.empty(x.numbers.shape, np.float32 if narrow else np.float64)

        def erase(rows: slice) -> Array:
            return self.erase(
                x.numbers[rows], x[rows], None if possible is None else possible[rows]
            )

        tiles = slices(len(x), TILE_ROWS)
        for values, rows in zip(in_parallel(erase, tiles), tiles, strict=True):
            erased[rows] = values
        return erased

    def erase(self, numbers: Array, x: Array, possible: Array | None = None) -> Array:
        """From rows in their own units and standardised, which may be tensors."""
        scaling, share = self.schema.scaling, self.linear_share
        if self.chain is None:
            return numbers + share * (self.linear(x) - x) * scaling.scale
        # Adding a move to `numbers` would leave a trace of them in the last digits.
        z = share * self.linear(x) + (1 - share) * self.chain(x, possible)
        return scaling.centre + z * scaling.scale

    @property
    def output_names(self) -> list[str]:
        return self.schema.caller_names

    def _possible_cells(self, s: pl.DataFrame) -> Array | None:
        """(rows, cells): the cells of each row's group."""
        if not (self.chain and self.groups):
            return None
        name, columns = Parameter("sensitive_features"), self.groups.columns
        check_complete(s, name.name)
        if s.width == len(columns) == 1:
            s = s.to_series().alias(columns[0]).to_frame()
        if set(s.columns) != set(columns):
            raise InputError(
                name,
                f" has the columns {listing(s.columns)}, but had {listing(columns)} in fit. Pass "
                "the same ones.",
            )
        if text := [name for name in self.groups.edges if not s[name].dtype.is_numeric()]:
            raise InputError(name, f" held numbers in {listing(text)} in fit. Pass numbers.")
        codes = self.groups.codes(s)
        if (codes < 0).any():
            unseen = s.filter(codes < 0).unique(maintain_order=True)
            values = unseen.to_series() if s.width == 1 else unseen.rows()
            raise InputError(
                name,
                f" has groups that the fit did not see: {listing(values)}. Fit again with rows of "
                "theirs, or leave it out to move each row as the group that it is most like.",
            )
        return codes[:, None] == np.arange(self.chain.gaussian.n_cells) % len(self.groups.keys)


def check_numeric(schema: Schema) -> None:
    if others := schema.not_numeric:
        raise InputError(
            f"An eraser moves numbers, and the columns {listing(others)} hold categories or dates. "
            "Leave them out, ",
            TO_THE_ENCODER,
        )


def check_present(x: Encoded) -> None:
    missing = library(x.numbers).isnan(x.numbers).any(0).tolist()
    if names := list(compress(x.schema.caller_names, missing)):
        raise InputError(
            f"An eraser needs every value, and X has missing ones (NaN) in the columns "
            f"{listing(names)}. Fill them in, ",
            TO_THE_ENCODER,
        )
